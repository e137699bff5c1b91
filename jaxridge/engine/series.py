"""The exponential series, cut off after a number of terms that differs from row to row."""

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.folds import is_folded
from jaxridge.engine.kernels import repeat

_TERMS_AT_ONCE = 4

Pair = tuple[Array, Array]


def truncated_exponential(x: Array, terms: Array) -> Pair:
    """Σ xᵏ/k! over k < terms, and the last of them. Derivatives do not pass through."""
    if x.ndim < 2 or not is_folded(x.shape[-1]):
        return _horner(x, terms, jnp.max(terms), 2 * _TERMS_AT_ONCE)
    longest = jnp.max(terms, axis=-1)  # Row by row, a few long sums hold up no others.

    def one_row(row: Array, found: Pair) -> Pair:
        at, count, most = (lax.dynamic_index_in_dim(v, row, 0, False) for v in (x, terms, longest))
        total, last = _horner(at, count, most, _TERMS_AT_ONCE)
        put = lax.dynamic_update_index_in_dim
        return put(found[0], total, row, 0), put(found[1], last, row, 0)

    return repeat(len(x), one_row, (jnp.ones_like(x), jnp.ones_like(x)))


def _horner(x: Array, terms: Array, most: Array, at_once: int) -> Pair:
    def absorb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, total, last = state
        for k in (top - i for i in range(at_once)):
            ratio = x * (1 / k)
            total = jnp.where(k < terms, 1 + total * ratio, 1)
            last = jnp.where(k < terms, last * ratio, 1)
        return top - at_once, total, last

    start = jnp.ceil((most - 1) / at_once) * at_once, jnp.ones_like(x), jnp.ones_like(x)
    return lax.while_loop(lambda state: state[0] > 0, absorb, start)[1:]
