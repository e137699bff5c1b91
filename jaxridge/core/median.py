"""Order statistics of each lane, without XLA's slow sort."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.core.folds import is_folded, lane_count, row_max, row_sum
from jaxridge.core.kernels import one_kernel
from jaxridge.core.linalg import stored

KEY_BITS = 15
LAST_KEY = 2**KEY_BITS - 1
LONGEST_RANKING = 256


def neighbours_of_rank(values: Array, rank: int, guess: Array) -> tuple[Array, Array]:
    """Rows `rank - 1` and `rank` of |`values`| (n, lanes), were each lane sorted.

    The result is exact whatever the `guess`; one within a factor of three makes it faster.
    """
    n, lanes = values.shape
    if n <= LONGEST_RANKING and not is_folded(lanes):
        return _by_ranking(jnp.abs(values), rank)
    return one_kernel(lambda: _by_radix(values, rank, guess))


def _by_ranking(sizes: Array, rank: int) -> tuple[Array, Array]:
    """Compare all pairs: quadratic work, but in few kernels."""
    ranks = jnp.sum(sizes[:, None] < sizes, axis=0, dtype=jnp.int32)
    lower, upper = (jnp.max(jnp.where(ranks <= r, sizes, 0), axis=0) for r in (rank - 1, rank))
    return lower, upper


def _by_radix(values: Array, rank: int, guess: Array) -> tuple[Array, Array]:
    """Cut a bracket into buckets, find the wanted value's, and repeat inside it if need be."""
    integer = jnp.dtype(f"int{8 * values.itemsize}")

    def bits(x: Array) -> Array:  # non-negative floats order as their bit patterns do
        return lax.bitcast_convert_type(x, integer)

    def narrow(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, low, high, _, passes = state
        # The first and the last key are kept for what lies outside the bracket.
        width = bits(high) - bits(low)
        spare_bits = lax.clz(width + (width >> 11) + 4)
        shift = stored(jnp.maximum(8 * values.itemsize - KEY_BITS - spare_bits, 0))
        origin = bits(low) - (1 << shift)
        offsets = lax.shift_right_logical(
            jnp.maximum((bits(values) & jnp.iinfo(integer).max) - origin, 0), shift[None]
        )
        bucket = _key_of_rank(jnp.minimum(offsets, LAST_KEY).astype(jnp.int16), rank)

        def start_of(key: Array) -> Array:
            edge = lax.bitcast_convert_type(origin + (key.astype(integer) << shift), values.dtype)
            return stored(jnp.where(key == 0, 0, edge))

        first = start_of(bucket)
        before = stored(rank - _count(lambda x: abs(x) < first, values))  # its place in the bucket
        below = row_max(lambda x: jnp.where(abs(x) < first, abs(x), 0), values)
        low = -row_max(lambda x: jnp.where(abs(x) < first, -jnp.inf, -abs(x)), values)

        def look_inside() -> tuple[Array, Array, Array]:
            end = jnp.where(bucket == LAST_KEY, jnp.nan, start_of(bucket + 1))  # NaN: no end
            high = row_max(lambda x: jnp.where(abs(x) >= end, 0, abs(x)), values)
            is_pair = (before == 1) & (_count(lambda x: ~(abs(x) >= end), values) == rank + 1)
            unsettled = (before > 0) & ~is_pair & (low < high)
            return jnp.where(before == 0, low, high), high, lane_count(unsettled) > 0

        crowded = lane_count(before > 0) > 0
        upper, high, again = lax.cond(crowded, look_inside, lambda: (low, low, False))
        lower = jnp.where(before == 0, below, low)
        return (lower, upper), low, high, again & (passes < values.itemsize), passes + 1

    start = (guess, guess), guess / 4, guess * 3.9, True, 0
    return lax.while_loop(lambda state: state[3], narrow, start)[0]


def _key_of_rank(keys: Array, rank: int) -> Array:
    """The key with this rank in each lane, found bit by bit."""

    def try_bit(index: Array, key: Array) -> Array:
        raised = key + (2 ** (KEY_BITS - 1) >> index)
        return jnp.where(_count(lambda x: x < raised, keys) <= rank, raised, key)

    return lax.fori_loop(jnp.int16(0), jnp.int16(KEY_BITS), try_bit, jnp.zeros_like(keys[0]))


def _count(holds: Callable[[Array], Array], rows: Array) -> Array:
    """The rows of each lane for which a test holds."""
    # A count as wide as the rows needs no packing.
    dtype = f"int{8 * (rows.itemsize if len(rows) <= LAST_KEY else 8)}"
    return row_sum(lambda x: holds(x).astype(dtype), rows)
