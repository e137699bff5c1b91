"""The groups of rows that a design's factors make, seen through its discrete columns."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Options
from jaxridge.bases.rows import Rows
from jaxridge.engine.decompositions import triangular_root
from jaxridge.engine.linalg import dot

EMPTIED = 0.82  # the smoothed share of rejected rows at which a level has none left
SPLIT = 0.42  # the smoothed share at which they are as many as the kept ones


def nearby(rows: Rows, q: Array, values: Array) -> Array:
    """For each row, Σ H²ᵢⱼ valuesⱼ / Hᵢᵢ, where H = QQ'. In a one-way layout, its level's mean."""
    leverage = jnp.sum(q**2, axis=1)
    moments = dot(rows.times(values) * q.T, q)
    return jnp.sum(dot(q, moments) * q, axis=1) / jnp.where(leverage > 0, leverage, 1)


class Levels(NamedTuple):
    """The discrete columns are QR, and the others are set to zero."""

    q: Array
    r_inverse: Array

    @property
    def leverage(self) -> Array:
        """In a one-way layout, 1 over the size of each row's level."""
        return jnp.sum(self.q**2, axis=1)

    def recalled(self, rows: Rows, kept: Array) -> Array:
        """The rows of smaller |y| in each level that has lost all its rows, and needs some."""
        emptied = ~kept & (nearby(rows, self.q, ~kept) > EMPTIED)
        size = jnp.where(emptied, jnp.log1p(jnp.abs(rows.y)), 0)
        return emptied & (nearby(rows, self.q, size) > (size - 0.1) * nearby(rows, self.q, emptied))

    def rivalry(self, rows: Rows, kept: Array, residuals: Array) -> Array:
        """A covariance for the levels whose rejected rows could as well be the right ones."""
        rivalled = kept & (nearby(rows, self.q, ~kept) > SPLIT)
        rivals = ~kept & (nearby(rows, self.q, rivalled - kept / 2) > 0)
        pulls = dot(self.q, self.r_inverse.T) * jnp.where(rivals, residuals, 0)[:, None]
        return dot(rows.times(pulls).T, pulls)


def levels_of(rows: Rows, options: Options, kept: Array) -> Levels:
    """A column is discrete if it is free, or if half of its entries are zero or at an extreme."""
    present = (rows.times(jnp.ones_like(rows.y)) > 0)[:, None]

    def extremes(X: Array, among: Array) -> tuple[Array, Array]:
        return X.min(0, where=among, initial=jnp.inf), X.max(0, where=among, initial=-jnp.inf)

    # A rejected value beyond all the kept ones is a wrong entry, and no level of its own.
    low, high = extremes(rows.X, present & kept[:, None])
    X = jnp.where(present & (low < high), jnp.clip(rows.X, low, high), rows.X)
    low, high = extremes(X, present)
    usual = ((X == 0) | (low == X) | (high == X)).astype(X.dtype)
    is_discrete = (rows.mean(usual) >= 0.5) | (jnp.arange(len(low)) < options.unpenalized)
    X = jnp.where(is_discrete, X, 0)
    r_inverse = triangular_root(dot(rows.times(X).T, X) + jnp.diag(~is_discrete))[1]
    return Levels(dot(X, r_inverse), r_inverse)
