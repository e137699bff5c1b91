"""The MM fit: an S-estimate found from many small subsets, then an efficient bisquare step."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.basis import Basis, factorise
from jaxridge.bases.irls import Problem, Root, differentiable, irls, pose
from jaxridge.bases.losses import Bisquare
from jaxridge.bases.scales import NORMAL_MAD, Known, MScale, standardise
from jaxridge.engine.batching import one_at_a_time
from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.kernels import one_kernel
from jaxridge.engine.linalg import dot, stored, total
from jaxridge.engine.median import roughly_of_rank
from jaxridge.engine.products import products_of
from jaxridge.engine.pytrees import pytree

S_LOSS = Bisquare(1.54764)  # with half of the loss's maximum as the target: 50% breakdown
SUBSETS = 264
SEARCH_STEPS = 2
FINALISTS = 4
SEARCH_ROWS = 1000  # the subsets of a larger data set compete on a sample of its rows
GPU_SEARCHES = 128  # at a time; on a CPU, one already fills the lanes
FAR_ENTRY = 100  # times a column's typical size


@pytree
@dataclasses.dataclass(frozen=True)
class MM:
    """Yohai's MM-estimator, as `robustbase::lmrob`. It resists leverage points too.

    It breaks down at a share of about (n − p) / 2n. Its weights also enter the canonical form. The
    subsets come from a fixed seed, so the same data give the same fit.
    """

    c: Any = 4.685061


def remoteness(X: Array) -> Array:
    """For each row, the factor by which an entry is absurdly large for its column, or else 1."""
    logs = jnp.log(jnp.where(X == 0, 1, jnp.abs(X)))
    typical = jnp.exp(jnp.sum(logs, axis=0) / jnp.sum(X != 0, axis=0, dtype=X.dtype))
    return jnp.maximum(jnp.max(jnp.abs(X) / (FAR_ENTRY * typical), axis=1), 1)


def tempered_basis(X: Array) -> Basis:
    """A basis that stays well conditioned when remote rows lose their weight."""
    excess = lax.stop_gradient(remoteness(X))[:, None]
    basis = factorise(X / excess)
    return basis._replace(q=basis.q * excess)


def mm_fit(basis: Basis, y: Array, base: MM) -> tuple[Problem, Root]:
    """The problem of the final step, and its root."""
    n, p = basis.q.shape
    s_problem = pose(basis, y, S_LOSS, MScale(S_LOSS, (n - p) / 2))
    finalists = jax.vmap(irls, (None, 0, 0))(s_problem, *_starts(*lax.stop_gradient((basis.q, y))))
    best = jnp.argmin(jnp.nan_to_num(finalists.scale, nan=jnp.inf))
    s_fit = differentiable(s_problem, jax.tree.map(lambda x: x[best], finalists))
    problem = s_problem._replace(loss=Bisquare(base.c), scale=Known(s_fit.scale))
    root = differentiable(problem, irls(problem, s_fit.coordinates, s_fit.scale))
    return problem, root._replace(converged=root.converged & s_fit.converged)


def _starts(q: Array, y: Array) -> tuple[Array, Array]:
    """The coordinates and scales of the most promising subsets' fits."""
    n, p = q.shape
    sample_size = max(SEARCH_ROWS, 20 * p)
    if n > 2 * sample_size:
        sample = np.random.default_rng(0).choice(n, sample_size, replace=False)
        # A sample alone could miss a rare category.
        rows = jnp.append(sample, _independent_rows(q, 8).ravel())
        q, y = q[rows], y[rows]
    return one_at_a_time(_search, GPU_SEARCHES)(q, y, one_at_a_time(_subsets, GPU_SEARCHES)(q))


def _subsets(q: Array) -> Array:
    """Row weights (n, SUBSETS), each column picking p rows that determine a fit."""
    rows = _independent_rows(q, SUBSETS)
    return jnp.zeros((len(q), SUBSETS), q.dtype).at[rows, jnp.arange(SUBSETS)].set(1)


def _independent_rows(q: Array, count: int) -> Array:
    """Indices (p, count) of rows drawn at random, passing over those that add no new direction.

    So dummy columns never give a singular subset.
    """
    n, p = q.shape
    index_bits = (n - 1).bit_length()
    draws = jax.random.bits(jax.random.key(0), (n, count), jnp.uint32)
    tickets = (draws << index_bits) | jnp.arange(n, dtype=jnp.uint32)[:, None]
    lengths = jnp.sum(q**2, axis=1, keepdims=True)

    def pick(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        directions, unexplained = state
        is_new = unexplained > jnp.finfo(q.dtype).eps ** 0.75 * lengths
        row = jnp.max(jnp.where(is_new, tickets, 0), axis=0) & (2**index_bits - 1)
        new = stored(q[row].T)
        overlaps = total(directions.swapaxes(0, 1) * new[:, None])
        new = stored(new - total(directions * overlaps[:, None]))
        new *= lax.rsqrt(total(new**2))
        return (directions.at[j].set(new), unexplained - dot(q, new) ** 2), row.astype(jnp.int32)

    start = jnp.zeros((p, p, count), q.dtype), jnp.broadcast_to(lengths, (n, count))
    return lax.scan(pick, start, jnp.arange(p))[1]


def _search(q: Array, y: Array, subsets: Array) -> tuple[Array, Array]:
    """Fit every subset exactly, improve each a little, and keep those with the smallest scales."""
    n, p = q.shape
    products, m_scale = products_of(q[None], SUBSETS), MScale(S_LOSS, (n - p) / 2)

    def improve(step: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        coordinates, residuals, scale, weights = state
        (move,) = solve_definite(products.gram(weights), *products.project(weights * residuals))
        coordinates += jnp.where(jnp.isfinite(move), move, 0)
        residuals = y[:, None] - products.combine(coordinates)

        def first_scale() -> Array:  # the median of the n − p residuals that are not zero
            return roughly_of_rank(residuals, min(n - 1, (n + p) // 2)) / NORMAL_MAD

        scale = lax.cond(step == 0, first_scale, lambda: scale)
        scale = m_scale.update(residuals, jnp.maximum(scale, floor))[0]
        return coordinates, residuals, scale, S_LOSS.weight(standardise(residuals, scale))

    floor = jnp.finfo(y.dtype).tiny ** 0.75
    zeros = jnp.zeros((p, SUBSETS), y.dtype)
    start = zeros, jnp.broadcast_to(y[:, None], subsets.shape), zeros[0], subsets
    search = functools.partial(lax.fori_loop, 0, 1 + SEARCH_STEPS, improve, start)
    coordinates, _, scale, _ = one_kernel(search)
    # The best of each group, which needs no sort.
    groups = jnp.nan_to_num(scale, nan=jnp.inf).reshape(-1, FINALISTS)
    best = jnp.argmin(groups, axis=0) * FINALISTS + jnp.arange(FINALISTS)
    return coordinates.T[best], scale[best]
