"""Order statistics of each lane, without XLA's slow sort."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.folds import is_folded, lane_count, row_max, row_sum
from jaxridge.engine.kernels import one_kernel
from jaxridge.engine.linalg import stored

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


def roughly_of_rank(values: Array, rank: int) -> Array:
    """Row `rank` of |`values`|, were each lane sorted, rounded down by at most 6%."""
    shift = 8 * values.itemsize - 1 - KEY_BITS
    key = _key_of_rank((_size_bits(values) >> shift).astype(jnp.int16), rank)
    return lax.bitcast_convert_type(key.astype(_integer(values)) << shift, values.dtype)


def _by_ranking(sizes: Array, rank: int) -> tuple[Array, Array]:
    """Compare all pairs: quadratic work, but in few kernels."""
    ranks = jnp.sum(sizes[:, None] < sizes, axis=0, dtype=jnp.int32)
    lower, upper = (jnp.max(jnp.where(ranks <= r, sizes, 0), axis=0) for r in (rank - 1, rank))
    return lower, upper


def _by_radix(values: Array, rank: int, guess: Array) -> tuple[Array, Array]:
    """Cut a bracket into buckets, find the wanted value's, and repeat inside it if need be."""

    def narrow(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, low, high, _, passes = state
        # The first and the last key are kept for what lies outside the bracket.
        width = _size_bits(high) - _size_bits(low)
        spare_bits = lax.clz(width + (width >> 11) + 4)
        shift = stored(jnp.maximum(8 * values.itemsize - KEY_BITS - spare_bits, 0))
        origin = _size_bits(low) - (1 << shift)
        offsets = lax.shift_right_logical(jnp.maximum(_size_bits(values) - origin, 0), shift[None])
        bucket = _key_of_rank(jnp.minimum(offsets, LAST_KEY).astype(jnp.int16), rank)

        def start_of(key: Array) -> Array:
            edge = origin + (key.astype(origin.dtype) << shift)
            return stored(jnp.where(key == 0, 0, lax.bitcast_convert_type(edge, values.dtype)))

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


def _size_bits(x: Array) -> Array:
    """The bits of |x| as an integer, which orders as |x| does."""
    return lax.bitcast_convert_type(x, _integer(x)) & jnp.iinfo(_integer(x)).max


def _integer(like: Array) -> Any:
    return jnp.dtype(f"int{8 * like.itemsize}")


def _count(holds: Callable[[Array], Array], rows: Array) -> Array:
    """The rows of each lane for which a test holds."""
    # A count as wide as the rows needs no packing.
    dtype = _integer(rows) if len(rows) <= LAST_KEY else jnp.int32
    return row_sum(lambda x: holds(x).astype(dtype), rows)
