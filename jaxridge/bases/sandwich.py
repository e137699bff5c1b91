"""A covariance that allows for unequal spread, for least squares on the rows that are kept."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Sources
from jaxridge.bases.levels import Levels, nearby
from jaxridge.bases.rows import Rows
from jaxridge.engine.linalg import dot, root_or_zero

UNEQUAL = 1.5  # times the pooled variance, above which a local variance starts to count as real
SMALL_LEVEL = 3  # over a level's size, what its variance gains where that is clearly large


class Residuals(NamedTuple):
    """What a fit to the kept rows says of every row."""

    kept: Array
    q: Array  # X R⁻¹, which is orthonormal over the kept rows
    r_inverse: Array
    values: Array
    pooled: Array  # the variance of the errors
    leverage: Array
    local: Array  # that variance around the row

    @property
    def cautious(self) -> Array:
        """The larger of the two variances."""
        return jnp.fmax(self.local, self.pooled) + jnp.finfo(self.q.dtype).tiny

    @property
    def unequal(self) -> Array:
        """From 0, where the local variance is like the pooled one, to 1."""
        return 1 - jnp.minimum(UNEQUAL * self.pooled / self.cautious, 1) ** 2


def residuals_of(
    rows: Rows, kept: Array, r_inverse: Array, values: Array, pooled: Array
) -> Residuals:
    """With each row's leverage and local variance."""
    q = dot(rows.X, r_inverse)
    leverage = jnp.sum(q**2, axis=1)
    present = rows._replace(counts=rows.times(kept))
    local = nearby(present, q, jnp.where(kept, values**2 + leverage * pooled, 0))
    return Residuals(kept, q, r_inverse, values, pooled, leverage, local)


def row_variances(rows: Rows, levels: Levels, found: Residuals) -> tuple[Array, Sources]:
    """Each kept row's variance, and how noisy those estimates are.

    A row's residual shows 1 − h of its variance. The pooled variance stands in for the rest, unless
    the spread around the row is clearly larger.
    """
    kept, unequal, counts = found.kept, found.unequal, rows.times(jnp.ones_like(found.local))
    shown = jnp.maximum(1 - found.leverage, 1e-3)
    own = jnp.where(kept, shown ** (1 - unequal), 0)
    # The few rows of a wild level can understate its spread by much, and overstate it by little.
    caution = (1 + SMALL_LEVEL * unequal * levels.leverage) / jnp.maximum(shown, 0.25) ** unequal
    variances = jnp.where(kept, caution * found.values**2 + (1 - own) * found.pooled, 0)
    sizes = root_or_zero(jnp.where(kept, counts * found.cautious, 0))
    # The pooled part is a floor, which thins the lower tail: hence one more power of `own`.
    noise = own**3 / (shown * jnp.where(counts > 0, counts, 1))
    return variances, Sources(dot(found.q, found.r_inverse.T) * sizes[:, None], noise)


def sandwich(rows: Rows, found: Residuals, variances: Array) -> Array:
    """The covariance of the coefficients, were these the rows' variances."""
    influence = dot(found.q, found.r_inverse.T)
    return dot(rows.times(variances) * influence.T, influence)
