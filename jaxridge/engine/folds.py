"""Sums and maxima over the rows of many lanes, which lie on the last axis.

On a CPU each is a *fold*: a loop of elementwise steps. Unlike XLA's own reductions, it vectorises
across the lanes, stores none of its terms, and can be part of `one_kernel`.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.linalg import counted, slices
from jaxridge.engine.platform import tuned_for_cpu
from jaxridge.engine.sharding import varying_with

VECTOR_LANES = 8  # with fewer lanes, work across them does not pay
BLOCKS = (5, 4)  # rows in a step: enough to vectorise, and few enough to stay in registers


def is_folded(lanes: int) -> bool:
    """Whether folds beat XLA's own sums and products with so many lanes."""
    return lanes >= VECTOR_LANES and tuned_for_cpu()


def row_sum(term: Callable[..., Array], *rows: Array, lanes: int = 1) -> Array:
    """The sum of `term(*rows)` over the first axis. If all the `lanes` share the rows, say so."""
    if rows[-1].ndim > 1 and is_folded(max(lanes, *(x.shape[-1] for x in rows))):
        return _fold(lax.add, 0, term, *rows)
    terms = term(*rows)
    return jnp.sum(terms, axis=0, dtype=terms.dtype)


def counted_sum(counts: Array | None, term: Callable[..., Array], *rows: Array) -> Array:
    """`row_sum`, with each row as often as its weight says."""
    if counts is None:
        return row_sum(term, *rows)
    return row_sum(lambda counts, *rows: counted(counts, term(*rows)), counts, *rows)


def row_max(term: Callable[[Array], Array], rows: Array) -> Array:
    """The largest of `term(rows)` along the first axis. A NaN may or may not be passed over."""
    if is_folded(rows.shape[-1]):
        return _fold(lambda a, b: lax.select(b > a, b, a), -jnp.inf, term, rows)
    return jnp.max(term(rows), axis=0)


def lane_count(flags: Array) -> Array:
    """How many lanes have their flag set."""
    if is_folded(len(flags)):
        return _fold(lax.add, 0, lambda x: x.astype(jnp.int32), flags)
    return jnp.sum(flags, dtype=jnp.int32)


def anywhere(flags: Array) -> Array:
    """Whether any flag is set, in any row and lane."""
    if flags.ndim == 2 and is_folded(flags.shape[-1]):
        flags = row_sum(lambda x: x.astype(jnp.int32), flags) > 0
    return lane_count(flags) > 0 if flags.ndim == 1 else jnp.any(flags)


def _fold(
    combine: Callable[[Array, Array], Array], start: float, term: Callable[..., Array], *rows: Array
) -> Array:
    n = len(rows[0])
    size = next((size for size in BLOCKS if n % size == 0), BLOCKS[-1])

    def absorb(so_far: Array, block: list[Array]) -> Array:
        return functools.reduce(combine, slices(term(*block)), so_far)

    def step(index: Array, so_far: Array) -> Array:
        take = functools.partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
        return absorb(so_far, [take(x, index * size, size) for x in rows])

    one = jax.eval_shape(term, *(jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype) for x in rows))
    so_far = varying_with(lax.full(one.shape, start, one.dtype), rows)
    if n >= size:
        so_far = lax.fori_loop(0, n // size, step, so_far)
    if n % size:
        so_far = absorb(so_far, [lax.slice_in_dim(x, n - n % size, n) for x in rows])
    return lax.squeeze(so_far, (0,))
