"""What a response shows before any fit: its size, and whether it can be fitted at all."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution

MOST_DISPERSION = 1e8  # in the response's units


class Units(NamedTuple):
    """Sizes that make tolerances and limits independent of y's units, under any link."""

    mean: Array  # of y
    centre: Array  # the mean of y through the support's link
    typical: Array  # the η whose mean lies at that centre
    per_stretch: Array  # there, the change in η for each unit on the support's scale
    predictor: Array  # a change in η that moves the mean by about its own size
    dispersion: Array  # at which y's noise is about that large too

    def log_limits(self, distribution: Distribution) -> tuple[Array, Array]:
        """Of the dispersion."""
        least = jnp.finfo(self.mean.dtype).eps ** distribution.least_dispersion
        return jnp.log(least * self.dispersion), jnp.log(MOST_DISPERSION * self.dispersion)

    def start(self, y: Array, distribution: Distribution) -> Array:
        """A finite η whose mean is near y."""
        stretched = distribution.support.stretched(y, self.mean)
        return self.typical + self.per_stretch * (stretched - self.centre)


def units_of(rows: Rows, distribution: Distribution) -> Units:
    """Those of one data set."""
    support, link, mean = distribution.support, distribution.link, rows.mean(rows.y)
    stretched = jnp.where(is_present(rows), support.stretched(rows.y, mean), 0)
    typical = centre = rows.mean(stretched)
    per_stretch = size = jnp.ones_like(centre)
    if link.name != support.link.name:
        middle = support.link.mean(centre)
        if link.limits[0] == 0:  # a real y may average less
            middle = jnp.where(middle > 0, middle, rows.mean(jnp.abs(rows.y)))
        typical = link.predictor(middle)
        per_stretch = support.link.slope(centre) / link.slope(typical)
    if np.isinf(support.link.limits[0]):
        size = rows.mean(jnp.abs(stretched - centre))
        size = jnp.where(size > 0, size, 1)
    unit = size * jnp.abs(per_stretch)
    dispersion = unit**2 * distribution.curvature(typical, 1.0) if distribution.dispersed else size
    # Without a closed form, the dispersion may be a scale or a shape as well as a variance.
    dispersion = jnp.where(jnp.isfinite(dispersion) & (dispersion > 0), dispersion, 1)
    return Units(mean, centre, typical, per_stretch, unit, dispersion)


def is_present(rows: Rows) -> Array:
    """Whether each row has any weight."""
    return rows.times(jnp.ones_like(rows.y)) > 0


def screened(
    rows: Rows, distribution: Distribution, units: Units
) -> tuple[Rows, list[tuple[Status, Array]]]:
    """The rows with harmless values in the absent ones, and the troubles that y alone shows."""
    present, support, never = is_present(rows), distribution.support, jnp.array(False)
    at_one_end = (~jnp.any(present & (rows.y != end)) for end in support.ends)
    troubles = [
        (Status.OUT_OF_RANGE, jnp.any(present & ~support.contains(rows.y))),
        (Status.ALL_ZERO, functools.reduce(jnp.logical_or, at_one_end, never)),
    ]
    mean = distribution.mean(units.typical)
    if distribution.is_own:
        densities = distribution.log_density(
            rows.y, mean, jnp.ones_like(mean) / 2**distribution.dispersed
        )
        is_flat = distribution.curvature(units.typical, jnp.ones_like(mean)) == 0
        troubles.append((Status.NO_DENSITY, is_flat | jnp.any(present & ~jnp.isfinite(densities))))
    if rows.counts is None:
        return rows, troubles
    if rows.counts.dtype != bool:  # a row still has its values if its weight's derivative is taken
        present |= jnp.any(rows.X != 0, axis=1) & support.contains(rows.y)
    filler = jnp.round(mean) if support.is_discrete else mean
    rows = rows._replace(y=jnp.where(present, rows.y, filler))
    if distribution.is_constrained or np.isinf(support.link.limits[0]):
        offset = jnp.where(present, rows.plus_offset(jnp.zeros_like(rows.y)), units.typical)
        rows = rows._replace(offset=offset)
    return rows, troubles
