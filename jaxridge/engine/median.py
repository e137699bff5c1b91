"""Weighted medians of each lane, without XLA's slow sort."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.engine.batching import all_at_once, lanes_last
from jaxridge.engine.folds import counted_sum, is_folded, lane_count, row_max, row_sum
from jaxridge.engine.kernels import one_kernel
from jaxridge.engine.linalg import counted, stored
from jaxridge.engine.platform import is_plain, on_gpu
from jaxridge.engine.sharding import varying_with

KEY_BITS = 15
LAST_KEY = 2**KEY_BITS - 1
LONGEST_RANKING, LONGEST_SORTING = 256, 2048


def middle_sizes(
    values: Array, counts: Array | None, guess: Array, share: Any = 0.5, alone: bool = False
) -> tuple[Array, Array]:
    """The two middle values of |`values`| (n, lanes), with each row repeated as its count says.

    They are equal if the rows are odd in number. A `share` of ¾ gives those of the quartile. The
    result is exact whatever the `guess`; one within a factor of three makes it faster. If the lanes
    are the columns of one data set `alone`, compiling counts for more than running.
    """
    n, lanes = values.shape
    ranks = _ranks(counts, n, lanes, share)
    if on_gpu() and n <= LONGEST_RANKING:
        return _by_ranking(jnp.abs(values), counts, ranks)
    # A GPU sorts, because the host would have to steer each pass of a selection.
    if is_plain() or on_gpu() or n <= LONGEST_SORTING and (alone or not is_folded(lanes)):
        return _by_sorting(jnp.abs(values), counts, ranks)
    if counts is not None and counts.dtype != bool:
        lower, upper = (_by_radix(values, counts, rank, guess)[1] for rank in ranks)
        return lower, upper
    # A row that does not count can stand beyond all the others.
    values = values if counts is None else stored(jnp.where(counts, values, jnp.inf))
    before, upper = _by_radix(values, None, ranks[1], guess)
    return jnp.where(ranks[0] < ranks[1], before, upper), upper


def middle_sizes_of_one(
    values: Array, counts: Array | None, guess: Array, share: Any = 0.5
) -> tuple[Array, Array]:
    """`middle_sizes` for the columns (n, ...) of one data set. Derivatives do not pass through.

    The counts are for whole rows or for each entry, and the share is one or one for each column.
    """

    def select(own: tuple[Array, Array], counts: Array | None) -> Any:
        values, guess = lanes_last(own)
        n, members = len(values), values.shape[-1]
        if counts is not None:
            counts = lanes_last(counts)
            if counts.size > n:
                counts = jnp.expand_dims(counts, range(1, 1 + values.ndim - counts.ndim))
                counts = jnp.broadcast_to(counts, values.shape)
            counts = counts.reshape(n, -1)
        shares = np.repeat(share, members) if np.ndim(share) else share
        found = middle_sizes(values.reshape(n, -1), counts, guess.ravel(), shares, members == 1)
        return tuple(jnp.moveaxis(x.reshape(guess.shape), -1, 0) for x in found)

    return all_at_once(select, (values, guess), counts)


def quantile_size(values: Array, counts: Array | None, share: Any) -> Array:
    """The mean of `middle_sizes_of_one`, with its derivative in the values."""
    fixed, counts = lax.stop_gradient((values, counts))
    middle = middle_sizes_of_one(fixed, counts, jnp.mean(jnp.abs(fixed), axis=0) / 2, share)
    return _with_gradient(values, counts, *middle)


def middle_gradient(values: Array, counts: Array | None, lower: Array, upper: Array) -> Array:
    """That of (lower + upper) / 2. Rows that tie for one of them share its half."""

    def part(middle: Array) -> Array:
        tied = counted_sum(counts, lambda x: (jnp.abs(x) == middle).astype(x.dtype), values)
        return jnp.where(jnp.abs(values) == middle, 0.5 / jnp.where(tied > 0, tied, 1), 0)

    parts = part(lower) + part(upper)
    return counted(counts, jnp.where(values < 0, -parts, parts))


@jax.custom_jvp
def _with_gradient(values: Array, counts: Array | None, lower: Array, upper: Array) -> Array:
    return (lower + upper) / 2


@_with_gradient.defjvp
def _with_gradient_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, counts, lower, upper = lax.stop_gradient(primals)

    counts_axis = -1 if counts is not None and counts.ndim > 1 else None
    by_column: Any = middle_gradient
    for _ in range(lower.ndim):
        by_column = jax.vmap(by_column, (-1, counts_axis, -1, -1), -1)
    gradient = by_column(values, counts, lower, upper)
    return _with_gradient(*primals), jnp.sum(gradient * tangents[0], axis=0)


def roughly_of_rank(values: Array, counts: Array | None, rank: Any) -> Array:
    """Row `rank` of |`values`|, were each lane sorted and repeated, rounded down by at most 6%."""
    shift = 8 * values.itemsize - 1 - KEY_BITS
    key = _key_of_rank((_size_bits(values) >> shift).astype(jnp.int16), counts, rank)
    return lax.bitcast_convert_type(key.astype(_integer(values)) << shift, values.dtype)


def _ranks(counts: Array | None, n: int, lanes: int, share: Any) -> tuple[Any, Any]:
    """How much weight may lie below each of the two middle values.

    That is the share of it, less or plus an eighth of a row, where no sum of whole weights falls.
    """
    if counts is None or counts.dtype == bool:
        xp: Any = np if counts is None else jnp
        rows = n if counts is None else row_sum(lambda x: x.astype(jnp.int32), counts, lanes=lanes)
        kind = (
            xp.int16 if n <= LAST_KEY else xp.int32
        )  # as narrow as the counts it is compared with
        quarters = rows * xp.asarray(4 * share, xp.int32)
        return xp.asarray((quarters - 1) >> 2, kind), xp.asarray(quarters >> 2, kind)
    weight, squares = (row_sum(term, counts, lanes=lanes) for term in (jnp.positive, jnp.square))
    margin = jnp.minimum(1, squares / weight) / 8
    return weight * share - margin, weight * share + margin


def _by_sorting(sizes: Array, counts: Array | None, ranks: Any) -> tuple[Array, Array]:
    if counts is None or counts.dtype == bool:  # XLA sorts one array of integers many times faster
        kept = sizes if counts is None else jnp.where(counts, sizes, jnp.inf)
        ordered = lax.bitcast_convert_type(
            lax.sort(_size_bits(kept).T, is_stable=False), sizes.dtype
        )
        lower, upper = (jnp.where(np.arange(len(sizes)) == r[..., None], ordered, 0) for r in ranks)
        return jnp.max(lower, axis=1), jnp.max(upper, axis=1)
    sizes, weights = lax.sort((sizes, counted(counts, jnp.ones_like(sizes))), 0, num_keys=1)
    return _largest_within(ranks, sizes, jnp.cumsum(weights, axis=0) - weights)


def _by_ranking(sizes: Array, counts: Array | None, ranks: Any) -> tuple[Array, Array]:
    """Compare all pairs: quadratic work, but in few kernels."""
    smaller = (sizes[:, None] < sizes).astype(jnp.int32)
    below = counted(None if counts is None else counts[:, None], smaller)
    return _largest_within(ranks, sizes, jnp.sum(below, axis=0, dtype=below.dtype))


def _largest_within(ranks: Any, sizes: Array, below: Array) -> tuple[Array, Array]:
    lower, upper = (jnp.max(jnp.where(below <= rank, sizes, 0), axis=0) for rank in ranks)
    return lower, upper


def _by_radix(values: Array, counts: Array | None, rank: Any, guess: Array) -> tuple[Array, Array]:
    """The size of this rank, after the one before it, which is known only without weights.

    Cut a bracket into buckets, find the wanted value's, and repeat inside it if need be.
    """
    count = functools.partial(_count, None, values)

    def narrow(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, low, high, _, passes = state
        # The first and the last key are kept for what lies outside the bracket.
        width = _size_bits(high) - _size_bits(low)
        spare_bits = lax.clz(width + (width >> 11) + 4)
        shift = stored(jnp.maximum(8 * values.itemsize - KEY_BITS - spare_bits, 0))
        origin = _size_bits(low) - (1 << shift)
        offsets = lax.shift_right_logical(jnp.maximum(_size_bits(values) - origin, 0), shift[None])
        bucket = _key_of_rank(jnp.minimum(offsets, LAST_KEY).astype(jnp.int16), counts, rank)

        def start_of(key: Array) -> Array:
            edge = origin + (key.astype(origin.dtype) << shift)
            return stored(jnp.where(key == 0, 0, lax.bitcast_convert_type(edge, values.dtype)))

        def end_of_bucket() -> tuple[Array, Array]:
            end = jnp.where(bucket == LAST_KEY, jnp.nan, start_of(bucket + 1))  # NaN: no end
            return end, row_max(lambda x: jnp.where(abs(x) >= end, 0, abs(x)), values)

        first, patient = start_of(bucket), passes < values.itemsize
        low = -row_max(lambda x: jnp.where(abs(x) < first, -jnp.inf, -abs(x)), values)
        if counts is not None:
            high = end_of_bucket()[1]
            return (low, low), low, high, (lane_count(low < high) > 0) & patient, passes + 1

        before = stored(rank - count(lambda x: abs(x) < first))  # its place in the bucket
        below = row_max(lambda x: jnp.where(abs(x) < first, abs(x), 0), values)

        def look_inside() -> tuple[Array, Array, Array]:
            end, high = end_of_bucket()
            is_pair = (before == 1) & (count(lambda x: ~(abs(x) >= end)) == rank + 1)
            unsettled = (before > 0) & ~is_pair & (low < high)
            return jnp.where(before == 0, low, high), high, lane_count(unsettled) > 0

        crowded = lane_count(before > 0) > 0
        upper, high, again = lax.cond(crowded, look_inside, lambda: (low, low, crowded))
        return (jnp.where(before == 0, below, low), upper), low, high, again & patient, passes + 1

    start = varying_with(((guess, guess), guess / 4, guess * 3.9, True, 0), values)
    return one_kernel(lambda: lax.while_loop(lambda state: state[3], narrow, start)[0])


def _key_of_rank(keys: Array, counts: Array | None, rank: Any) -> Array:
    """The key with this rank in each lane, found bit by bit."""

    def try_bit(index: Array, key: Array) -> Array:
        raised = key + (2 ** (KEY_BITS - 1) >> index)
        return jnp.where(_count(counts, keys, lambda x: x < raised) <= rank, raised, key)

    start = varying_with(jnp.zeros_like(keys[0]), keys)
    return lax.fori_loop(jnp.int16(0), jnp.int16(KEY_BITS), try_bit, start)


def _size_bits(x: Array) -> Array:
    """The bits of |x| as an integer, which orders as |x| does."""
    return lax.bitcast_convert_type(x, _integer(x)) & jnp.iinfo(_integer(x)).max


def _integer(like: Array) -> Any:
    return jnp.dtype(f"int{8 * like.itemsize}")


def _count(counts: Array | None, rows: Array, holds: Callable[[Array], Array]) -> Array:
    """The weight of each lane's rows for which a test holds."""
    # A count as wide as the rows needs no packing.
    dtype = _integer(rows) if len(rows) <= LAST_KEY else jnp.int32
    return counted_sum(counts, lambda x: holds(x).astype(dtype), rows)
