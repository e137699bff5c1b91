"""Penalised Huber regression, by guessing which rows are clipped.

Given those rows and their signs, the fit is linear in the threshold c·s. So each step factorises
once, finds the threshold from the median residual, and moves every row that is on the wrong side of
it. This is the primal-dual active set method, and it ends at the exact root in about five steps.

It can cycle. Then it starts again with no row clipped, and lowers the threshold only as far as the
next row's crossing each time. That follows the path of exact solutions, which must meet a root.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.penalty import PenalisedRoot, cholesky_of, inverse_of, penalised_root
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import Mad
from jaxridge.engine.batching import one_at_a_time
from jaxridge.engine.linalg import counted, dot
from jaxridge.engine.normal_equations import Form, Map
from jaxridge.engine.sharding import varying_with
from jaxridge.solvers.reweighting import ZERO_SCALE

FIRST_RADIUS = 0.3  # of a step in log s. With longer ones, it may pass the root that IRLS reaches
SCALE_STEPS = 40  # at most, for each factorisation; two or three are usual
ROUNDINGS = 8  # that build up in a residual
PATIENCE = 25  # steps, after which the search follows the path


class Trial(NamedTuple):
    """Where a search for the root ended, or is to start."""

    residuals: Array
    scale: Array
    steps: Array
    converged: Array
    coef: Any = None  # for a search that needs them


def noise_of(form: Form, rows: Rows, residuals: Array, scale: Array) -> Array:
    """The rounding error of a residual, on which no outlier has a bearing."""
    limits = jnp.finfo(residuals.dtype)
    size = rows.mean(jnp.where(jnp.abs(residuals) <= scale, jnp.abs(rows.y), 0))
    return ROUNDINGS * limits.eps * form.residual_share * size + limits.tiny**0.5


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


class _State(NamedTuple):
    trial: Trial
    signs: Array
    radius: Array  # with the sign of the scale's last move


def _search(form: Form, rows: Rows, c: Array, start: Trial) -> Trial:
    slack = jnp.finfo(c.dtype).eps ** 0.6  # or rounding could move a row back and forth for ever
    most_steps = PATIENCE + 4 * len(rows.y)

    def step(state: _State) -> _State:
        last, signs, radius = state
        weights, pulls = _weights_and_pulls(rows, c, signs)
        sides = form.side(rows.y, functools.partial(counted, weights)), form.side_of_scores(pulls)
        solved = jax.vmap(form.solver(weights, cholesky_of))(jnp.stack(sides))
        line = _Line(form.residuals(solved[0], rows.y), form.residuals(solved[1], 0))

        is_clipped, previous = signs != 0, last.scale / form.unit
        thresholds = c * jnp.where(is_clipped, 1 - slack, 1 + slack)
        corner = jnp.minimum(line.corner(rows, signs, thresholds), previous) * (1 - slack)
        reach = jnp.where(last.steps == 0, jnp.inf, jnp.exp(jnp.abs(radius)))
        on_path = last.steps >= PATIENCE
        least = jnp.where(on_path, corner, jnp.minimum(corner, previous / reach))
        most = jnp.where(on_path, previous, jnp.fmin(previous * reach, jnp.inf))
        guess = jnp.where(on_path, corner, previous)
        scale, is_root = line.scale(rows, guess, least, most, slack)

        residuals = line.at(scale)
        limits = thresholds * scale
        is_wrong = jnp.where(is_clipped, signs * residuals < limits, jnp.abs(residuals) > limits)
        moves = rows.times(is_wrong) > 0
        signs = jnp.where(moves, jnp.where(is_clipped, 0, jnp.sign(residuals)), signs)
        has_turned = (last.steps > 1) & ((scale - previous) * radius < 0)
        radius = jnp.clip(radius * jnp.where(has_turned, -0.5, jnp.where(is_root, 1, 1.3)), -1, 1)

        residuals, scale = form.unit * residuals, form.unit * scale
        is_zero = scale <= ZERO_SCALE * noise_of(form, rows, residuals, scale)
        converged = (is_root & ~jnp.any(moves)) | is_zero
        restarts = (last.steps + 1 == PATIENCE) & ~converged
        trial = Trial(residuals, jnp.where(restarts, jnp.inf, scale), last.steps + 1, converged)
        return _State(trial, jnp.where(restarts, 0, signs), radius)

    def is_due(state: _State) -> Array:
        trial = state.trial
        return ~trial.converged & (trial.steps < most_steps) & ~jnp.isnan(jnp.sum(trial.residuals))

    start = start._replace(steps=jnp.int32(0), converged=jnp.array(False))
    first = _State(start, _signs(c, start), jnp.full_like(c, -FIRST_RADIUS))
    return lax.while_loop(is_due, step, varying_with(first, form, rows)).trial


class _Bracket(NamedTuple):
    scale: Array
    target: Array
    residuals: Array  # at the target. Computed twice, they might not equal their own median
    below: Array
    above: Array
    is_root: Array
    steps: Array


class _Line(NamedTuple):
    """The residuals as a function of the scale, while the same rows are clipped."""

    at_zero: Array
    per_scale: Array

    def at(self, scale: Array) -> Array:
        """The residuals."""
        return self.at_zero + scale * self.per_scale

    def corner(self, rows: Rows, signs: Array, thresholds: Array) -> Array:
        """The first scale, on the way down, at which a row crosses its threshold."""
        sides = jnp.where(signs == 0, jnp.sign(self.at_zero), signs)
        crossings = sides * self.at_zero / (thresholds - sides * self.per_scale)
        crosses = rows.times(signs * self.at_zero <= 0) > 0
        return jnp.max(jnp.where(crosses & (crossings > 0), crossings, 0))

    def scale(
        self, rows: Rows, guess: Array, least: Array, most: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """The s that is the scale of its residuals, or the bound on the way there; and which.

        Newton's method finds it, with bisection where that would leave the bracket.
        """

        def step(last: _Bracket) -> _Bracket:
            scale, middle = (
                last.target,
                Mad().near(last.residuals, last.target, rows.counts).gradient,
            )
            level, slope = dot(middle, self.at_zero), dot(middle, self.per_scale)
            gap = level + (slope - 1) * scale
            below, above = (
                jnp.where(gap > 0, scale, last.below),
                jnp.where(gap > 0, last.above, scale),
            )
            target = jnp.where(slope < 1, level / (1 - slope), scale * 4 ** jnp.sign(gap))
            is_inside = ((below < target) | (level == 0)) & (target < above)
            target = jnp.clip(jnp.where(is_inside, target, (below + above) / 2), least, most)
            is_root = jnp.abs(gap) <= tolerance * scale
            return _Bracket(scale, target, self.at(target), below, above, is_root, last.steps + 1)

        def is_due(now: _Bracket) -> Array:
            is_moving = ~now.is_root & (jnp.abs(now.target - now.scale) > 0)
            return (now.steps == 0) | is_moving & (now.steps < SCALE_STEPS)

        zero = jnp.zeros_like(guess)
        start = _Bracket(guess, guess, self.at(guess), zero, zero + jnp.inf, zero > 0, zero)
        found = lax.while_loop(is_due, step, varying_with(start))
        return found.scale, found.is_root
