"""The default: find the wrong rows, and fit the others with a penalty for each column."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.adaptive import scoring
from jaxridge.bases.adaptive.pilot import pilot_fit
from jaxridge.bases.adaptive.places import places_of
from jaxridge.bases.adaptive.scoring import Design, Estimate, Model, from_point, scoring_step
from jaxridge.bases.adaptive.selection import select
from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.bases.adaptive.units import Columns, columns_of, effective_counts, response_of
from jaxridge.bases.base import Base, BaseResult, MFit, Options, status_of
from jaxridge.bases.penalty import Penalising, conclude_penalised, mean_k
from jaxridge.bases.refit import Refit
from jaxridge.bases.response import is_present, screened, units_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.catalogue import NORMAL
from jaxridge.distributions.checks import checked
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.batching import lanes_last
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.solvers.anderson import Course, advance, course_from
from jaxridge.solvers.implicit import implicit_point

TOLERANCE = 1e-8
FULL_WEIGHT = 0.72  # the t weight from which a row is reported as 1, so that 0.5 is at 2.6 scales


class _Problem(NamedTuple):
    """The model, its start, and the way back to y's own units."""

    model: Model
    start: Estimate
    y_z: Array
    intercept: Any  # η is this, plus the predictor times `unit`
    unit: Array
    troubles: list[tuple[Status, Array]]


class _Kept(NamedTuple):
    """The rows of the final fit."""

    shares: Array  # 0 for a rejected row
    precision: Array


@pytree
@dataclasses.dataclass(frozen=True)
class Adaptive(Penalising):
    """Ridge with a penalty for each column, on the rows that do not stand apart from the others.

    It scales the data itself, takes any number of columns, dependent or not, and is finite under
    separation.
    """

    tuning: Tuning = dataclasses.field(default=Tuning(), metadata=STATIC)
    distribution: Distribution = dataclasses.field(default=NORMAL, kw_only=True, repr=False)
    sees_columns, is_light, allows_any_variance = True, False, True

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        """As the distribution is."""
        return self.distribution.is_linear

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Choose the rows from a pilot fit, and iterate the penalised fit to them."""
        tuning, is_linear, first = self.tuning, self.distribution.is_linear, options.unpenalized
        columns = columns_of(rows, first, not is_linear, tuning)
        model, start, y_z, intercept, unit, troubles = self._problem(rows, columns, first)
        places = places_of(rows, columns, y_z, model, tuning)
        fixed = lax.stop_gradient((rows, columns, model, places))
        pilot = pilot_fit(*fixed, lax.stop_gradient(start), tuning)
        flags, start = select(*fixed, pilot, tuning)
        # With few rows, one that the pilot rejected is too likely to mislead to count in full.
        doubt = is_linear * model.distrust * (pilot.good < 0.5) * (1 - tuning.readmitted_weight)
        kept = _Kept(flags * (1 - doubt), places.precision)
        estimate, steps, converged = _solve(columns.design, model, kept, start, tuning)

        predictor = dot(columns.design, estimate.coef)
        t_weights = _t_weights(model, kept, estimate, predictor, tuning)
        information, residuals = model.working(predictor, estimate.dispersion)
        trust = kept.shares * kept.precision * t_weights * information
        coef, is_exact = columns.restore(unit * estimate.coef, intercept), _is_exact(estimate)
        checks = (
            *troubles,
            (Status.NON_FINITE, ~jnp.isfinite(jnp.sum(coef))),
            (Status.EXACT_FIT, is_exact),
            (Status.NO_MEAN, self.distribution.is_constrained & ~converged),
            (Status.STEP_LIMIT, ~converged),
        )
        given = jnp.sum(rows.plus_offset(rows.y), keepdims=True)
        status = status_of(rows, rows.n - (not is_linear), False, given, *checks)
        weights = kept.shares * jnp.minimum(1, t_weights / FULL_WEIGHT)
        scale, absent = self._scale(model, estimate, unit), jnp.nan * unit
        fit = MFit(coef, scale, steps, status, absent, weights, absent, absent)

        # The penalties were for effective counts, and in the default's units.
        penalties = scoring.penalties_of(model, estimate) * rows.n / jnp.sum(model.counts)
        k = mean_k(rows.sum(trust), penalties, model.pooling > 0)
        penalties, residuals = penalties * columns.unit**2, root_or_zero(trust) * residuals
        residuals, variance = jnp.where(trust > 0, residuals, 0), None
        if is_linear:
            residuals *= unit
        else:  # The weights become precisions, so no variance is left to estimate.
            per_unit = 1 / (estimate.variance * unit**2)
            trust, penalties, k = trust * per_unit, penalties * per_unit, k * per_unit
            residuals, variance = residuals * lax.rsqrt(estimate.variance), jnp.ones_like(k)
        spread = columns.unit[first:]
        return conclude_penalised(
            rows, spread, fit, k, penalties, residuals, trust, is_exact, variance
        )

    def under(self, distribution: Distribution) -> Base:
        """The same fit."""
        return dataclasses.replace(self, distribution=distribution)

    def pinned(self, rows: Rows) -> Base:
        """With a user's density and link traced."""
        return self.under(checked(self.distribution, rows.y.dtype))

    def unshrunk(self) -> Base:
        """The fit without a penalty to the same rows."""
        return Refit(self, distribution=self.distribution)

    def _problem(self, rows: Rows, columns: Columns, first: int) -> _Problem:
        distribution, tuning, one = self.distribution, self.tuning, jnp.ones_like(columns.unit[0])
        is_penalised = columns.varies & (np.arange(len(columns.varies)) >= first)
        p, zeros = jnp.sum(is_penalised, dtype=one.dtype), jnp.zeros_like(columns.unit)
        counts = rows.times(jnp.ones_like(rows.y))
        model = Model(
            distribution=distribution,
            y=rows.y,
            counts=counts,
            copies=jnp.where(counts < 1, counts * (1 + counts * (1 - counts)), 1),  # smooth at 1
            offset=rows.plus_offset(jnp.zeros_like(columns.level)),
            unit=one,
            precisions=jnp.ones_like(columns.level) / rows.per_precision(1.0),
            dispersion_unit=one,
            pooling=is_penalised * tuning.generalised_pooling * one,
            scepticism=0 * one,
            least_variance=one * distribution.support.is_discrete + jnp.finfo(one.dtype).eps ** 1.3,
            are_labels=jnp.array(False),
            distrust=_distrust(rows.n * one, tuning),
        )
        if not distribution.is_linear:
            return _generalised(rows, columns, model, p)
        y, centre, unit, y_z, tied = response_of(rows, columns, tuning)
        counts, copies = effective_counts(rows, columns.z, y_z)
        n, pooling = (
            jnp.sum(counts),
            jnp.where(columns.is_discrete, tuning.level_pooling, tuning.pooling),
        )
        model = model._replace(
            y=y,
            counts=counts,
            copies=copies,
            pooling=is_penalised * pooling.astype(one.dtype),
            scepticism=tuning.scepticism / (1 + (1.5 * p / n) ** 2),
            least_variance=model.least_variance + (tied * (1 + 2 * tied**2)) ** 2,
            distrust=_distrust(n, tuning),
        )
        start = Estimate(zeros, zeros + 1 / (1 + p * p / n), tuning.least_noise * one, one)
        return _Problem(model, start, y_z, centre, unit, [])

    def _scale(self, model: Model, estimate: Estimate, unit: Array) -> Array:
        if self.distribution.is_linear:  # with the normal errors' σ in place of the t's scale
            return unit * jnp.sqrt(
                estimate.variance * (1 + 1.85 * model.distrust / self.tuning.tails)
            )
        factor = estimate.variance if self.distribution.dispersion_is_factor else 1
        return jnp.sqrt(estimate.dispersion * factor)


def _generalised(rows: Rows, columns: Columns, model: Model, p: Array) -> _Problem:
    """Start from ridge on the link's scale, or from equal means if a line may leave the range."""
    distribution, design = model.distribution, lax.stop_gradient(columns.design)
    units = units_of(rows, distribution)
    rows, troubles = screened(rows, distribution, units)
    offset, is_factor = rows.plus_offset(0 * model.y), distribution.dispersion_is_factor
    target = units.typical if distribution.is_constrained else units.start(rows.y, distribution)
    target = lax.stop_gradient((target - offset) / units.predictor)
    weights = lax.stop_gradient(model.counts * (columns.excess == 0))
    penalty = 0 if distribution.is_constrained else 1 + 0.01 * jnp.sum(weights)
    penalties = jnp.where(model.pooling > 0, penalty, 0) + 1e-6
    coef = scoring.one_design(design).ridge(weights, penalties, target).coef
    is_label = ((rows.y == 0) | (rows.y == 1)) & (model.precisions == 1) | ~is_present(rows)
    are_labels = distribution.support.is_share & jnp.all(is_label)
    model = model._replace(
        y=rows.y,
        offset=offset,
        unit=units.predictor,
        dispersion_unit=units.dispersion,
        are_labels=are_labels,
    )
    one = jnp.ones_like(p)
    dispersion = units.dispersion * (1 if is_factor else 0.3) if distribution.dispersed else one
    hopeless = jnp.any(jnp.stack([flag for _, flag in troubles]))
    start = Estimate(
        jnp.where(hopeless, jnp.nan, coef),
        jnp.full_like(coef, 1 / (p + 1)),
        one,
        jnp.where(are_labels, 1, dispersion),
    )
    return _Problem(model, start, 0 * offset, 0, units.predictor, troubles)


def _distrust(n: Array, tuning: Tuning) -> Array:
    return jnp.clip((tuning.many_rows - n) / (tuning.many_rows - tuning.few_rows), 0, 1)


def _t_weights(model: Model, kept: _Kept, at: Estimate, predictor: Array, tuning: Tuning) -> Array:
    """Those of Student's t, whose tails shorten to the normal ones as distrust falls to 0."""
    if not model.distribution.is_linear:
        return jnp.ones_like(predictor)
    squares = kept.precision * (model.y - predictor) ** 2 / (at.variance + model.least_variance)
    return (tuning.tails + model.distrust) / (tuning.tails + model.distrust * squares)


def _is_exact(estimate: Estimate) -> Array:
    return estimate.variance < jnp.finfo(estimate.variance.dtype).eps ** 1.3


def _update(design: Design, model: Model, kept: _Kept, point: Array, tuning: Tuning) -> Any:
    at = from_point(point)
    weights = (
        kept.shares * kept.precision * _t_weights(model, kept, at, design.times(at.coef), tuning)
    )
    return scoring_step(design, model, at, weights, kept.shares, tuning)


def _solve(
    design: Array, model: Model, kept: _Kept, start: Estimate, tuning: Tuning
) -> tuple[Estimate, Array, Array]:
    """The fixed point with its derivative, the steps that it took, and whether it is one."""

    def update(point: Array, data: Any) -> Array:
        new = _update(scoring.one_design(data[0]), data[1], data[2], point, tuning).estimate
        if not model.distribution.dispersed or model.distribution.dispersion_is_factor:
            new = new._replace(dispersion=lax.stop_gradient(new.dispersion))  # which never moves
        return new.as_point()

    data, (n, p) = (design, model, kept), design.shape
    prepare = functools.partial(_prepare, tuning)
    course, steps, converged = iterate(prepare, course_from(start.as_point()), data, 4 * n + p * p)
    return from_point(implicit_point(update, course.point, data)), steps, converged


def _prepare(tuning: Tuning, members: Any, count: int) -> Step:
    design, (model, kept) = scoring.several_designs(members[0], count), lanes_last(members[1:])
    pooled = jnp.broadcast_to(model.pooling > 0, (len(model.pooling), count)).astype(model.y.dtype)
    per_column = pooled / (row_sum(jnp.positive, pooled) + 1)
    metric = jnp.concatenate(
        [jnp.ones_like(pooled), per_column, jnp.ones_like(pooled[:1]).repeat(2, 0)]
    )

    def step(last: Course) -> tuple[Course, Array]:
        at, eps = from_point(last.point), jnp.finfo(metric.dtype).eps
        stepped = _update(design, model, kept, last.point, tuning)
        course, move = advance(last, stepped.estimate.as_point(), metric)
        # Rounding sets a floor: it grows with the condition number, and as the errors vanish.
        penalties = scoring.penalties_of(model, at)
        condition = row_sum(jnp.positive, pooled * (1 - stepped.freedom) / penalties)
        size = jnp.sqrt(1 + row_sum(jnp.square, at.coef))
        noise = (
            100
            * eps
            * size
            * (
                condition * row_sum(jnp.positive, model.counts + 0 * model.y)
                + lax.rsqrt(at.variance)
            )
        )
        is_over = ~(move > jnp.clip(noise, TOLERANCE, 0.1)) | _is_exact(at)
        return course._replace(point=jnp.where(is_over, last.point, course.point)), is_over

    return step
