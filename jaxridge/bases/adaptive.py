"""The default: the penalty and the outliers, fitted together. docs/adaptive.md has the model."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options, status_of
from jaxridge.bases.clusters import cluster_sizes
from jaxridge.bases.glm.adaptive import AdaptiveGlm
from jaxridge.bases.losses import Bisquare
from jaxridge.bases.penalty import Penalising, conclude_penalised, mean_k, pooled_variances
from jaxridge.bases.refit import Refit
from jaxridge.bases.robust_units import Units, information, robust_units
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.batching import lanes_last
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.ridge import RidgeSolver, ridge_fit, ridge_solver
from jaxridge.engine.sharding import varying_with
from jaxridge.solvers.anderson import Course, advance, course_from
from jaxridge.solvers.implicit import implicit_point

FEWEST_TAILS, MANY_ROWS = 4, 400  # the t's degrees of freedom, which double as n grows past this
OUTLIER_ODDS = 0.03 / 0.97
HOPELESS = 0.002  # a row that is less likely to be good gets no weight at all
OUTLIER_WIDTH = 5  # of their Cauchy law, in spreads of y
FAR_SCORE = 4  # the robust z-score at which a row's odds have doubled
FAR_DISTANCE = 2.4  # in median distances from the core, at which its error variance has doubled
POOLING, LEVEL_POOLING = 3.3, 1.0  # how strongly a column's prior variance follows the common one
SCEPTICISM = 7  # toward slopes that are large only because they cancel each other
BOLD_START = 6  # added to the logarithms of the second start's prior variances
FREE_VARIANCE = 1e3  # the prior variance of an unpenalised coefficient
LEAST_NOISE = 0.1  # of the variance of a held-out prediction, which keeps p ≥ n from interpolating
FULL_WEIGHT = 0.72  # the t weight from which a row is reported as 1, so that 0.5 is at 2.6 scales

TRUSTING_STEPS, TRIAL_STEPS = 4, 9  # of each start: with its own idea of the outliers; in all
TRIAL_LOSS = Bisquare(7.0)
TOLERANCE = 1e-8


class _Model(NamedTuple):
    """What the equations hold fixed."""

    y: Array
    counts: Array
    copies: Array
    precision: Array  # falls with a row's distance from the core, and in a tight cluster
    odds: Array  # of being an outlier, before the residual is seen
    tails: Array
    tie_variance: Array  # residuals of this size are never held against a row
    pooling: Array  # for each column; 0 for one that is not penalised
    scepticism: Array
    free_variance: Array
    least_penalty: Array


class _Verdict(NamedTuple):
    """What one ridge fit leads to."""

    point: Array  # the next weights, log prior variances and log error variance, in one vector
    coef: Array
    errors: Array  # each row's, were it and its copies left out
    agreement: Array  # each row's weight as it is reported
    penalties: Array
    noise: Array  # the rounding error of `point`


@pytree
@dataclasses.dataclass(frozen=True)
class Adaptive(Penalising):
    """Ridge with a penalty for each column, heavy-tailed errors and a class of outliers.

    It scales the data itself, and takes any number of columns, dependent or not.
    """

    sees_columns, is_light = True, False

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Try two starts, and iterate the better one to its fixed point."""
        units, n = robust_units(rows, options.unpenalized), len(rows.y)
        model, starts = _model_and_starts(rows, units, options.unpenalized)
        point, steps, converged = _search(*lax.stop_gradient((rows, units.design, model, starts)))
        point = implicit_point(lambda x, data: _alone(x, data).point, point, (units.design, model))
        verdict = _alone(point, (units.design, model))

        coef, scale = units.restore(verdict.coef), jnp.exp(point[-1] / 2)
        is_exact, numbers = _is_exact(point), jnp.append(coef, rows.sum(rows.y))
        status = status_of(rows, rows.n, False, numbers, (Status.EXACT_FIT, is_exact))
        as_normal = jnp.sqrt(1 + 1.85 / model.tails)  # normal errors' σ over the t's scale
        scale, absent = units.y_unit * scale * as_normal, jnp.nan * scale
        fit = MFit(coef, scale, steps, status, absent, verdict.agreement, absent, absent)

        is_penalised = model.pooling > 0
        trust = jnp.maximum(point[:n], 0) * model.precision
        trust = jnp.where(trust > jnp.finfo(trust.dtype).eps ** 2, trust, 0)
        penalties = verdict.penalties * rows.n / jnp.sum(model.counts)  # against the true counts
        k = mean_k(rows.sum(trust), penalties, is_penalised)
        penalties *= units.column_unit**2
        residuals = root_or_zero(trust) * jnp.where(trust > 0, rows.y - dot(rows.X, coef), 0)
        spread = units.column_unit[options.unpenalized :]
        # A rare wide fit circles its fixed point, among sound fits, and so has no derivative.
        kinked = is_exact | ~converged
        return conclude_penalised(rows, spread, fit, k, penalties, residuals, trust, kinked)

    def under(self, distribution: Distribution) -> Base:
        """The same idea, with a likelihood and outliers that suit the distribution."""
        return AdaptiveGlm(distribution)

    def unshrunk(self) -> Base:
        """Least squares on the rows that this fit believes."""
        return Refit(self)


def _update(ridge: RidgeSolver, model: _Model, point: Array, trusted: Any = None) -> _Verdict:
    """One ridge fit, and the weights and variances that it implies. Arrays may have lanes.

    `trusted` is None, or a flag and the shares of trust that stand in for the outlier class if set.
    """
    n, counts, eps = len(model.y), model.counts, jnp.finfo(point.dtype).eps
    weights, variance = jnp.maximum(point[:n], 0) * model.precision, jnp.exp(point[-1])
    prior = jnp.where(model.pooling > 0, jnp.exp(point[n:-1]), model.free_variance)
    penalties = variance / prior + model.least_penalty
    coef, fitted, freedom, reach = ridge(counts * weights, penalties, model.y)

    # A row is judged by the fit to the others, so that a leverage point cannot vouch for itself.
    residuals = model.y - fitted
    inflation = 1 / jnp.maximum(1 - model.copies * weights * reach, 1000 * eps)
    errors, doubt = residuals * inflation, variance * reach * inflation
    expected = variance + doubt + model.tie_variance
    t = 1 / (expected + errors**2 / 4)
    as_good = 0.375 * (expected * t) ** 2 * jnp.sqrt(t)
    as_outlier = model.odds * (OUTLIER_WIDTH / jnp.pi) / (OUTLIER_WIDTH**2 + errors**2)
    good = jnp.maximum(as_good / (as_good + as_outlier) - HOPELESS, 0) * (1 / (1 - HOPELESS))

    # At full weight, a row would pull the fit so hard. It gets the share `good` of that effect.
    pull = model.copies * model.precision * reach * inflation
    restraint, tails = 1 + (1 - good) * pull, model.tails
    if trusted is not None:
        good = jnp.where(trusted[0], trusted[1], good)
        restraint, tails = (jnp.where(trusted[0], 1, x) for x in (restraint, tails))

    # Student's t is a normal law whose precision has this posterior mean.
    left = 1 / (1 + pull * jnp.clip(point[:n] * restraint, 0, 1.25))
    misfit = model.precision * ((errors * left) ** 2 + doubt * left)
    t_weights = (tails + 1) / (tails + misfit * (1 / (variance + model.tie_variance)))

    # The variance makes the held-out errors as large as the model expects them.
    per_spread = 1 / (variance / model.precision + doubt)
    squares = errors**2 * per_spread
    say = counts * good / (tails + squares)
    ratio = row_sum(jnp.multiply, say, squares) / row_sum(jnp.positive, say)
    harmonic = row_sum(jnp.positive, say) / row_sum(jnp.multiply, say, per_spread)
    variance_now = variance * ratio + LEAST_NOISE * (harmonic - variance)

    least = 1e-4 * variance / row_sum(jnp.positive, say)
    prior_now = pooled_variances(coef, freedom, model.pooling, least, model.scepticism)

    doubts = jnp.where(model.pooling > 0, (1 - freedom) / penalties, 0)
    condition = row_sum(jnp.positive, doubts) * model.least_penalty
    return _Verdict(
        point=jnp.concatenate(
            [good * t_weights / restraint, jnp.log(prior_now), jnp.log(variance_now)[None]]
        ),
        coef=coef,
        errors=errors,
        agreement=good
        * jnp.minimum(1, t_weights * jnp.minimum(1, 3 * model.precision) / FULL_WEIGHT),
        penalties=penalties,
        noise=jnp.minimum(0.1, condition + 100 * eps * lax.rsqrt(variance)),
    )


def _alone(point: Array, data: tuple[Array, _Model]) -> _Verdict:
    return _update(functools.partial(ridge_fit, data[0]), data[1], point)


def _is_exact(point: Array) -> Array:
    return point[-1] < 1.3 * np.log(jnp.finfo(point.dtype).eps)


def _model_and_starts(rows: Rows, units: Units, first: int) -> tuple[_Model, Array]:
    """One start trusts only the core of the data. The other trusts every row that is not remote."""
    z, y_z, dtype = units.z, units.y_z, rows.y.dtype
    (counts, copies), p = information(rows, units), jnp.sum(units.varies, dtype=dtype)
    score = jnp.max(jnp.abs(z), axis=1)
    central = 1 / (1 + (score / 3) ** 8)

    # The core is the half of the rows nearest the medians. Categories have no say in who is near.
    continuous = jnp.where(units.is_discrete, 0, z)
    y_tame = jnp.clip(y_z, -100, 100)
    squares = jnp.sum(continuous**2, axis=1) + y_tame**2 * jnp.maximum(1, p / 4)
    nearness = squares / (1.2 * rows.median_size(squares) + units.tied_share)
    core = central / (1 + jnp.minimum(nearness, 100) ** 6)
    places = jnp.column_stack([jnp.ones_like(score), continuous])
    blur = jnp.full_like(places[0], 0.01 * dot(counts, core))
    reach = ridge_fit(places, counts * core, blur, y_z).fitted_variance
    distance = reach / jnp.maximum(1 - copies * core * reach, 0.01)
    distance /= rows.median_size(distance)
    crowd = cluster_sizes(z, y_tame, units.is_discrete, counts, distance)

    is_penalised = units.varies & (np.arange(z.shape[1]) >= first)
    share, n = units.tied_share, jnp.sum(counts)
    model = _Model(
        y=units.y,
        counts=counts,
        copies=copies,
        precision=1 / ((1 + distance / FAR_DISTANCE**2) * crowd**3),
        odds=OUTLIER_ODDS * (1 + (score / FAR_SCORE) ** 8),
        tails=FEWEST_TAILS * (2 - 1 / (1 + (n / MANY_ROWS) ** 2)),
        tie_variance=(share * (1 + 2 * share**2)) ** 2,
        pooling=is_penalised * jnp.where(units.is_discrete, LEVEL_POOLING, POOLING).astype(dtype),
        scepticism=SCEPTICISM / (1 + (1.5 * jnp.sum(is_penalised, dtype=dtype) / n) ** 2),
        free_variance=FREE_VARIANCE * (1 + (units.y - units.level * y_z).max() ** 2),
        least_penalty=100 * jnp.finfo(dtype).eps * n,
    )
    return model, jnp.stack([core / (1 + (y_tame / 3) ** 8), central / (1 + (y_z / 30) ** 2)])


def _search(rows: Rows, design: Array, model: _Model, starts: Array) -> tuple[Array, Array, Array]:
    """The fixed point, the steps that it took, and whether it is one."""
    n, p = design.shape
    columns = jnp.sum(model.pooling > 0, dtype=design.dtype)
    # The second start has wide priors, to find slopes that cancel, unless it would fit any outlier.
    width = columns / jnp.sum(model.counts)
    boldness = np.array([[0], [BOLD_START]], design.dtype) / (1 + (width / 4) ** 4)
    priors = jnp.broadcast_to(boldness - jnp.log1p(columns * width), (2, p))
    points = jnp.column_stack([starts, priors, np.full(2, np.log(0.1), design.dtype)])

    def turn(trials: tuple[Array, Array], number: Array) -> tuple[Any, Any]:
        """Turns 0 and 1 are the trials, and 2 continues the better one. One loop serves all."""
        points, errors = trials
        sizes = rows.median_size(errors.T) / NORMAL_MAD + jnp.sqrt(model.tie_variance)
        losses = rows.sum(model.precision[:, None] * TRIAL_LOSS.chi(errors.T / jnp.min(sizes)))
        is_trial = number < 2
        second = jnp.where(is_trial, number == 1, ~(losses[0] < losses[1]))
        point = jnp.where(second, points[1], points[0])
        state = course_from(point), errors[0]
        data = design, model, point[:n], is_trial
        (course, found), steps, converged = iterate(_prepare, state, data, 4 * n + p * p)
        chosen = jnp.stack([~second, second])[:, None]
        trials = jnp.where(chosen, course.point, points), jnp.where(chosen, found, errors)
        return trials, (course.point, steps, converged)

    turns = lax.scan(turn, varying_with((points, starts)), jnp.arange(3))[1]
    return jax.tree.map(lambda x: x[-1], turns)


def _prepare(members: Any, lanes: int) -> Step:
    ridge, (model, trust, is_trial) = ridge_solver(members[0], lanes), lanes_last(members[1:])
    counts = jnp.broadcast_to(model.counts, (len(trust), lanes))
    pooled = jnp.broadcast_to(model.pooling > 0, (len(model.pooling), lanes)).astype(trust.dtype)
    shares = (x / (row_sum(jnp.positive, x) + 1) for x in (counts, pooled))
    metric = jnp.concatenate([*shares, jnp.ones_like(pooled[:1])])

    def step(state: tuple[Course, Array]) -> tuple[Any, Array]:
        last = state[0]
        verdict = _update(
            ridge, model, last.point, (is_trial & (last.steps < TRUSTING_STEPS), trust)
        )
        course, move = advance(last, verdict.point, metric)
        is_over = ~(move > jnp.maximum(TOLERANCE, verdict.noise)) | _is_exact(last.point)
        course = course._replace(point=jnp.where(is_over, last.point, course.point))
        return (course, verdict.errors), is_over | (is_trial & (course.steps >= TRIAL_STEPS))

    return step
