"""Decompositions of small matrices, safe under `vmap`.

jaxlib's batched LAPACK routines wait for XLA's thread pool from inside it, so two at once deadlock.
We call them one matrix at a time.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxridge.engine.batching import all_at_once, map_in_lanes, one_at_a_time
from jaxridge.engine.folds import VECTOR_LANES, is_folded, row_max, row_sum
from jaxridge.engine.linalg import LARGEST_ELIMINATION, dot, stored
from jaxridge.engine.platform import by_platform, on_gpu, tuned_for_cpu
from jaxridge.engine.sharding import varying_with

LARGE_ROOT = 200
# A GPU's library takes a batch's SVDs one by one, above the first size. Above the second, one
# matrix is work enough for a card.
LARGEST_BATCHED_SVD, LARGEST_JACOBI = 32, 512
MOST_SWEEPS = 40


def solve_definite(matrix: Array, *sides: Array) -> list[Array]:
    """Solve (p, p, lanes) systems for each (p, lanes) side. NaN unless positive definite."""
    p, _, lanes = matrix.shape
    right = jnp.stack(sides, axis=1)
    if p > LARGEST_ELIMINATION or lanes < VECTOR_LANES:
        return list(jax.vmap(_cholesky_solve, -1, -1)(matrix, right).swapaxes(0, 1))
    # LDL', a row at a time. Each row runs from its pivot to the right-hand sides.
    rows: list[Array] = []
    reciprocals: list[Array] = []
    for j in range(p):
        row = jnp.concatenate([matrix[j, j:], right[j]])
        for above, reciprocal in zip(rows, reciprocals, strict=True):
            row -= above[-len(row) :] * (above[-len(row)] * reciprocal)
        rows.append(row := stored(row))
        reciprocals.append(1 / jnp.where(row[0] > 0, row[0], jnp.nan))
    solved: list[Array] = []
    for row, reciprocal in zip(rows[::-1], reciprocals[::-1], strict=True):
        known = sum(row[1 + i] * x for i, x in enumerate(solved))
        solved.insert(0, stored((row[-len(sides) :] - known) * reciprocal))
    return [stored(jnp.stack([x[i] for x in solved])) for i in range(len(sides))]


@one_at_a_time
def _cholesky_solve(matrix: Array, right: Array) -> Array:
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)


@jax.custom_jvp
def triangular_root(gram: Array) -> tuple[Array, Array]:
    """The upper triangular R with R'R = gram, and its inverse."""
    return _lapack_root(gram) if len(gram) > LARGEST_ELIMINATION else _small_root(gram)


@by_platform
def _small_root(gram: Array) -> tuple[Array, Array]:
    if not tuned_for_cpu():
        return _lapack_root(gram)
    r, r_inverse = root_by_elimination(gram[..., None])
    return r[..., 0], r_inverse[..., 0]


def root_by_elimination(gram: Array) -> tuple[Array, Array]:
    """`triangular_root` of each lane of (p, p, lanes), without LAPACK."""
    p = len(gram)
    place = np.arange(p)[:, None, None]

    def eliminate(j: Array, system: Array) -> Array:  # turns [gram, I] into [R, R'⁻¹]
        pivot = lax.dynamic_index_in_dim(system, j, keepdims=False)
        row = stored(pivot * stored(lax.rsqrt(lax.dynamic_index_in_dim(pivot, j))))
        return jnp.where(place == j, row, system - jnp.where(place > j, row[:p, None], 0) * row)

    system = lax.fori_loop(0, p, eliminate, _beside_identity(gram))
    return jnp.where(place <= place[:, 0], system[:, :p], 0), system[:, p:].swapaxes(0, 1)


@one_at_a_time
def _lapack_root(gram: Array) -> tuple[Array, Array]:
    lower = lax.linalg.cholesky(gram, symmetrize_input=False)
    return lower.T, solve_triangular(lower, jnp.eye(len(gram), dtype=gram.dtype), lower=True).T


@triangular_root.defjvp
def _triangular_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    r, r_inverse = triangular_root(*primals)
    change = dot(dot(r_inverse.T, tangents[0]), r_inverse)
    relative = change * (np.triu(np.ones(r.shape)) - np.eye(len(r)) / 2).astype(r.dtype)
    return (r, r_inverse), (dot(relative, r), -dot(r_inverse, relative))


@jax.custom_jvp
def whitened(root: tuple[Array, Array], matrix: Array) -> Array:
    """R'⁻¹ · matrix, given a `triangular_root`. For a large R, solving is twice as fast."""
    return dot(root[1].T, matrix) if len(matrix) < LARGE_ROOT else _large_whitened(root, matrix)


@by_platform
def _large_whitened(root: tuple[Array, Array], matrix: Array) -> Array:
    if not tuned_for_cpu():
        return dot(root[1].T, matrix)
    return one_at_a_time(functools.partial(solve_triangular, trans="T"))(root[0], matrix)


@whitened.defjvp
def _whitened_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    change = dot(tangents[0][1].T, primals[1]) + dot(primals[0][1].T, tangents[1])
    return whitened(*primals), change


@jax.custom_jvp
def own_root(gram: Array) -> tuple[Array, Array]:
    """`triangular_root`, for where each member of a large batch has a matrix of its own."""
    return all_at_once(_root_all, gram)


own_root.defjvp(lambda primals, tangents: jax.jvp(triangular_root, primals, tangents))


def _root_all(grams: Array, _: tuple[()]) -> tuple[Array, Array]:
    if is_folded(len(grams)) and grams.shape[-1] <= LARGEST_ELIMINATION:
        return map_in_lanes(root_by_elimination, grams)
    return jax.vmap(triangular_root)(grams)


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    """The inverse of a general matrix."""
    return all_at_once(_invert_all, matrix)


inverse.defjvps(lambda change, result, _: -dot(dot(result, change), result))


def _invert_all(matrices: Array, _: tuple[()]) -> Array:
    if is_folded(len(matrices)) and matrices.shape[-1] <= LARGEST_ELIMINATION:
        return map_in_lanes(_invert_lanes, matrices)
    return jax.vmap(one_at_a_time(jnp.linalg.inv))(matrices)


def _invert_lanes(matrix: Array) -> Array:
    """Gauss-Jordan elimination with partial pivoting, in each lane of (p, p, lanes)."""
    p = len(matrix)
    place = np.arange(p, dtype=matrix.dtype)[:, None, None]

    def eliminate(j: Array, system: Array) -> Array:
        def column(rows: Array) -> Array:
            return lax.dynamic_index_in_dim(rows, j, axis=1)

        sizes = jnp.where(place >= j, jnp.abs(column(system)), -1)
        is_largest = ~(sizes < row_max(lambda x: x, sizes))
        is_pivot = place == row_max(lambda x: x, jnp.where(is_largest, place, -1))
        pivot = row_sum(lambda flag, x: jnp.where(flag, x, 0), is_pivot, system)[None]
        pivot = stored(pivot * stored(1 / column(pivot)))
        swapped = stored(jnp.where(is_pivot, lax.dynamic_index_in_dim(system, j), system))
        return jnp.where(place == j, pivot, swapped - column(swapped) * pivot)

    return lax.fori_loop(0, p, eliminate, _beside_identity(matrix))[:, p:]


def _beside_identity(matrix: Array) -> Array:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)[..., None]
    return jnp.append(matrix, jnp.broadcast_to(identity, matrix.shape), axis=1)


@jax.custom_jvp
@one_at_a_time
def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition U, s, V'. Differentiable for a square matrix."""
    if on_gpu() and max(matrix.shape) > LARGEST_BATCHED_SVD and min(matrix.shape) <= LARGEST_JACOBI:
        return _jacobi_svd(matrix)
    # LAPACK may never return from an infinity, but it refuses a NaN.
    u, s, vt = jnp.linalg.svd(jnp.where(jnp.isfinite(matrix), matrix, jnp.nan), full_matrices=False)
    return u, s, vt


@svd.defjvp
def _svd_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    u, s, vt = svd(*primals)
    change, gaps = dot(dot(u.T, tangents[0]), vt.T), (s - s[:, None]) * (s + s[:, None])
    per_gap = jnp.where(gaps == 0, 0, 1 / jnp.where(gaps == 0, 1, gaps))
    left, right = (per_gap * (x + x.T) for x in (change * s, s[:, None] * change))
    return (u, s, vt), (dot(u, left), jnp.diag(change), dot(right.T, vt))


def _jacobi_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Hestenes' method: rotate pairs of rows until all are orthogonal. They are then those of sV'.

    The rows meet as players do in a round-robin tournament, so a round is one array operation. A
    singular value of zero has no vector on the longer side.
    """
    count, length = matrix.shape
    if count > length:
        v, s, ut = _jacobi_svd(matrix.T)
        return ut.T, s, v.T
    limits, half = jnp.finfo(matrix.dtype), (count + 1) // 2
    unit = jnp.max(jnp.abs(matrix)) + limits.tiny
    next_seats = (
        np.r_[0, half, 1 : half - 1, half + 1 : 2 * half, half - 1] if half > 1 else np.r_[:2]
    )

    def play(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        top, bottom = jnp.split(state[0], 2)
        pairs = (top, top), (bottom, bottom), (top, bottom)
        a, b, overlap = (jnp.sum((x * y)[:, :length], 1, keepdims=True) for x, y in pairs)
        is_due = jnp.abs(overlap) > length**0.5 * limits.eps * jnp.sqrt(a) * jnp.sqrt(b)
        angle = jnp.where(is_due, jnp.arctan(2 * overlap / (b - a)) / 2, 0)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        rotated = jnp.vstack([cos * top - sin * bottom, sin * top + cos * bottom])
        return rotated[next_seats], state[1] | jnp.any(is_due)

    def sweep(state: Any) -> Any:
        rows, moved = lax.fori_loop(0, 2 * half - 1, play, (state[0], ~state[1]))
        return rows, moved, state[2] + 1

    # Beside the rows stands the identity, which their rotations turn into U'.
    rows = jnp.hstack([matrix / unit, jnp.eye(count, dtype=matrix.dtype)])
    start = varying_with((jnp.pad(rows, ((0, count % 2), (0, 0))), jnp.array(True), 0))
    rows = lax.while_loop(lambda state: state[1] & (state[2] < MOST_SWEEPS), sweep, start)[0]
    s = jnp.linalg.norm(rows[:count, :length], axis=1)
    rows, s = (x[jnp.argsort(-s)] for x in (rows, s))
    return rows[:, length:].T, s * unit, rows[:, :length] / jnp.where(s == 0, 1, s)[:, None]
