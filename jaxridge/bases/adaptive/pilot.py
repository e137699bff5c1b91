"""A robust first fit: Student's t for the good rows, and a class of outliers.

It only has to tell the rows apart, so it takes a few steps, and has no derivative.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.adaptive.places import Places, below
from jaxridge.bases.adaptive.scoring import Estimate, Model, scoring_step, several_designs
from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.bases.adaptive.units import Columns
from jaxridge.bases.losses import Bisquare
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.engine.batching import lanes_last
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import dot


class Pilot(NamedTuple):
    """The fit, and what it says of each row."""

    estimate: Estimate
    variance: Array  # of a good row's residual
    weights: Array
    good: Array  # the chance that the row is no outlier
    errors: Array  # held-out residuals
    uncertainty: Array
    steps: Array


def pilot_fit(
    rows: Rows, columns: Columns, model: Model, places: Places, start: Estimate, tuning: Tuning
) -> Pilot:
    """From a start that trusts all but remote rows; in a linear model, also from the core alone."""
    n, p = columns.design.shape

    def run(trusted: Array, priors: Array, y_variance: Any = 1.0) -> Pilot:
        first, zeros, zero = start._replace(priors=priors), 0 * trusted, 0 * start.variance
        state = Pilot(first, start.variance * y_variance, trusted, trusted, zeros, zeros, zero)
        data = columns.design, model, places.precision, places.odds, trusted, y_variance + zero
        return iterate(functools.partial(_prepare, tuning), state, data, 4 * n + p * p).state

    if not model.distribution.is_linear:
        errors = model.residuals(dot(columns.design, start.coef), start.dispersion)
        spread = jnp.maximum(rows.median_size(errors) / NORMAL_MAD, jnp.sqrt(model.least_variance))
        trusted = places.central * below(errors / spread, tuning.central, ~model.are_labels)
        return run(trusted, start.priors, spread**2)
    # Wide priors find slopes that cancel, but with p far above n they would fit any outlier.
    width = jnp.sum(columns.varies) / jnp.sum(model.counts)
    wide = start.priors * columns.inflation * tuning.wide_prior ** (1 / (1 + (width / 4) ** 4))
    starts = jnp.stack([places.core, places.central]), jnp.stack([start.priors, wide])
    both = lax.map(lambda x: run(*x), starts)
    size = jnp.min(rows.median_size(both.errors.T)) / NORMAL_MAD + jnp.sqrt(model.least_variance)
    losses = Bisquare(tuning.trial_cutoff).chi(both.errors / size)
    first, second = dot(losses, model.counts * places.precision)
    # Among many rows, wrong ones lie anywhere in X, but those of a real tail lie far out.
    distances, misfits = jnp.sum(columns.z**2, axis=1), model.counts * losses[0]
    is_scattered = dot(misfits, distances) < tuning.scattered * jnp.sum(misfits) * rows.mean(
        distances
    )
    is_better = first < second * jnp.where(model.distrust > 0, 1, is_scattered * tuning.clear_gain)
    return jax.tree.map(lambda x: jnp.where(is_better, *x), both)


def _prepare(tuning: Tuning, members: Any, count: int) -> Step:
    design = several_designs(members[0], count)
    model, precision, odds, trusted, y_variance = lanes_last(members[1:])
    is_linear, tails = model.distribution.is_linear, tuning.tails

    def step(last: Pilot) -> tuple[Pilot, Array]:
        weights = last.weights * precision
        estimate, held_out, uncertainty, _ = scoring_step(
            design, model, last.estimate, weights, last.good, tuning
        )
        errors, variance = model.residuals(held_out, estimate.dispersion), last.variance
        doubt, floored = variance * uncertainty, variance + model.least_variance
        good = _chance_of_good(errors, floored + doubt, odds, y_variance, tuning)

        # At full weight, a row would pull the fit so hard. It gets the share `good` of that effect.
        pull, is_trusting = precision * uncertainty, last.steps < tuning.trusting_steps
        restraint = jnp.where(is_trusting, 1, 1 + (1 - good) * pull)
        good = jnp.where(is_trusting | model.are_labels, trusted, good)

        # Student's t is a normal law whose precision has this posterior mean.
        left = 1 / (1 + pull * last.weights * restraint)
        misfit = precision * ((errors * left) ** 2 + doubt * left)
        weights = good * (tails + 1) / (tails + misfit / floored) / restraint
        weights = jnp.where(model.are_labels, trusted, weights)

        # The variance makes the held-out errors as large as Student's t expects them.
        per_variance = 1 / (variance / precision + doubt)
        squares = errors**2 * per_variance
        shares = model.counts * good / (tails + squares)
        whole = row_sum(jnp.positive, shares)
        predictive = whole / row_sum(jnp.multiply, shares, per_variance)
        variance = variance * row_sum(jnp.multiply, shares, squares) / whole
        variance += (
            tuning.least_noise * (predictive - last.variance) + jnp.finfo(whole.dtype).eps ** 2
        )
        estimate = estimate._replace(variance=variance) if is_linear else estimate
        now = Pilot(estimate, variance, weights, good, errors, uncertainty, last.steps + 1)
        return now, now.steps >= tuning.pilot_steps

    return step


def _chance_of_good(
    errors: Array, variance: Array, odds: Array, y_variance: Any, tuning: Tuning
) -> Array:
    """Student's t on 4 degrees of freedom, against an outlier's Cauchy law."""
    t = 1 / (variance + errors**2 / 4)
    as_good = 0.375 * (variance * t) ** 2 * jnp.sqrt(t)
    width = tuning.outlier_width * jnp.sqrt(y_variance)
    as_outlier = odds * (width / np.pi) / (width**2 + errors**2)
    good = as_good / (as_good + as_outlier)
    return jnp.where(good > 1e-3, good, 0)
