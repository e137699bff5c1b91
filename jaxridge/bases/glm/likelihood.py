"""Maximum likelihood."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import covariance_of
from jaxridge.bases.glm.generalised import Generalised, Precision, Terms
from jaxridge.bases.rows import Rows
from jaxridge.engine.basis import Basis
from jaxridge.engine.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class Likelihood(Generalised):
    """R's `glm`, and `MASS::glm.nb`."""

    def terms(self, y: Array, eta: Array, dispersion: Array, share: Array) -> Terms:
        """The score (y − μ) μ' / V(μ)."""
        law = self.distribution
        return Terms(
            law.residual(y, eta) * law.gain(eta, dispersion),
            law.weight(eta, dispersion),
            law.dispersion_equation(y, eta, dispersion, share),
        )

    def precision(
        self, rows: Rows, on: Basis, eta: Array, dispersion: Array, trust: Any
    ) -> Precision:
        """v (X'WX)⁻¹, and Pearson's residuals."""
        law = self.distribution
        variance = jnp.asarray(law.factor(dispersion), eta.dtype)
        residuals = law.pearson(rows.y, eta, dispersion) * jnp.sqrt(variance)
        covariance = covariance_of(on, variance)
        return Precision(variance, covariance, residuals, jnp.ones_like(eta))
