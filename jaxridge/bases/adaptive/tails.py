"""How far out the bulk's own shape lets a value lie."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.engine.median import quantile_size

NORMAL_UPPER_QUARTILE = 1.1503  # of |Z|
LONGEST_TAIL = 2.0  # Tukey's g of a lognormal law whose values span a factor of a million


def sizes_among(rows: Rows, values: Array, among: Array, shares: tuple[float, ...]) -> Array:
    """For each share, that quantile of each column's |values| in the rows `among`; or else 1."""
    counts = among if rows.counts is None else rows.times(among).astype(rows.counts.dtype)
    values, counts = (jnp.tile(x, len(shares)) for x in (values, counts))
    each = np.repeat(shares, among.shape[1]).astype(values.dtype)
    sizes = quantile_size(values, counts, each)
    return jnp.where(jnp.any(counts > 0, axis=0), sizes, 1).reshape(len(shares), -1)


def tail_limits(
    rows: Rows, values: Array, bulk: Array, score: Any, factor: Any, half_rows: float
) -> Array:
    """For each of the values (n, columns) about 0, the size with this normal score on its side.

    Each side of each column has Tukey's tail s·(e^(gz) − 1)/g, where g = 0 is normal and g = 1
    lognormal. g comes from the median and the upper quartile of the bulk's sizes there, and is
    believed as far as their number allows, times the `factor`.
    """
    sides = jnp.concatenate([bulk & (values < 0), bulk & (values > 0)], axis=1)
    median, quartile = sizes_among(rows, jnp.tile(values, 2), sides, (0.5, 0.75))
    number = rows.sum(sides.astype(values.dtype))
    belief = number / (number + half_rows)
    # To first order in g, the logarithm of a quantile is its normal one's, plus gz/2.
    excess = jnp.log(quartile / median * NORMAL_MAD / NORMAL_UPPER_QUARTILE)
    g = factor * belief * excess * 2 / (NORMAL_UPPER_QUARTILE - NORMAL_MAD)
    g = jnp.clip(g, 1e-3, LONGEST_TAIL)
    own = quartile * g / jnp.expm1(g * NORMAL_UPPER_QUARTILE)
    scale = belief * own + (1 - belief) * jnp.tile(root_mean_square(rows, values, bulk), 2)
    below, above = jnp.split(scale * jnp.expm1(g * score) / g, 2)
    return jnp.where(values < 0, below, above)


def root_mean_square(rows: Rows, values: Array, among: Array) -> Array:
    """Of each column's values other than 0 in the rows `among`."""
    number = rows.sum((among & (values != 0)).astype(values.dtype))
    return jnp.sqrt(rows.sum(jnp.where(among, values, 0) ** 2) / jnp.where(number > 0, number, 1))


def moment_limits(
    rows: Rows, z: Array, bulk: Array, score: float, power: float, half_rows: float
) -> Array:
    """As `tail_limits`, from the mean and the mean square of the bulk's sizes on each side.

    Quartiles would misjudge a column with few distinct values. The limit is the normal one, times
    a power of how far the second moment exceeds what the first implies for a normal law.
    """
    limits = []
    for side in (z < 0, z > 0):
        sizes = jnp.where(bulk & side, jnp.abs(z), 0)
        number = rows.sum((sizes > 0).astype(z.dtype))
        # One imagined value of a normal law serves a side that has none.
        first, second = rows.sum(sizes) + (2 / np.pi) ** 0.5, rows.sum(sizes**2) + 1
        excess = jnp.maximum(second * (number + 1) / first**2 * 2 / np.pi - 1, 0)
        shape = (1 + excess * number / (number + half_rows)) ** power
        limits.append(score * jnp.sqrt(second / (number + 1)) * shape)
    return jnp.where(z < 0, limits[0], limits[1])
