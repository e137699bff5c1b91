"""Data in units that wild values cannot spoil, with what the rows' places alone say of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.median import quantile_size
from jaxridge.engine.sampling import distinct_ranks

NORMAL_UPPER_QUARTILE = 1.1503  # of |Z|
LONGEST_TAIL = 1e4  # times the MAD, up to which a skewed column's upper quartile sets its spread
WINSOR = 4  # spreads
FARTHEST = 1e4  # spreads, in X; a row has lost all its weight long before
DISCRETE = 0.4  # the share of rows at the median, from which a column is taken for a category's
JITTER = 1e-6  # of the mean distance


class Units(NamedTuple):
    """X and y centred by medians, if there is an intercept, and scaled."""

    design: Array
    y: Array
    column_centre: Array
    column_unit: Array
    y_centre: Array
    y_unit: Array
    level: Array  # each row's intercept entry, which is not 1 if rows were scaled by a precision
    z: Array  # (n, p) robust z-scores
    y_z: Array
    varies: Array  # for each column
    is_discrete: Array
    tied_share: Array  # of the rows, beyond the first, that have y's median

    def restore(self, coef: Array) -> Array:
        """Coefficients on `design` as coefficients on X."""
        coef = coef * self.y_unit / self.column_unit
        origin = self.y_centre - dot(self.column_centre, coef)
        return coef + jnp.where(np.arange(len(coef)) == 0, origin, 0)


def robust_units(rows: Rows, first: int) -> Units:
    """The first of the `first` free columns is the intercept, if its entries all have one sign."""
    ones, limits = jnp.ones_like(rows.X[:, 0]), jnp.finfo(rows.y.dtype)
    counted, leading = rows.times(ones) > 0, rows.X[:, 0]
    has_origin = (first > 0) & (
        jnp.all(~counted | (leading > 0)) | jnp.all(~counted | (leading < 0))
    )
    level = jnp.where(has_origin & counted, leading, 1)
    X, y = rows.X / level[:, None], rows.y / level

    middle, y_middle = rows.median(X), rows.median(y)
    is_tied = jnp.abs(X - middle) <= 8 * limits.eps * jnp.abs(middle)
    mad, quartile = _sizes_of_untied(rows, X - middle, is_tied, (0.5, 0.75))
    spread = jnp.clip(quartile * NORMAL_MAD / NORMAL_UPPER_QUARTILE, mad, LONGEST_TAIL * mad)
    z = jnp.clip(jnp.where(is_tied, 0, X - middle) * NORMAL_MAD / spread, -FARTHEST, FARTHEST)
    # Among many columns, nearly every row is far out in one. It is then cheaper to doubt that one.
    p = jnp.sum(jnp.any(~is_tied & counted[:, None], axis=0), dtype=z.dtype)
    limit = WINSOR * (1 + (p**2 / (8 * rows.n)) ** 3)
    tame = jnp.clip(z, -limit, limit)
    tame -= rows.mean(tame)
    centre = jnp.where(has_origin & (np.arange(len(middle)) > 0), middle, 0)
    # Without an intercept, a column's distance from zero is part of its size.
    deviation = root_or_zero(rows.mean(tame**2)) * spread / NORMAL_MAD
    unit = _length(deviation, middle - centre)
    design = level[:, None] * ((z * spread / NORMAL_MAD + middle - centre) / unit)

    y_is_tied = _tied_responses(rows, *lax.stop_gradient((tame, y - y_middle, y_middle)))
    y_unit = _sizes_of_untied(rows, (y - y_middle)[:, None], y_is_tied[:, None], (0.5,))[0, 0]
    y_unit, y_centre = y_unit / NORMAL_MAD, jnp.where(has_origin, y_middle, 0)
    y_z = jnp.clip((y - y_middle) / y_unit, -1 / limits.eps**0.75, 1 / limits.eps**0.75)
    return Units(
        design=design,
        y=level * (y_z + (y_middle - y_centre) / y_unit),
        column_centre=centre,
        column_unit=unit,
        y_centre=y_centre,
        y_unit=y_unit,
        level=level,
        z=z / jnp.maximum(1, root_or_zero(rows.mean(tame**2))),
        y_z=y_z,
        varies=deviation > 0,
        is_discrete=rows.mean(is_tied.astype(X.dtype)) >= DISCRETE,
        tied_share=jnp.maximum(rows.sum(y_is_tied.astype(X.dtype)) - 1, 0) / rows.n,
    )


def information(rows: Rows, units: Units) -> tuple[Array, Array]:
    """What each row counts for, and the sum of that over the rows that equal it, itself among them.

    Where only copies share a y, they are no independent draws, and the counts are scaled to Kish's
    effective size. Where y has few values, equal rows are to be expected, and count in full.
    """
    values = lax.stop_gradient(jnp.column_stack([units.z, units.y_z]))
    values = 2 + values / (1 + jnp.abs(values))
    mixture = np.random.default_rng(0).uniform(1, 2, values.shape[1]).astype(values.dtype)
    counts = rows.times(jnp.ones_like(units.y))

    def copies_by(keys: Array) -> Array:
        ranks = distinct_ranks(keys, rows.counts)
        return jnp.zeros_like(counts).at[ranks].add(counts)[ranks]

    copies, same_y = jax.vmap(copies_by)(jnp.stack([dot(values, mixture), values[:, -1]]))
    repeats = rows.mean(copies)
    discount = repeats ** (repeats / rows.mean(same_y))
    return counts / discount, copies / discount


def _sizes_of_untied(rows: Rows, values: Array, is_tied: Array, shares: tuple[float, ...]) -> Array:
    """For each share, that quantile of each column's |values| in the untied rows; or else 1."""
    counts = ~is_tied if rows.counts is None else rows.times(~is_tied).astype(rows.counts.dtype)
    values, counts = (jnp.tile(x, len(shares)) for x in (values, counts))
    each = np.repeat(shares, is_tied.shape[1]).astype(values.dtype)
    sizes = quantile_size(values, counts, each)
    return jnp.where(jnp.any(counts > 0, axis=0), sizes, 1).reshape(len(shares), -1)


def _tied_responses(rows: Rows, columns: Array, deviations: Array, middle: Array) -> Array:
    """Which rows have y's median, but for rounding or a jitter.

    Most rows in a tiny range and the rest far off are either ties with a jitter, or good data with
    absurd outliers. They are ties if the columns say more of who is far off than of the tiny range.
    """
    sizes = jnp.abs(deviations)
    is_near = sizes <= JITTER * rows.mean(sizes)

    def evidence(among: Array, target: Array) -> Array:
        """n times the largest squared correlation."""
        weights = rows.times(among.astype(sizes.dtype))
        n = jnp.sum(weights)
        target -= dot(weights, target) / n
        squares = dot(weights, columns**2) - dot(weights, columns) ** 2 / n
        explained = jnp.where(squares > 1e-4, dot(weights * target, columns) ** 2 / squares, 0)
        return jnp.nan_to_num(n * jnp.max(explained) / dot(weights, target**2))

    signs, far = jnp.sign(deviations), rows.sum((~is_near).astype(sizes.dtype))
    gain = evidence(is_near | True, signs * ~is_near) - evidence(is_near, signs)
    is_jitter = (far >= 3) & (gain > 30 * (0.25 - far / rows.n))
    return (is_near & is_jitter) | (sizes <= 8 * jnp.finfo(sizes.dtype).eps * jnp.abs(middle))


def _length(a: Array, b: Array) -> Array:
    """√(a² + b²) without overflow, or 1 in place of 0."""
    largest = lax.stop_gradient(jnp.maximum(jnp.abs(a), jnp.abs(b)))
    safe = jnp.where(largest > 0, largest, 1)
    return safe * jnp.sqrt((a / safe) ** 2 + (b / safe) ** 2 + (largest == 0))
