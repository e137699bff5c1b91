"""Which rows are kept. A row is presumed right, unless it stands apart from the others' shape."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxridge.bases.adaptive.pilot import Pilot
from jaxridge.bases.adaptive.places import Places
from jaxridge.bases.adaptive.scoring import Estimate, Model, one_design, scoring_step
from jaxridge.bases.adaptive.tails import root_mean_square, tail_limits
from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.bases.adaptive.units import Columns
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.engine.linalg import dot
from jaxridge.engine.ridge import ridge_fit
from jaxridge.engine.sharding import varying_with


def select(
    rows: Rows, columns: Columns, model: Model, places: Places, pilot: Pilot, tuning: Tuning
) -> tuple[Array, Estimate]:
    """Whether each row is kept, and a fit to nearly those rows. Derivatives do not pass through."""
    is_linear, counts, n = model.distribution.is_linear, model.counts, jnp.sum(model.counts)
    design, is_suspect = one_design(columns.design), (columns.excess > 0) | places.is_clustered
    # In a linear model, few rows can show neither unequal spread nor a long tail.
    distrust = model.distrust if is_linear else jnp.zeros_like(n)
    is_small = is_linear and len(counts) <= tuning.few_rows and not _may_repeat(rows)
    is_good = (pilot.good > 0.5) & (distrust > 0) & ~places.is_clustered
    rate = tuning.false_discovery_rate if is_linear else tuning.generalised_false_discovery_rate
    least = jnp.sqrt(model.least_variance)
    # A suspect row gets no more allowance for extrapolation than a plausible one near it would.
    allowance = places.precision * jnp.minimum(1, tuning.gap / columns.excess) ** 2
    # A dispersion is uncertain, and too small if it is fitted without the largest rows.
    is_fitted = model.distribution.dispersed and not model.distribution.dispersion_is_factor
    widening = jnp.exp(is_fitted * tuning.dispersion_error / jnp.sqrt(n))

    def judge(state: tuple[Array, Estimate, Array], _: None) -> tuple[Any, None]:
        kept, estimate, spread = state
        weights = (kept * places.precision).astype(n.dtype)
        stepped = scoring_step(design, model, estimate, weights, kept, tuning)
        estimate, predicted = stepped.estimate, stepped.held_out
        raw = model.residuals(predicted, widening * estimate.dispersion)
        errors = raw / jnp.sqrt(1 + allowance * stepped.uncertainty)
        centre, rejected = _mean(counts * kept, predicted / columns.level), dot(counts, ~kept)
        if not is_small:
            sizes = predicted / columns.level - centre, jnp.abs(errors)
            spread = _spread(columns, counts, *sizes, spread, kept, is_suspect, tuning)
            errors /= jnp.where(model.are_labels, 1, spread ** (1 - distrust))

        # Benjamini and Hochberg's rule: the more rows stand apart, the less each of them has to.
        chance = rate * (1 + rejected) / n
        score = -ndtri(chance / 2)
        dof = jnp.maximum(n - rejected - jnp.sum(stepped.freedom), 1)
        score = _as_student(score + distrust * tuning.leniency, dof)
        typical = jnp.maximum(root_mean_square(rows, errors, kept), least)
        limits = typical * score
        if not is_small:
            side = errors[:, None], kept[:, None], score, 1 - distrust, tuning.tail_rows
            limits = distrust * limits + (1 - distrust) * tail_limits(rows, *side)[:, 0]
            limits = jnp.maximum(limits, least * score)
        # A rejected label steepens the fit, and so makes itself look worse: hence a tenth.
        limits = jnp.where(model.are_labels, jnp.sqrt(-2 * jnp.log(chance / 10)), limits)
        is_within = jnp.abs(errors) <= limits
        if is_linear and not is_small:
            is_within |= jnp.abs(raw) <= (1 - distrust) * _misfit(model, columns, raw, kept, tuning)

        # A suspect x is taken for right if it predicts y well, or better than no x would.
        without_x = model.residuals(centre * columns.level, widening * estimate.dispersion)
        is_borne_out = jnp.abs(errors) <= jnp.minimum(limits, tuning.suspect_cutoff * typical)
        is_borne_out |= (jnp.abs(raw) <= jnp.abs(without_x)) & ~places.is_clustered
        kept = jnp.where(is_suspect, is_borne_out, is_within) | is_good
        most = 0.5 if is_linear else tuning.most_rejected
        kept |= ~is_suspect & (dot(counts, ~kept) >= most * n)
        return (kept, estimate, spread), None

    errors = pilot.errors / jnp.sqrt(1 + pilot.uncertainty)
    cutoff = tuning.first_cutoff * jnp.maximum(rows.median_size(errors) / NORMAL_MAD, least)
    kept = jnp.where(
        distrust > 0, is_good, ((jnp.abs(errors) <= cutoff) | model.are_labels) & ~is_suspect
    )
    start = varying_with((kept, pilot.estimate, jnp.ones_like(errors)))
    return lax.scan(judge, start, length=tuning.passes)[0][:2]


def _spread(
    columns: Columns,
    counts: Array,
    predicted: Array,
    sizes: Array,
    last: Array,
    kept: Array,
    is_suspect: Array,
    tuning: Tuning,
) -> Array:
    """Each row's expected size of residual, over the mean one: a regression on X and |predicted|.

    Rejected rows take part, clipped. Wrong ones are scattered, but rows that the model misfits lie
    together in X, and so raise the spread there until they are kept.
    """
    weights = counts * ~is_suspect
    sizes = jnp.minimum(sizes / _mean(counts * kept, sizes), tuning.largest_size * last)
    sizes = sizes / _mean(weights, sizes) - 1
    distance = jnp.abs(predicted) / jnp.sqrt(_mean(counts * kept, predicted**2))
    distance = jnp.nan_to_num(jnp.where(is_suspect, 0, distance), posinf=0)
    features = jnp.column_stack([columns.z, distance - _mean(weights, distance)])
    features = jnp.where(is_suspect[:, None], 0, features)
    penalties = jnp.full_like(features[0], tuning.spread_penalty)
    return jnp.fmax(1 + ridge_fit(features, weights, penalties, sizes).fitted, tuning.least_spread)


def _misfit(model: Model, columns: Columns, errors: Array, kept: Array, tuning: Tuning) -> Array:
    """The size up to which a residual is the model's fault: no gap parts it from the kept ones,
    and it is small beside y's own spread.
    """
    weights = model.counts * kept
    deviations = model.y - columns.level * _mean(weights, model.y / columns.level)
    largest = jnp.max(jnp.where(weights > 0, jnp.abs(errors), 0))
    spread = jnp.sqrt(_mean(weights, deviations**2))
    return jnp.minimum(tuning.gap * largest, tuning.ordinary_miss * spread)


def _as_student(score: Array, dof: Array) -> Array:
    """About the t on so many degrees of freedom that has this normal score."""
    return jnp.sqrt(dof * jnp.expm1(score**2 / dof))


def _mean(weights: Array, values: Array) -> Array:
    return dot(weights, jnp.where(weights > 0, values, 0)) / jnp.sum(weights)


def _may_repeat(rows: Rows) -> bool:
    return rows.counts is not None and rows.counts.dtype != bool
