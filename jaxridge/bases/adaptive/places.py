"""What a row's place in X says of it, where rows are too few to show that a far one is real."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.adaptive.clusters import cluster_sizes
from jaxridge.bases.adaptive.scoring import Model
from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.bases.adaptive.units import Columns
from jaxridge.bases.rows import Rows
from jaxridge.engine.linalg import dot
from jaxridge.engine.ridge import ridge_fit

WILD_Y = 30  # spreads, from which even the trusting start discounts a row
BLUR = 0.01  # added to the core's variance in every direction, which may otherwise be none


class Places(NamedTuple):
    """A number for each row."""

    precision: Array  # falls with the distance from the core, and in a tight cluster
    odds: Array  # of being an outlier, before the residual is seen
    is_clustered: Array
    core: Array  # from 0 to 1: how far the row is among the half nearest the medians
    central: Array  # from 0 to 1: how far it is not remote


def places_of(rows: Rows, columns: Columns, y_z: Array, model: Model, tuning: Tuning) -> Places:
    """Categories have no say in who is near. Only a linear model discounts rows by distance."""
    z, distrust = jnp.where(columns.is_discrete, 0, columns.z), model.distrust
    score, is_plausible = jnp.max(jnp.abs(z), axis=1), columns.excess == 0
    central = is_plausible * below(score, tuning.central, distrust)
    odds = tuning.outlier_odds / below(score, tuning.far, distrust)
    odds = jnp.where(is_plausible | (distrust > 0), odds, jnp.inf)
    if not model.distribution.is_linear:
        return Places(jnp.ones_like(odds), odds, odds < 0, central, central)

    p, tame = jnp.sum(columns.varies, dtype=z.dtype), jnp.clip(y_z, -100, 100)
    squares = jnp.sum(z**2, axis=1) + tame**2 * jnp.maximum(1, p / 4)
    core = central * below(
        squares, tuning.core * rows.median_size(squares) + jnp.sqrt(model.least_variance)
    )
    distance = _distances(rows, model, z, core)
    crowd = cluster_sizes(columns.z, tame, columns.is_discrete, model.counts, distance, tuning)
    crowd = 1 + distrust * (crowd - 1)
    precision = 1 / ((1 + distrust * distance / tuning.far_distance**2) * crowd**3)
    # Where a column has a long tail, y may have one as long.
    central /= 1 + (y_z / WILD_Y) ** 2 / jnp.max(columns.inflation)
    core *= below(y_z, tuning.central)
    return Places(precision, odds, crowd > 2, core, central)


def below(x: Array, limit: Any, strength: Any = 1) -> Array:
    """Falls smoothly from 1 to 0 as |x| passes the limit."""
    return 1 / (1 + strength * jnp.minimum(jnp.abs(x / limit), 1e3) ** 8)


def _distances(rows: Rows, model: Model, z: Array, core: Array) -> Array:
    """Each row's squared Mahalanobis distance from the rest of the core, over the median one."""
    places = jnp.column_stack([jnp.ones_like(core), z])
    blur = jnp.full_like(places[0], BLUR * dot(model.counts, core))
    leverage = ridge_fit(places, model.counts * core, blur, core).fitted_variance
    distance = leverage / jnp.maximum(1 - model.copies * core * leverage, BLUR)
    return distance / rows.median_size(distance)
