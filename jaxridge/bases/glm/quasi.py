"""The robust quasi-likelihood fit of Cantoni and Ronchetti (2001)."""

import dataclasses
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.glm.generalised import Generalised, Precision, Terms
from jaxridge.bases.rows import Rows
from jaxridge.engine.basis import Basis
from jaxridge.engine.decompositions import inverse
from jaxridge.engine.linalg import dot
from jaxridge.engine.products import weighted_gram
from jaxridge.engine.pytrees import STATIC, pytree


@pytree
@dataclasses.dataclass(frozen=True)
class QuasiLikelihood(Generalised):
    """Huber's ψ at c on the Pearson residuals, less its expectation: `robustbase::glmrob`.

    `x_weights` also weighs each row by its place in X: "hat" by (1 − h)², with h its leverage.
    """

    c: Any = 1.345
    x_weights: Literal["none", "hat"] = dataclasses.field(default="none", metadata=STATIC)

    def __post_init__(self) -> None:
        if self.x_weights not in ("none", "hat"):
            raise ValueError(f"x_weights is 'none' or 'hat', not {self.x_weights!r}")
        if isinstance(self.c, int | float) and not self.c > 0:
            raise ValueError(f"QuasiLikelihood's c must be positive, not {self.c}")

    def terms(self, y: Array, eta: Array, dispersion: Array, share: Array) -> Terms:
        """The score (ψ − Eψ) √W, and Huber's proposal 2 for the dispersion: Σψ² = ΣEψ²."""
        law = self.distribution
        r, weight = law.clipped(y, eta, dispersion, self.c), law.weight(eta, dispersion)
        return Terms(
            (r.psi - r.mean) * jnp.sqrt(weight * law.factor(dispersion)),
            weight * r.mean_product * r.weight,
            r.square - r.mean_square,
        )

    def trust(self, rows: Rows, basis: Basis) -> Array | None:
        """The weights on X."""
        if self.x_weights == "none":
            return None
        return jnp.maximum(1 - jnp.sum(basis.q**2, axis=1), 0) ** 2

    def precision(
        self, rows: Rows, on: Basis, eta: Array, dispersion: Array, trust: Any
    ) -> Precision:
        """The sandwich M⁻¹QM⁻¹. Rules see the v for which v (X'WX)⁻¹ has its mean size."""
        law, q, trust = self.distribution, on.q, 1 if trust is None else trust
        r, weight = law.clipped(rows.y, eta, dispersion, self.c), law.weight(eta, dispersion)
        bread = inverse(weighted_gram(q, rows.times(trust * weight * r.mean_product)))
        bias = dot(rows.times(trust * jnp.sqrt(weight) * r.mean), q)
        meat = weighted_gram(q, rows.times(trust**2 * weight * r.mean_square))
        meat -= jnp.outer(bias, bias) / rows.n
        covariance = law.factor(dispersion) * dot(dot(bread, meat), bread)
        variance = jnp.sum(dot(on.r, covariance) * on.r) / len(covariance)
        spread = rows.mean(jnp.broadcast_to(r.mean_square - r.mean**2, eta.shape))
        residuals = (r.psi - r.mean) * jnp.sqrt(variance / spread)
        return Precision(variance, covariance, residuals, r.weight)
