"""The exponential series, cut off after a number of terms that differs from row to row."""

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.batching import all_at_once
from jaxridge.engine.folds import is_folded, row_max
from jaxridge.engine.kernels import repeat

_TERMS_AT_ONCE = 4

Pair = tuple[Array, Array]


def truncated_exponential(x: Array, terms: Array) -> Pair:
    """Σ xᵏ/k! over k < terms, and the last of them. Derivatives do not pass through."""
    return all_at_once(_sum_all, (x, terms))


def _sum_all(members: Pair, _: tuple[()]) -> Pair:
    shape = members[0].shape
    x, terms = (v.reshape(-1, shape[-1]) for v in members)
    if not is_folded(shape[-1]):
        return _horner(*members, jnp.max(terms))
    longest = row_max(lambda v: v, terms.T)  # Row by row, a few long sums hold up no others.

    def one_row(row: Array, found: Pair) -> Pair:
        at, count, most = (lax.dynamic_index_in_dim(v, row, 0, False) for v in (x, terms, longest))
        total, last = _horner(at, count, most)
        put = lax.dynamic_update_index_in_dim
        return put(found[0], total, row, 0), put(found[1], last, row, 0)

    total, last = repeat(len(x), one_row, (jnp.ones_like(x), jnp.ones_like(x)))
    return total.reshape(shape), last.reshape(shape)


def _horner(x: Array, terms: Array, most: Array) -> Pair:
    def absorb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, total, last = state
        for k in (top - i for i in range(_TERMS_AT_ONCE)):
            ratio = x * (1 / k)
            total = jnp.where(k < terms, 1 + total * ratio, 1)
            last = jnp.where(k < terms, last * ratio, 1)
        return top - _TERMS_AT_ONCE, total, last

    top = jnp.ceil((most - 1) / _TERMS_AT_ONCE) * _TERMS_AT_ONCE
    start = top, jnp.ones_like(x), jnp.ones_like(x)
    return lax.while_loop(lambda state: state[0] > 0, absorb, start)[1:]
