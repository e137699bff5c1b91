"""A generalised linear fit with a ridge penalty in its equations: Σ v·score·x = kβ.

For a variance dV(μ), v is the dispersion d, so that k does not depend on the noise, as in a linear
model. Other continuous distributions take the like of it, and other discrete ones take 1.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options, status_of
from jaxridge.bases.penalty import Penalising, centre, cholesky_of, inverse_of, require_penalties
from jaxridge.bases.response import Units, is_present, screened, units_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution, slope_of
from jaxridge.engine.batching import one_at_a_time
from jaxridge.engine.linalg import dot, fitted, root_or_zero
from jaxridge.engine.normal_equations import Factorise, Form, Map, normal_equations
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.sharding import varying_with
from jaxridge.solvers.backtracking import OVERSHOT
from jaxridge.solvers.implicit import preconditioned_root

MOST_STEPS, MOST_HALVINGS = 500, 60
LONGEST_STEP = 3.0  # in η. A bounded score would not show that a step went far too far
LEAST_CURVATURE = 0.02  # of a row's expected one. A robust score can rise with η


@pytree
@dataclasses.dataclass(frozen=True)
class PenalisedGlm(Penalising):
    """The equations of a `Generalised` base, with a penalty k, or one for each column."""

    base: Any
    k: Any
    is_linear = False

    def under(self, distribution: Distribution) -> Base:
        """The same fit."""
        return PenalisedGlm(self.base.under(distribution), self.k)

    def pinned(self, rows: Rows) -> Base:
        """With a user's density and link traced."""
        return PenalisedGlm(self.base.pinned(rows), self.k)

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """Each penalised column needs a k."""
        require_penalties(self.k, p, options)
        super().require_shape(n, p, options)

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Newton's method, in the smaller of n and p unknowns."""
        distribution = self.base.distribution
        given = jnp.sum(rows.plus_offset(rows.y), keepdims=True)
        columns = centre(rows, options)
        weighted = rows if distribution.dispersed else rows.written_out()
        units = units_of(lax.stop_gradient(weighted), distribution)
        weighted, troubles = screened(weighted, distribution, units)
        # Only a free column can run to infinity when all the responses are at one end.
        troubles = [x for x in troubles if columns.first or x[0] != Status.ALL_ZERO]
        form = normal_equations(columns.design, columns.first, self.k)
        at = _Equations(self.base, weighted._replace(X=None), form, units)

        found = one_at_a_time(_search)(lax.stop_gradient(at))
        unknowns, log_dispersion = _differentiable(at, found)
        coef = form.coef(unknowns, weighted.times)
        predictor, dispersion = fitted(form.X, coef), jnp.exp(log_dispersion)
        eta, by_row = weighted.plus_offset(predictor), weighted.per_precision(dispersion)
        factor = at.factor(log_dispersion)
        trust = factor * distribution.information(eta, by_row)
        roots = root_or_zero(trust)
        residuals = at.terms(predictor, log_dispersion).score / jnp.where(roots > 0, roots, jnp.inf)
        if distribution.dispersion_is_factor and not at.fits_dispersion:
            dispersion = weighted.mean(residuals**2)

        least, most = units.log_limits(distribution)
        is_exact = at.fits_dispersion & (not at.is_of_counts) & (log_dispersion <= least)
        status = status_of(
            rows,
            rows.n - columns.first,
            False,
            given,
            *troubles,
            (Status.NO_MEAN, distribution.is_constrained & ~found.converged),
            (Status.SINGULAR, columns.singular | ~jnp.isfinite(jnp.sum(coef))),
            (Status.EXACT_FIT, is_exact),
            (Status.STEP_LIMIT, ~found.converged | (log_dispersion >= most)),
        )
        weights, absent = self.base.robust_weights(weighted.y, eta, by_row), jnp.nan * dispersion
        coef, scale = columns.restore(coef), root_or_zero(dispersion)
        fit = MFit(coef, scale, found.steps, status, absent, weights, absent, absent)
        variance = None if distribution.dispersion_is_factor else jnp.asarray(factor, scale.dtype)
        return columns.conclude(weighted, fit, self.k, residuals, trust, is_exact, variance)


class _Equations(NamedTuple):
    base: Any
    rows: Rows  # without X
    form: Form
    units: Units

    @property
    def fits_dispersion(self) -> bool:
        """Whether there is one, on which the coefficients depend."""
        distribution = self.base.distribution
        cancels = distribution.dispersion_is_factor and self.base.is_likelihood
        return bool(distribution.dispersed and not cancels)

    @property
    def is_of_counts(self) -> bool:
        """Whether the noise stays as the dispersion goes to 0, as the negative binomial's does."""
        distribution = self.base.distribution
        return bool(distribution.support.is_discrete and not distribution.dispersion_is_factor)

    def factor(self, log_dispersion: Array) -> Any:
        """v."""
        distribution, dispersion = self.base.distribution, jnp.exp(log_dispersion)
        if distribution.dispersion_is_factor or self.is_of_counts or not distribution.dispersed:
            return distribution.factor(dispersion)
        eta = distribution.predictor(self.rows.mean(self.rows.y))
        return distribution.curvature(eta, 1.0) / distribution.curvature(eta, dispersion)

    def terms(self, predictor: Array, log_dispersion: Array) -> Any:
        """The base's, with v in the score and the curvature."""
        dispersion = jnp.exp(log_dispersion) if self.base.distribution.dispersed else 1.0
        eta, by_row = self.rows.plus_offset(predictor), self.rows.per_precision(dispersion)
        terms, v = self.base.terms(self.rows.y, eta, by_row, 1.0), self.factor(log_dispersion)
        return terms._replace(score=v * terms.score, curvature=v * terms.curvature)

    def predictor(self, unknowns: Array) -> Array:
        """Xβ."""
        return fitted(self.form.X, self.form.coef(unknowns, self.rows.times))

    def curvature(self, predictor: Array, log_dispersion: Array) -> Array:
        """Minus the score's slope, kept positive."""
        ones = jnp.ones_like(predictor)
        terms, slopes = jax.jvp(lambda x: self.terms(x, log_dispersion), (predictor,), (ones,))
        least = LEAST_CURVATURE * terms.curvature + jnp.finfo(ones.dtype).tiny ** 0.25
        return jnp.maximum(-slopes.score, least)

    def newton(self, curvature: Array, factorise: Factorise) -> Map:
        """From the equations' values to the move that would bring them to zero."""
        form, solve = self.form, self.form.solver(self.rows.times(curvature), factorise)
        return lambda values: form.by_row(solve(form.by_row(values, 1 / curvature)), curvature)

    def dispersion_equation(self, predictor: Array, log_dispersion: Array) -> Array:
        """It falls as the dispersion rises."""
        return self.rows.sum(self.terms(predictor, log_dispersion).dispersion)


class _State(NamedTuple):
    unknowns: Array
    log_dispersion: Array
    radius: Array  # of the log dispersion's move, with the sign of the last
    progress: Array
    steps: Array
    converged: Array


def _search(at: _Equations) -> _State:
    """The coefficients and any dispersion take Newton's steps in turn."""
    form, rows, units, eps = at.form, at.rows, at.units, jnp.finfo(at.rows.y.dtype).eps
    distribution, level = at.base.distribution, at.units.typical - rows.plus_offset(0 * rows.y)

    def step(last: _State) -> _State:
        # The first step heads for equal means, which every link allows.
        is_first, log_dispersion = last.steps == 0, last.log_dispersion
        coef = form.coef(last.unknowns, rows.times)
        predictor = jnp.where(is_first, level, fitted(form.X, coef))
        curvature = at.curvature(predictor, log_dispersion)
        scores = jnp.where(is_first, curvature * level, at.terms(predictor, log_dispersion).score)
        values = form.equations(last.unknowns, lambda _: scores, rows.times)
        move = at.newton(curvature, cholesky_of)(values)
        coef_move = form.coef(move, rows.times)
        change = fitted(form.X, coef_move)

        # Along the move, the slope of the objective is what the line search needs, not its value.
        bending = jnp.sum(form.penalties * coef_move**2)
        rise = rows.sum(curvature * change**2) + bending

        def slope(length: Array) -> Array:
            later = at.terms(predictor + length * change, log_dispersion).score
            return rise + dot(rows.times(later - scores), change) - length * bending

        size = jnp.max(jnp.where(is_present(rows), jnp.abs(change), 0)) / units.predictor
        stride = jnp.maximum(
            LONGEST_STEP, jnp.max(jnp.abs(predictor - level)) / units.predictor / 2
        )
        length = _line_search(slope, rise, stride / size)
        length = jnp.where(is_first | (size < eps**0.6), 1, length)
        predictor = jnp.where(is_first, 0, predictor) + length * change
        progress, radius = size, last.radius
        if at.fits_dispersion:
            log_dispersion, radius = _next_dispersion(at, predictor, log_dispersion, radius)
            # Counts cannot tell a small dispersion from a smaller one.
            weight = jnp.minimum(1, jnp.exp(log_dispersion / 2)) if at.is_of_counts else 1
            progress += weight * jnp.abs(log_dispersion - last.log_dispersion)
        is_stalled = (progress < eps**0.4) & (progress >= last.progress)
        converged = ~is_first & ((progress < eps**0.7) | is_stalled)
        unknowns = last.unknowns + length * move
        progress = jnp.where(is_first, jnp.inf, progress)
        return _State(unknowns, log_dispersion, radius, progress, last.steps + 1, converged)

    def is_due(now: _State) -> Array:
        return ~now.converged & (now.steps < MOST_STEPS) & ~jnp.isnan(now.progress)

    zero = guess = jnp.zeros((), rows.y.dtype)
    if at.fits_dispersion:
        spread = rows.mean((units.start(rows.y, distribution) - units.typical) ** 2)
        guess = jnp.log(spread / units.predictor**2 * units.dispersion)
        guess = jnp.clip(guess, *units.log_limits(distribution))
    start = _State(0 * form.importance(None), guess, zero + 1, zero, jnp.int32(0), zero > 0)
    return lax.while_loop(is_due, step, varying_with(start, at))


def _line_search(slope: Map, rise: Array, longest: Array) -> Array:
    """A length at which the slope, which starts at `rise`, does not point well back."""

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, length, tries = state
        share = slope(length) / rise
        # Where a full step falls well short, the secant gives a longer one.
        longer = jnp.where((tries == 0) & (share > 0.2), 1 / jnp.maximum(1 - share, 0.25), 1)
        factor = jnp.where(share >= -OVERSHOT, longer, 0.5)
        return length, jnp.minimum(length * factor, longest), tries + 1

    def is_due(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] != state[1]) & (state[2] < MOST_HALVINGS)

    zero = jnp.zeros_like(rise)
    return lax.while_loop(is_due, attempt, (zero, jnp.minimum(1, longest), zero))[1]


def _next_dispersion(at: _Equations, predictor: Array, log: Array, radius: Array) -> Any:
    """Newton's step, within a radius that shrinks when the direction turns."""
    value, slope = jax.jvp(lambda x: at.dispersion_equation(predictor, x), (log,), (1 + 0 * log,))
    radius = jnp.clip(radius * jnp.where(value * radius < 0, -0.5, 1.5), -1, 1)
    move = value / jnp.maximum(-slope, jnp.abs(value / radius) + jnp.finfo(log.dtype).tiny)
    return jnp.clip(log + move, *at.units.log_limits(at.base.distribution)), radius


def _differentiable(at: _Equations, found: _State) -> tuple[Array, Array]:
    """The unknowns and the log dispersion, with their joint derivative."""
    fixed, log = lax.stop_gradient(at), found.log_dispersion
    predictor, (least, most) = (
        fixed.predictor(found.unknowns),
        at.units.log_limits(at.base.distribution),
    )
    newton = fixed.newton(fixed.curvature(predictor, log), inverse_of)

    def newton_move(root: Array) -> Array:
        unknowns, log_dispersion = root[:-1], root[-1]
        values = at.form.equations(
            unknowns, lambda x: at.terms(x, log_dispersion).score, at.rows.times
        )
        move = log - log_dispersion
        if at.fits_dispersion:
            slope = slope_of(lambda x: fixed.dispersion_equation(predictor, x), log)
            value = at.dispersion_equation(at.predictor(unknowns), log_dispersion)
            is_free = (least < log) & (log < most)
            move = jnp.where(is_free, -value / jnp.where(is_free, slope, 1), move)
        return jnp.append(newton(values), move)

    root = preconditioned_root(newton_move, jnp.append(found.unknowns, log))
    return root[:-1], root[-1]
