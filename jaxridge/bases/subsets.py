"""MM's search: fit many subsets of p rows, and keep the few with the smallest robust scales."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.losses import Bisquare
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD, MScale
from jaxridge.engine.batching import one_at_a_time
from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.kernels import repeat
from jaxridge.engine.linalg import counted, standardise
from jaxridge.engine.median import roughly_of_rank
from jaxridge.engine.products import products_of
from jaxridge.engine.sampling import distinct_ranks, independent_rows

S_LOSS = Bisquare(1.54764)  # with half of the loss's maximum as the target: 50% breakdown
SUBSETS = 264
WIDEST_SEARCH = (
    32  # columns; beyond, hardly a subset is clean and each costs p³, so fewer are tried
)
SEARCH_STEPS = 2
FINALISTS = 4
SEARCH_ROWS = 2000  # the subsets of a larger data set compete on a sample of its rows
GPU_SEARCHES = 128  # at a time; on a CPU, one already fills the lanes


def s_scale(rows: Rows) -> MScale:
    """The scale that an S-estimate minimises."""
    return MScale(S_LOSS, jnp.asarray(rows.n - rows.X.shape[1], rows.y.dtype) / 2)


def best_subsets(rows: Rows, rival: Array, residuals: Array) -> tuple[Array, Array]:
    """The coordinates and scales of the finalists, on an orthonormal X. A rival fit is the last."""
    n, p = rows.X.shape
    # Drawn by a rank that ignores units and order, so that repeated rows are drawn as one.
    sizes, leverage = jnp.abs(residuals), jnp.sum(rows.X**2, axis=1)
    typical = rows.median_size(residuals) + jnp.finfo(sizes.dtype).tiny
    ranks = distinct_ranks(jnp.log1p(sizes / typical) + leverage, rows.counts)
    if n > (size := max(SEARCH_ROWS, 20 * p)):
        rows, ranks = _sample(rows, ranks, size)
    coordinates, scales = one_at_a_time(_search, GPU_SEARCHES)(rows, ranks)
    return jnp.vstack([coordinates, rival]), jnp.append(scales, typical / NORMAL_MAD)


def _sample(rows: Rows, ranks: Array, size: int) -> tuple[Rows, Array]:
    """Rows at evenly spaced ranks, and enough others that no rare category is missed."""
    distinct = jnp.max(ranks) + 1
    wanted = (jnp.arange(size) * jnp.maximum(distinct / size, 1)).astype(ranks.dtype)
    slots = jnp.where(ranks < 0, len(ranks), ranks)  # an absent row's is out of bounds
    row_of = jnp.zeros_like(ranks).at[slots].set(jnp.arange(len(ranks), dtype=ranks.dtype))
    counts = jnp.zeros_like(rows.y).at[slots].add(rows.times(jnp.ones_like(rows.y)))[wanted]
    spanning = one_at_a_time(lambda q, ranks: independent_rows(q, ranks, 4))(rows.X, ranks).ravel()
    chosen = jnp.append(row_of[wanted], spanning)
    counts = jnp.append(counts, jnp.full(len(spanning), distinct > size, counts.dtype))
    return Rows(rows.X[chosen], rows.y[chosen], counts), jnp.where(counts > 0, ranks[chosen], -1)


def _search(rows: Rows, ranks: Array) -> tuple[Array, Array]:
    """Fit every subset exactly, improve each a little, and keep the best of a few groups."""
    (n, p), y = rows.X.shape, rows.y[:, None]
    count = FINALISTS * max(1, round(SUBSETS / FINALISTS * min(1, WIDEST_SEARCH / p) ** 2))
    counts = None if rows.counts is None else rows.counts[:, None]
    design, m_scale = products_of(rows.X[None], count), s_scale(rows)
    middle = jnp.minimum(rows.n - 1, (rows.n + p) // 2)  # of the n − p residuals that are not zero
    floor = jnp.finfo(y.dtype).tiny ** 0.75

    def improve(step: Array, state: Any) -> Any:
        coordinates, residuals, scale, weights = state
        (move,) = solve_definite(design.gram(weights), *design.project(weights * residuals))
        coordinates += jnp.where(jnp.isfinite(move), move, 0)
        residuals = y - design.combine(coordinates)

        def first_scale() -> Array:
            return roughly_of_rank(residuals, counts, middle) / NORMAL_MAD

        scale = jnp.maximum(lax.cond(step == 0, first_scale, lambda: scale), floor)
        scale = m_scale.update(residuals, scale, counts)[0]
        weights = counted(counts, S_LOSS.weight(standardise(residuals, scale)))
        return coordinates, residuals, scale, weights

    subsets = jnp.zeros((n, count), y.dtype)
    subsets = subsets.at[independent_rows(rows.X, ranks, count), np.arange(count)].set(1)
    zeros = jnp.zeros((p, count), y.dtype)
    start = zeros, jnp.broadcast_to(y, subsets.shape), zeros[0], subsets
    coordinates, _, scale, _ = repeat(1 + SEARCH_STEPS, improve, start)
    groups = jnp.nan_to_num(scale, nan=jnp.inf).reshape(-1, FINALISTS)
    best = jnp.argmin(groups, axis=0) * FINALISTS + jnp.arange(FINALISTS)
    return coordinates.T[best], scale[best]
