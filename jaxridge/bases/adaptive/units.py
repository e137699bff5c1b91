"""Data in units that wild values cannot spoil, and which values of x are suspect."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.adaptive.tails import (
    NORMAL_UPPER_QUARTILE,
    moment_limits,
    sizes_among,
    tail_limits,
)
from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.bases.response import is_present
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.sampling import distinct_ranks

DISCRETE = 0.4  # the share of rows at the median, from which a column is taken for a category's
JITTER = 1e-6  # of the mean distance


class Columns(NamedTuple):
    """X centred by its medians, if there is an intercept, and scaled."""

    design: Array
    centre: Array
    unit: Array
    level: Array  # each row's intercept entry, which is not 1 if rows were scaled by a precision
    has_intercept: Array
    z: Array  # (n, p) z-scores, by the mean and standard deviation of the plausible values
    inflation: Array  # for each column, its variance over what its robust spread implies
    varies: Array
    is_discrete: Array
    excess: Array  # for each row, its largest x as a multiple of what is plausible; or else 0

    def restore(self, coef: Array, intercept: Array) -> Array:
        """Coefficients on `design`, beside one more intercept, as coefficients on X."""
        coef = coef / self.unit
        return coef + jnp.where(np.arange(len(coef)) == 0, intercept - dot(self.centre, coef), 0)


class Response(NamedTuple):
    """y centred by its median, if there is an intercept, and divided by its robust spread."""

    y: Array
    centre: Array
    unit: Array
    z: Array  # robust z-scores
    tied_share: Array  # of the rows, beyond the first, that have y's median


def columns_of(rows: Rows, first: int, magnifies: bool, tuning: Tuning) -> Columns:
    """The first of the `first` free columns is the intercept, if its entries all have one sign.

    A link that `magnifies` x makes it costly to extrapolate, so fewer values are then suspect.
    """
    present, leading = is_present(rows), rows.X[:, 0]
    has_intercept = (first > 0) & (
        jnp.all(~present | (leading > 0)) | jnp.all(~present | (leading < 0))
    )
    level = jnp.where(has_intercept & present, leading, 1)
    X = rows.X / level[:, None]
    middle = rows.median(X)
    is_tied = _tied_values(rows, *lax.stop_gradient((X - middle, middle)))
    # The spread only sets a size for the numbers, so no derivative needs it.
    deviations = lax.stop_gradient(jnp.where(is_tied, 0, X - middle))
    spread = sizes_among(rows, deviations, ~is_tied, (0.75,))[0] / NORMAL_UPPER_QUARTILE
    farthest = jnp.finfo(X.dtype).eps ** -0.5
    z = jnp.clip((X - middle) / spread, -farthest, farthest)
    excess = _excess(rows, jnp.clip(deviations / spread, -farthest, farthest), magnifies, tuning)

    plausible = (excess == 0).astype(z.dtype)
    mean = rows.sum(plausible * z) / rows.sum(plausible)
    varies = jnp.any(~is_tied & (excess == 0) & present[:, None], axis=0)
    deviation = varies * root_or_zero(rows.sum(plausible * (z - mean) ** 2) / rows.sum(plausible))
    centre = jnp.where(has_intercept & (np.arange(len(middle)) > 0), middle, 0)
    # Without an intercept, a column's distance from zero is part of its size.
    unit = _length(deviation * spread, middle - centre)
    return Columns(
        design=level[:, None] * ((varies * z * spread + middle - centre) / unit),
        centre=centre,
        unit=unit,
        level=level,
        has_intercept=has_intercept,
        z=varies * (z - mean) / jnp.where(varies, deviation, 1),
        inflation=jnp.maximum(deviation**2, 1),
        varies=varies,
        is_discrete=rows.mean(is_tied.astype(X.dtype)) >= DISCRETE,
        excess=jnp.max(excess, axis=1),
    )


def response_of(rows: Rows, columns: Columns, tuning: Tuning) -> Response:
    """For a linear model, in which y may be shifted and scaled."""
    y, farthest = rows.y / columns.level, jnp.finfo(rows.y.dtype).eps ** -0.75
    middle, tame = rows.median(y), jnp.clip(columns.z, -tuning.far, tuning.far)
    is_tied = _tied_responses(rows, *lax.stop_gradient((tame, y - middle, middle)))
    unit = sizes_among(rows, (y - middle)[:, None], ~is_tied[:, None], (0.5,))[0, 0] / NORMAL_MAD
    centre = jnp.where(columns.has_intercept, middle, 0)
    z = jnp.clip((y - middle) / unit, -farthest, farthest)
    tied_share = jnp.maximum(rows.sum(is_tied.astype(y.dtype)) - 1, 0) / rows.n
    return Response(columns.level * (z + (middle - centre) / unit), centre, unit, z, tied_share)


def _excess(rows: Rows, z: Array, magnifies: bool, tuning: Tuning) -> Array:
    """Each suspect value over the largest plausible one for its column, and 0 for the others."""
    sizes, is_far = jnp.abs(z), jnp.abs(z) > tuning.far
    limits = moment_limits(rows, z, ~is_far, tuning.x_score, tuning.x_tail_power, tuning.tail_rows)
    if magnifies:
        shape = tuning.x_score, tuning.magnified_tail, tuning.tail_rows
        limits = jnp.maximum(limits, tail_limits(rows, z, ~is_far, *shape))
    is_suspect = is_far & (sizes > limits) & is_present(rows)[:, None]
    for _ in range(4 if magnifies else 2):
        plausible = jnp.where(is_suspect | ~is_present(rows)[:, None], 0, z)
        is_suspect &= (z > tuning.gap * plausible.max(0)) | (z < tuning.gap * plausible.min(0))
    # Many far values are a subpopulation, unless they are one absurd number, as a code is.
    is_last = (sizes > tuning.absurd) & (sizes == jnp.max(sizes * is_suspect, axis=0))
    is_code = is_last & (2 * rows.sum(is_last.astype(z.dtype)) > rows.sum(is_far.astype(z.dtype)))
    is_suspect &= is_code | (rows.sum(is_far.astype(z.dtype)) <= tuning.subpopulation * rows.n + 3)
    # Among very many columns, most rows are far out in some, and so none stands apart.
    is_suspect &= rows.mean(jnp.any(is_suspect, axis=1).astype(z.dtype)) < tuning.most_rejected
    return jnp.where(is_suspect, jnp.maximum(sizes / limits, 1), 0)


def _tied_values(rows: Rows, deviations: Array, middle: Array) -> Array:
    """Which values are their column's median, but for rounding, as 0.1 + 0.2 is 0.3.

    Values in a tiny range and others far off may also be good data with absurd outliers. They are
    ties only if the range is that of the others' rounding, and several rows are far off.
    """
    sizes = jnp.where(is_present(rows)[:, None], jnp.abs(deviations), 0)
    eps, largest = jnp.finfo(sizes.dtype).eps, jnp.max(sizes, axis=0)
    is_equal = sizes <= 8 * eps * jnp.abs(middle)
    has_ties = rows.mean(is_equal.astype(sizes.dtype)) >= DISCRETE / 2
    is_near = sizes <= largest * jnp.where(has_ties, eps**0.7, 16 * eps)
    is_rounding = jnp.max(sizes * is_near, axis=0) >= largest * eps / 256
    far = rows.sum((sizes > JITTER * largest).astype(sizes.dtype))
    return is_equal | is_near & is_rounding & (far >= 3)


def effective_counts(rows: Rows, z: Array, y_z: Array) -> tuple[Array, Array]:
    """What each row counts for, and the sum of that over the rows that equal it, itself among them.

    Where only copies share a y, they are no independent draws, and the counts are scaled to Kish's
    effective size. Where y has few values, equal rows are to be expected, and count in full.
    """
    values = lax.stop_gradient(jnp.column_stack([z, y_z]))
    values = 2 + values / (1 + jnp.abs(values))
    mixture = np.random.default_rng(0).uniform(1, 2, values.shape[1]).astype(values.dtype)
    counts = rows.times(jnp.ones_like(y_z))

    def copies_by(keys: Array) -> Array:
        ranks = distinct_ranks(keys, rows.counts)
        return jnp.zeros_like(counts).at[ranks].add(counts)[ranks]

    copies, same_y = jax.vmap(copies_by)(jnp.stack([dot(values, mixture), values[:, -1]]))
    copies = jnp.minimum(copies, same_y)  # which rounding in the keys could break
    repeats = rows.mean(copies)
    discount = repeats ** (repeats / rows.mean(same_y))
    return counts / discount, copies / discount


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
