"""The default for a response that is not normal: the penalty and the outliers, fitted together.

docs/distributions.md has the model.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options, covariance_of, status_of
from jaxridge.bases.glm.outliers import next_dispersion, next_odds, soundness
from jaxridge.bases.penalty import Penalising, centre, conclude_penalised, mean_k, pooled_variances
from jaxridge.bases.quasi_likelihood import QuasiLikelihood
from jaxridge.bases.response import screened, units_of
from jaxridge.bases.robust_units import robust_units
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.batching import lanes_last
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import root_or_zero
from jaxridge.engine.products import Products, Single, products_of
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.ridge import RidgeSolver, ridge_fit, ridge_solver
from jaxridge.solvers.anderson import Course, advance, course_from
from jaxridge.solvers.implicit import implicit_point

POOLING = 10  # how strongly a column's prior variance follows the common one
LEAST_PENALTY, FREE_PENALTY = 1e-3, 1e-6  # on a standardised column, and on an unpenalised one
REMOTE_SCORE = 300  # the robust z-score from which a row's X is taken for a mistake
PATIENCE = 200  # steps, after which a slow drift counts as settled at an ever looser tolerance


class _Model(NamedTuple):
    """What the equations hold fixed."""

    law: Distribution
    y: Array
    counts: Array
    offset: Array
    typical: Array  # the η of a fit without predictors
    penalised: Array  # for each column


class _Verdict(NamedTuple):
    """What one step of scoring leads to."""

    point: Array  # the coefficients; then logs of their prior variances and of three scalars
    good: Array
    weights: Array
    residuals: Array  # the working ones
    penalties: Array


@pytree
@dataclasses.dataclass(frozen=True)
class AdaptiveGlm(Penalising):
    """A penalty for each column and a class of outliers. It is finite under separation."""

    distribution: Distribution
    sees_columns, is_linear = True, False

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Iterate from ridge on the link's scale to a fixed point."""
        law, (n, p), first = self.distribution, rows.X.shape, options.unpenalized
        given = jnp.sum(rows.plus_offset(rows.y), keepdims=True) + 0 * jnp.sum(rows.X)
        rows = rows.written_out()
        units = lax.stop_gradient(units_of(rows, law))
        outside = screened(rows, law, units)[1][0]
        rows, (_, constant, *_) = screened(_without_remote(rows, first), law, units)
        columns = centre(rows, Options(first, standardize=True))
        penalised = jnp.append(jnp.zeros(first, bool), columns.varies)
        sizes = jnp.where(np.arange(p) < first, jnp.sqrt(rows.n), 1)  # every column's is then 1
        design = columns.design * sizes
        model, start = _model_and_start(law, rows, design, penalised)
        start = jnp.where(outside[1] | constant[1], jnp.nan, lax.stop_gradient(start))
        data = design, model
        course, steps, converged = iterate(_prepare, course_from(start), data, 4 * n + p * p)
        point = implicit_point(lambda x, data: _alone(x, data).point, course.point, data)
        verdict = _alone(point, data)

        coef, trust = columns.restore(verdict.point[:p] * sizes), verdict.weights
        lost = (Status.NON_FINITE, ~jnp.isfinite(jnp.sum(coef))), (Status.STEP_LIMIT, ~converged)
        dependent = (Status.SINGULAR, columns.singular)
        status = status_of(rows, rows.n - 1, False, given, outside, constant, dependent, *lost)
        one = jnp.ones_like(coef[0])
        scale = jnp.exp(point[-3] / 2) if law.dispersed else one
        fit = MFit(coef, scale, steps, status, one, verdict.good, one, one)
        k = mean_k(rows.sum(trust), verdict.penalties, penalised)
        penalties, spread = columns.penalties(verdict.penalties[first:]), columns.spread
        residuals = root_or_zero(trust) * verdict.residuals
        result = conclude_penalised(rows, spread, fit, k, penalties, residuals, trust)
        # The weights are precisions, so no variance is left to estimate.
        fit = result.fit._replace(variance=one, covariance=covariance_of(result.frame.basis, one))
        return result._replace(fit=fit, frame=result.frame._replace(variance=one))

    def under(self, distribution: Distribution) -> Base:
        """The same fit."""
        return AdaptiveGlm(distribution)

    def unshrunk(self) -> Base:
        """A robust fit without a penalty."""
        return QuasiLikelihood(distribution=self.distribution)


def _update(design: Products, ridge: RidgeSolver, model: _Model, point: Array) -> _Verdict:
    """One penalised step, and the variances and odds that it implies. Arrays may have lanes."""
    law, counts, p = model.law, model.counts, len(model.penalised)
    coef, prior, (dispersion, excess, odds) = point[:p], jnp.exp(point[p:-3]), jnp.exp(point[-3:])
    fitted = design.combine(coef)
    eta = fitted + model.offset
    good, residuals = soundness(law, model.y, eta, model.typical, dispersion, odds)
    sound = counts * good
    weights = good * law.curvature(eta, dispersion if law.dispersed else 1.0) / excess
    working = residuals / law.slope(eta)
    penalties = jnp.where(model.penalised, 1 / prior + LEAST_PENALTY, FREE_PENALTY)
    target, _, freedom, reach = ridge(counts * weights, penalties, fitted + working)
    move = target - coef
    coef += move * lax.rsqrt(jnp.maximum(1, row_sum(jnp.square, move)))

    least = 0.01 / row_sum(jnp.multiply, counts, weights)
    prior = pooled_variances(coef, freedom, jnp.where(model.penalised, POOLING, 0 * coef), least)

    leverage = jnp.minimum(weights * reach, 0.99)
    if not law.support.is_share:  # The rows that decide the fit say how much noisier they are.
        say = sound * leverage
        squares = residuals**2 / (
            law.variance(eta, dispersion if law.dispersed else 1.0) * (1 - leverage)
        )
        ratio = row_sum(jnp.multiply, say, squares) / row_sum(jnp.positive, say)
        excess = jnp.sqrt(excess * jnp.maximum(1, ratio))
    dispersion = next_dispersion(law, model.y, sound, eta, dispersion, leverage)
    odds = next_odds(law, counts, good, odds)
    logs = jnp.log(jnp.concatenate([prior, jnp.stack([dispersion, excess, odds])]))
    return _Verdict(jnp.concatenate([coef, logs]), good, weights, working, penalties)


def _alone(point: Array, data: tuple[Array, _Model]) -> _Verdict:
    return _update(Single(data[0]), functools.partial(ridge_fit, data[0]), data[1], point)


def _without_remote(rows: Rows, first: int) -> Rows:
    """The link would magnify an absurd predictor until its row alone decided the fit."""
    scores = lax.stop_gradient(robust_units(rows, first).z)
    is_near = jnp.max(jnp.abs(scores), axis=1) < REMOTE_SCORE
    return rows._replace(counts=rows.times(is_near.astype(rows.y.dtype))).present()


def _model_and_start(
    law: Distribution, rows: Rows, design: Array, penalised: Array
) -> tuple[_Model, Array]:
    offset, p = rows.plus_offset(jnp.zeros_like(rows.y)), len(penalised)
    target = law.support.stretched(rows.y, 1.0) - offset
    penalties = jnp.where(penalised, 1 + 0.01 * rows.n, FREE_PENALTY)
    coef = ridge_fit(design, rows.counts, penalties, target).coef
    logs = jnp.log(jnp.asarray([1 / p] * p + [0.3, 1, 0.05], coef.dtype))
    model = _Model(law, rows.y, rows.counts, offset, rows.mean(target) + offset, penalised)
    return model, jnp.append(coef, logs)


def _prepare(members: Any, lanes: int) -> Step:
    design, ridge = products_of(members[0], lanes), ridge_solver(members[0], lanes)
    model = lanes_last(members[1])

    def step(last: Course) -> tuple[Course, Array]:
        target = _update(design, ridge, model, last.point).point
        course, move = advance(last, target, jnp.full_like(target, 4 / len(target)))
        looser = 10 ** (jnp.maximum(last.steps / PATIENCE - 1, 0) * 1.5)
        return course, ~(move > jnp.minimum(jnp.finfo(move.dtype).eps ** 0.52 * looser, 1e-3))

    return step
