"""Maximum likelihood."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import covariance_of
from jaxridge.bases.generalised import Errors, Generalised, Terms
from jaxridge.bases.rows import Rows
from jaxridge.distributions.distribution import Distribution, slope_of
from jaxridge.engine.basis import Basis
from jaxridge.engine.decompositions import inverse
from jaxridge.engine.linalg import dot
from jaxridge.engine.products import weighted_gram
from jaxridge.engine.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class Likelihood(Generalised):
    """R's `glm` and `MASS::glm.nb`, and the same for any log density."""

    is_likelihood = True

    def terms(self, y: Array, eta: Array, dispersion: Any, share: Array) -> Terms:
        """The slopes of the log density."""
        distribution = self.distribution
        score = distribution.score(y, eta, dispersion)
        balance = jnp.zeros_like(score)
        if distribution.dispersed:
            balance = distribution.dispersion_score(y, eta, dispersion, share)
        return Terms(score, distribution.curvature(eta, dispersion), balance)

    def errors(
        self, rows: Rows, on: Basis, eta: Array, dispersion: Array, x_weights: Any
    ) -> Errors:
        """v (X'WX)⁻¹ in an exponential family, and otherwise the inverse observed information."""
        distribution, by_row = self.distribution, rows.per_precision(dispersion)
        variance = jnp.asarray(distribution.factor(dispersion), eta.dtype)
        residuals = distribution.score(rows.y, eta, by_row) * jnp.sqrt(variance)
        residuals /= distribution.standardisation(eta, by_row)
        if distribution.is_exponential:
            covariance = covariance_of(on, variance)
        else:
            covariance = inverse(self._observed_information(rows, on.q, eta, dispersion))
        return Errors(variance, covariance, residuals, jnp.ones_like(eta))

    def _observed_information(self, rows: Rows, q: Array, eta: Array, dispersion: Array) -> Array:
        """That on the coordinates, less what the estimate of a dispersion takes from it."""
        distribution, y = self.distribution, rows.y
        in_eta = slope_of(lambda eta: distribution.score(y, eta, dispersion), eta)
        information = weighted_gram(q, -rows.times(in_eta))
        if not distribution.dispersed:
            return information
        shared, own = dispersion_curvature(rows, q, distribution, eta, dispersion)
        # At a limit of the dispersion, the likelihood need not be concave in it.
        return information + jnp.outer(shared, shared) / jnp.where(own < 0, own, -jnp.inf)


def dispersion_curvature(
    rows: Rows, columns: Array, distribution: Distribution, eta: Array, dispersion: Array
) -> tuple[Array, Array]:
    """Second derivatives of the likelihood in the dispersion: with each coefficient, and alone."""
    in_eta = slope_of(lambda d: distribution.score(rows.y, eta, d), dispersion)
    own = slope_of(lambda d: rows.sum(distribution.dispersion_score(rows.y, eta, d, 1)), dispersion)
    return dot(rows.times(in_eta), columns), own
