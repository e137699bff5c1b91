"""The step that every stage takes: Fisher scoring with a normal prior on each slope.

Arrays may have a data set for each entry of an extra last axis.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import fitted
from jaxridge.engine.products import products_of
from jaxridge.engine.ridge import RidgeSolver, ridge_fit, ridge_solver

FREE_VARIANCE = 1e6  # the prior variance of a free coefficient, in squares of y's size
HALVINGS = 12  # of a step that takes a mean out of its range


class Model(NamedTuple):
    """The data in the default's units, in which η = offset + unit · design · coefficients."""

    distribution: Distribution
    y: Array
    counts: Array
    copies: Array  # how many rows are left out with each one
    offset: Array
    unit: Array
    precisions: Array  # which divide the dispersion
    dispersion_unit: Array
    pooling: Array  # for each column; 0 for one that is not penalised
    scepticism: Array
    least_variance: Array  # residuals of this size are never held against a row
    are_labels: Array
    distrust: Array

    def eta(self, predictor: Array) -> Array:
        """From design · coefficients."""
        return predictor if self.distribution.is_linear else self.offset + self.unit * predictor

    def residuals(self, predictor: Array, dispersion: Array) -> Array:
        """Deviance residuals. A mean outside its range gives a huge one."""
        if self.distribution.is_linear:
            return self.y - predictor
        eta, huge = self.eta(predictor), jnp.finfo(self.y.dtype).eps ** -2
        deviance = self.distribution.deviance(self.y, eta, dispersion / self.precisions)
        size = jnp.sqrt(jnp.where(deviance < huge, deviance, huge))
        return jnp.where(self.y < self.distribution.mean(eta), -size, size)

    def working(self, predictor: Array, dispersion: Array) -> tuple[Any, Array]:
        """The working weights and residuals. A row whose mean is out of range has neither."""
        if self.distribution.is_linear:
            return 1, self.y - predictor
        eta, by_row = self.eta(predictor), dispersion / self.precisions
        weights = self.distribution.curvature(eta, by_row) * self.unit**2
        score = self.distribution.score(self.y, eta, by_row) * self.unit
        huge = jnp.finfo(eta.dtype).max ** 0.25
        usable = (weights > 0) & (weights < huge) & (jnp.abs(score) < huge * weights)
        return jnp.where(usable, weights, 0), jnp.where(usable, score, 0) / jnp.where(
            usable, weights, 1
        )


class Estimate(NamedTuple):
    """The unknowns."""

    coef: Array
    priors: Array  # each coefficient's variance
    variance: Array  # of the errors, or their factor beyond what the distribution explains
    dispersion: Array

    def as_point(self) -> Array:
        """As one vector, in which all may take any value."""
        scalars = jnp.stack([self.variance, self.dispersion])
        return jnp.concatenate([self.coef, jnp.log(self.priors), jnp.log(scalars)])


def from_point(point: Array) -> Estimate:
    """The inverse of `Estimate.as_point`."""
    p = len(point) // 2 - 1
    return Estimate(point[:p], jnp.exp(point[p:-2]), jnp.exp(point[-2]), jnp.exp(point[-1]))


class Design(NamedTuple):
    """What a step does with the design."""

    times: Callable[[Array], Array]
    ridge: RidgeSolver


def one_design(design: Array) -> Design:
    """For one data set."""
    return Design(functools.partial(fitted, design), functools.partial(ridge_fit, design))


def several_designs(designs: Array, count: int) -> Design:
    """For so many data sets at once, which may share one design."""
    return Design(products_of(designs, count).combine, ridge_solver(designs, count))


class Stepped(NamedTuple):
    """The next estimate, and what it says of each row."""

    estimate: Estimate
    held_out: Array  # the row's predictor, were it and its copies left out
    uncertainty: Array  # that predictor's variance, over the variance of the row's error
    freedom: Array  # the share of each coefficient that the data decide


def penalties_of(model: Model, at: Estimate) -> Array:
    """σ²/τ for each column, and a floor that keeps dependent columns apart in rounding."""
    size = 1 + at.variance + row_sum(jnp.square, jnp.where(model.pooling > 0, 0, at.coef))
    priors = jnp.where(model.pooling > 0, at.priors, FREE_VARIANCE * lax.stop_gradient(size))
    floor = 100 * jnp.finfo(priors.dtype).eps * row_sum(jnp.positive, model.counts + 0 * model.y)
    return at.variance / priors + floor


def scoring_step(
    design: Design, model: Model, at: Estimate, weights: Array, kept: Array, tuning: Tuning
) -> Stepped:
    """One ridge fit with these row weights, and the variances that it implies.

    `kept` is the chance that each row is good, which the weight may discount further.
    """
    is_linear, counted, eps = model.distribution.is_linear, model.counts * weights, _eps(model)
    predictor = jnp.zeros_like(weights) if is_linear else design.times(at.coef)
    information, residuals = model.working(predictor, at.dispersion)
    target = model.y if is_linear else jnp.where(weights > 0, predictor + residuals, 0)
    fit = design.ridge(counted * information, penalties_of(model, at), target)
    coef, moved = fit.coef, fit.fitted
    if not is_linear:
        stride = _stride(model, predictor, moved, counted, row_sum(jnp.square, coef - at.coef))
        coef, moved = at.coef + stride * (coef - at.coef), predictor + stride * (moved - predictor)

    # A row is judged by the fit to the others, so that a leverage point cannot vouch for itself.
    leverage = model.copies * weights * information * fit.fitted_variance
    inflation = 1 / jnp.maximum(1 - leverage, 1000 * eps)
    left_over = target - moved
    uncertainty = information * fit.fitted_variance * inflation
    squares = information * (left_over * inflation) ** 2 / (1 + uncertainty)
    variance = _variance(model, at, squares, uncertainty, weights, kept, tuning)

    total_weight = row_sum(jnp.positive, counted * information) + eps
    y_variance = row_sum(jnp.multiply, counted, model.y**2) / total_weight if is_linear else 1
    least = 1e-4 * variance / total_weight
    priors = _priors(model, coef, fit.freedom, least, jnp.maximum(y_variance, 1), tuning)
    estimate = Estimate(coef, priors, variance, _dispersion(model, at, moved, weights))
    return Stepped(estimate, moved - (inflation - 1) * left_over, uncertainty, fit.freedom)


def _stride(model: Model, old: Array, new: Array, counted: Array, square: Array) -> Array:
    """The share of a move to take: at most a length of 1, and none out of the mean's range."""
    stride = lax.rsqrt(jnp.maximum(1, square))
    if not model.distribution.is_constrained:
        return stride

    def halve(_: int, stride: Array) -> Array:
        # Twice the stride must be safe too, so that no mean lands on the very limit.
        means = model.distribution.mean(model.eta(old + 2 * stride * (new - old)))
        is_outside = row_sum(jnp.positive, counted * jnp.isnan(means)) > 0
        return jnp.where(is_outside, stride / 2, stride)

    return lax.fori_loop(0, HALVINGS, halve, lax.stop_gradient(stride))


def _variance(
    model: Model,
    at: Estimate,
    squares: Array,
    uncertainty: Array,
    weights: Array,
    kept: Array,
    tuning: Tuning,
) -> Array:
    """The one that makes the held-out errors as large as the model expects them."""
    counted = model.counts * weights
    if model.distribution.is_linear:
        variance = row_sum(jnp.multiply, counted, squares) / row_sum(
            jnp.multiply, kept, model.counts
        )
        # A share of the predictions' own variance keeps p ≥ n from interpolating.
        inflation = row_sum(jnp.positive, counted) / row_sum(jnp.divide, counted, 1 + uncertainty)
        return variance * (1 + tuning.least_noise * (inflation - 1)) + _eps(model) ** 2
    # The rows that decide the fit say how noisy it is, unless they decide it alone.
    influence = counted * uncertainty / (1 + uncertainty) ** 3
    variance = row_sum(jnp.multiply, influence, squares) / row_sum(jnp.positive, influence)
    least = _eps(model) if model.distribution.dispersion_is_factor else 1
    return jnp.where(model.are_labels, 1, jnp.sqrt(at.variance * jnp.maximum(variance, least)))


def _priors(
    model: Model, coef: Array, freedom: Array, least: Array, y_variance: Any, tuning: Tuning
) -> Array:
    """MacKay's update of each coefficient's prior variance, pooled toward a common one.

    Prior variances that sum to far more than y's own belong to slopes that cancel, and must then
    outweigh some imagined coefficients of zero.
    """
    is_penalised = model.pooling > 0
    sizes, used = (jnp.where(is_penalised, x, 0) for x in (coef**2, freedom))
    size, use = row_sum(jnp.positive, sizes), row_sum(jnp.positive, used) + 1e-3
    signal = size * row_sum(jnp.sign, model.pooling, lanes=coef.shape[-1]) / (use * y_variance)
    zeros = model.scepticism * (1 - 1 / (1 + jnp.minimum(signal / tuning.large_signal, 1e4) ** 2))
    common = (size + least) / (jnp.maximum(use - 0.5, use / 2) + zeros)
    pooled = jnp.where(is_penalised, sizes + model.pooling * common, 1)
    return pooled / (used + model.pooling + ~is_penalised)


def _dispersion(model: Model, at: Estimate, predictor: Array, weights: Array) -> Array:
    """A step toward maximum likelihood, where the dispersion is more than a factor."""
    distribution = model.distribution
    if not distribution.dispersed or distribution.dispersion_is_factor:
        return at.dispersion
    eta, counted = model.eta(jnp.where(weights > 0, predictor, 0)), model.counts * weights
    score = at.dispersion * distribution.dispersion_score(model.y, eta, at.dispersion, counted)
    score = jnp.where((weights > 0) & jnp.isfinite(score), score, 0)
    # One imagined row pulls gently up, so that a Poisson limit or an exact fit is never reached.
    pull = 1 / (1 + at.dispersion / (_eps(model) ** 0.25 * model.dispersion_unit))
    slope = row_sum(jnp.multiply, counted, score) + pull
    step = slope / (row_sum(jnp.multiply, counted, score**2) + pull)
    return at.dispersion * jnp.exp(jnp.clip(step, -1, 1))


def _eps(model: Model) -> Any:
    return jnp.finfo(model.y.dtype).eps
