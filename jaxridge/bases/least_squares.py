"""Least squares, plain and with a given ridge penalty."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options, conclude, covariance_of, status_of
from jaxridge.bases.irls import rounding_of
from jaxridge.bases.likelihood import Likelihood
from jaxridge.bases.penalty import Penalising, centre, inverse_of, penalised_root
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.basis import weighted_basis
from jaxridge.engine.linalg import dot, fitted, root_or_zero
from jaxridge.engine.normal_equations import normal_equations
from jaxridge.engine.pytrees import pytree
from jaxridge.solvers.reweighting import ZERO_SCALE


@pytree
@dataclasses.dataclass(frozen=True)
class LeastSquares(Base):
    """Ordinary least squares, with the variance RSS / (n − p)."""

    is_likelihood = True

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Project y onto the columns."""
        basis, dof = weighted_basis(rows.X, rows.counts), rows.n - rows.X.shape[1]
        coordinates = project(rows, basis.q, rows.y)
        # Refined once, so that an exact fit leaves only rounding.
        coordinates += project(rows, basis.q, rows.y - fitted(basis.q, coordinates))
        coef, residuals = dot(basis.r_inverse, coordinates), rows.y - fitted(basis.q, coordinates)
        variance = rows.sum(residuals**2) / dof
        scale = root_or_zero(variance)
        is_exact = scale <= ZERO_SCALE * rounding_of(rows, basis.amplification).at(coordinates)
        numbers = jnp.append(coef, scale)
        status = status_of(rows, dof, basis.singular, numbers, (Status.EXACT_FIT, is_exact))
        weights, covariance = jnp.ones_like(residuals), covariance_of(basis, variance)
        fit = MFit(coef, scale, jnp.int32(0), status, variance, weights, covariance, dof)
        return conclude(rows, options, fit, basis, coordinates, residuals)

    def under(self, distribution: Distribution) -> Base:
        """Maximum likelihood."""
        return Likelihood(distribution=distribution)

    def ridge(self, k: Any) -> Base:
        """(X'X + kI)⁻¹X'y exists even where least squares does not."""
        return Ridge(k)


@pytree
@dataclasses.dataclass(frozen=True)
class Ridge(Penalising):
    """(X'X + kI)⁻¹X'y."""

    k: Any

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Solve the normal equations, in the smaller of n and p unknowns."""
        columns = centre(rows, options)
        k = jnp.minimum(self.k, jnp.finfo(rows.y.dtype).max ** 0.4)  # infinity is a limit
        form = normal_equations(columns.design, columns.first, k)
        counts = None if rows.counts is None else rows.counts.astype(rows.y.dtype)
        solve = lax.stop_gradient(form).solver(lax.stop_gradient(counts), inverse_of)
        root = penalised_root(form, rows.y, counts, rows.times, solve)
        coef, residuals = columns.restore(root.coef), form.unit * root.residuals
        status = status_of(rows, rows.n, root.is_singular, rows.y)
        squares, weights = rows.sum(residuals**2), jnp.ones_like(residuals)
        scale, absent = root_or_zero(squares / rows.n), jnp.nan * squares
        fit = MFit(coef, scale, jnp.int32(0), status, absent, weights, absent, absent)
        result = columns.conclude(rows, fit, k, residuals)
        return result._replace(has_nan=~jnp.isfinite(jnp.sum(form.importance(counts))))


def project(rows: Rows, q: Array, values: Array) -> Array:
    """The coordinates of least squares on an orthonormal basis."""
    return dot(rows.times(values), q)
