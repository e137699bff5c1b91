"""Penalised Huber regression, by guessing which rows are clipped.

Given those rows and their signs, the fit is linear in the threshold c·s. So each step factorises
once, finds the threshold from the median residual, and moves every row that is on the wrong side of
it. This is the primal-dual active set method, and it ends at the exact root in about five steps.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxridge.bases.penalty import PenalisedRoot, inverse_of, penalised_root
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import Mad
from jaxridge.engine.batching import one_at_a_time
from jaxridge.engine.linalg import counted, dot
from jaxridge.engine.normal_equations import Form, Map
from jaxridge.engine.sharding import varying_with
from jaxridge.solvers.reweighting import ZERO_SCALE

FIRST_RADIUS = 0.3  # of a step in log s. With longer ones, it may pass the root that IRLS reaches
SCALE_STEPS = 3  # for each factorisation
PATIENCE, MOST_STEPS = 15, 300  # after the first, rows move one at a time, which breaks cycles


class Trial(NamedTuple):
    """Where a search for the root ended, or is to start."""

    residuals: Array
    scale: Array
    steps: Array
    converged: Array
    coef: Any = None  # for a search that needs them


def noise_of(form: Form, rows: Rows, residuals: Array) -> Array:
    """The rounding error of a residual."""
    limits = jnp.finfo(residuals.dtype)
    size = rows.mean(jnp.abs(rows.y - residuals))
    return limits.eps * form.residual_share * size + limits.tiny**0.5


def active_set(form: Form, rows: Rows, c: Array, start: Trial) -> Trial:
    """The root. Derivatives do not pass through."""
    # Members need different numbers of steps, and LAPACK would take them one by one anyway.
    return one_at_a_time(_search)(*lax.stop_gradient((form, rows._replace(X=None), c, start)))


def clipped_root(form: Form, rows: Rows, c: Array, found: Trial) -> tuple[PenalisedRoot, Array]:
    """The fit and its scale, to full precision and with their derivatives.

    While the same rows are clipped, and the same are in the middle, the equations are linear.
    """
    weights, pulls = _weights_and_pulls(rows, c, _signs(c, found))
    middle = Mad().near(found.residuals, found.scale, rows.counts).gradient

    def score(residuals: Array) -> Array:
        return weights * residuals + pulls * dot(middle, residuals)

    solve = _solver(*lax.stop_gradient((form, weights, pulls, middle)))
    root = penalised_root(form, rows.y, weights, score, solve)
    return root, form.unit * jnp.abs(dot(middle, root.residuals))


def _signs(c: Array, at: Trial) -> Array:
    """Of the clipped residuals, and 0 for the others."""
    return jnp.where(jnp.abs(at.residuals) > c * at.scale, jnp.sign(at.residuals), 0)


def _weights_and_pulls(rows: Rows, c: Array, signs: Array) -> tuple[Array, Array]:
    """A row's score is its weight times its residual, plus its pull times the scale."""
    return rows.times(1 - jnp.abs(signs)), rows.times(c * signs)


def _solver(form: Form, weights: Array, pulls: Array, middle: Array) -> Map:
    """The scale adds a term of rank one, which Sherman and Morrison's formula takes in."""
    at_fixed_scale = form.solver(weights, inverse_of)
    per_scale = at_fixed_scale(form.side_of_scores(pulls))
    gain = 1 / (1 - dot(middle, form.residuals(per_scale, 0)))

    def solve(side: Array) -> Array:
        unknowns = at_fixed_scale(side)
        return unknowns + per_scale * gain * dot(middle, form.residuals(unknowns, 0))

    return solve


def _cholesky(matrix: Array) -> Map:
    return functools.partial(cho_solve, (lax.linalg.cholesky(matrix, symmetrize_input=False), True))


def _search(form: Form, rows: Rows, c: Array, start: Trial) -> Trial:
    eps = jnp.finfo(c.dtype).eps

    def step(state: tuple[Trial, Array, Array]) -> tuple[Trial, Array, Array]:
        last, signs, radius = state  # the radius has the sign of the last move
        weights, pulls = _weights_and_pulls(rows, c, signs)
        sides = form.side(rows.y, functools.partial(counted, weights)), form.side_of_scores(pulls)
        solved = jax.vmap(form.solver(weights, _cholesky))(jnp.stack(sides))
        at_zero, per_scale = form.residuals(solved[0], rows.y), form.residuals(solved[1], 0)

        # Rounding could move a row on the threshold back and forth for ever.
        slack = eps**0.75 * jnp.minimum(last.steps + 1, 2 * PATIENCE) ** 2
        reach = jnp.where(last.steps == 0, jnp.inf, jnp.abs(radius))
        scale, is_root = _scale(
            at_zero, per_scale, rows.counts, last.scale / form.unit, reach, slack
        )
        residuals = at_zero + scale * per_scale
        is_clipped = signs != 0
        excess = jnp.where(is_clipped, signs * residuals, jnp.abs(residuals)) / (c * scale) - 1
        moves = rows.times(jnp.where(is_clipped, -excess, excess) - slack) > 0
        is_last = jnp.cumsum(moves) == jnp.sum(moves)
        moves &= is_last | (last.steps < PATIENCE)
        signs = jnp.where(moves, jnp.where(is_clipped, 0, jnp.sign(residuals)), signs)

        residuals, scale = form.unit * residuals, form.unit * scale
        is_zero = scale <= ZERO_SCALE * noise_of(form, rows, residuals)
        converged = (is_root & ~jnp.any(moves)) | is_zero
        has_turned = (last.steps > 1) & ((scale - last.scale) * radius < 0)
        radius *= jnp.where(has_turned, -0.5, jnp.where(is_root, 1, 1.5))
        return Trial(residuals, scale, last.steps + 1, converged), signs, radius

    def is_due(state: tuple[Trial, Array, Array]) -> Array:
        return ~state[0].converged & (state[0].steps < MOST_STEPS) & jnp.isfinite(state[0].scale)

    start = start._replace(steps=jnp.int32(0), converged=jnp.array(False))
    first = varying_with((start, _signs(c, start), jnp.full_like(c, -FIRST_RADIUS)), form, rows)
    return lax.while_loop(is_due, step, first)[0]


def _scale(
    at_zero: Array, per_scale: Array, counts: Array | None, last: Array, reach: Array, slack: Array
) -> tuple[Array, Array]:
    """Newton's steps toward the s that is the scale of its own residuals, and whether it is one."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scale, _, steps = state
        residuals = at_zero + scale * per_scale
        middle = Mad().near(residuals, scale, counts).gradient
        # The line through this point may have no stable root. Then the step goes as far as it may.
        gap, slope = dot(middle, residuals) - scale, dot(middle, per_scale)
        target = jnp.where(
            slope < 1, dot(middle, at_zero) / (1 - slope), scale * 4 ** jnp.sign(gap)
        )
        target = jnp.clip(target, last * jnp.exp(-reach), (last + tiny) * jnp.exp(reach))
        return target, jnp.abs(gap) <= slack * scale, steps + 1

    tiny = jnp.finfo(last.dtype).tiny
    start = varying_with((last, jnp.array(False), jnp.int32(0)), at_zero)
    return lax.while_loop(lambda state: ~state[1] & (state[2] < SCALE_STEPS), step, start)[:2]
