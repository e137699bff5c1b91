"""The robust quasi-likelihood fit of Cantoni and Ronchetti (2001)."""

import dataclasses
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Base
from jaxridge.bases.generalised import Errors, Generalised, Terms
from jaxridge.bases.rows import Rows
from jaxridge.engine.basis import Basis
from jaxridge.engine.decompositions import inverse
from jaxridge.engine.linalg import dot
from jaxridge.engine.products import weighted_gram
from jaxridge.engine.pytrees import STATIC, pytree


@pytree
@dataclasses.dataclass(frozen=True)
class QuasiLikelihood(Generalised):
    """Huber's ψ at c of the standardised score, less its expectation: `robustbase::glmrob`.

    In an exponential family, that score is Pearson's residual.

    `x_weights` also weighs each row by its place in X: "hat" by (1 − h)², with h its leverage.
    """

    c: Any = 1.345
    x_weights: Literal["none", "hat"] = dataclasses.field(default="none", metadata=STATIC)

    def __post_init__(self) -> None:
        if self.x_weights not in ("none", "hat"):
            raise ValueError(f"x_weights is 'none' or 'hat', not {self.x_weights!r}")
        if isinstance(self.c, int | float) and not self.c > 0:
            raise ValueError(f"QuasiLikelihood's c must be positive, not {self.c}")

    def terms(self, y: Array, eta: Array, dispersion: Any, share: Array) -> Terms:
        """The score (ψ − Eψ) √W, and Huber's proposal 2 for the dispersion: Σψ² = ΣEψ²."""
        root = self.distribution.standardisation(eta, dispersion)
        r = self.distribution.clipped(y, eta, dispersion, root, self.c)
        curvature = root**2 * r.mean_product * r.weight
        return Terms((r.psi - r.mean) * root, curvature, r.square - r.mean_square)

    def robust_weights(self, y: Array, eta: Array, dispersion: Any) -> Array:
        """ψ(r) / r."""
        root = self.distribution.standardisation(eta, dispersion)
        return self.distribution.clipped(y, eta, dispersion, root, self.c).weight

    def ridge(self, k: Any) -> Base | None:
        """Weights on X need more rows than columns."""
        return super().ridge(k) if self.x_weights == "none" else None

    def weights_on_x(self, basis: Basis) -> Array | None:
        """None, or (1 − h)²."""
        if self.x_weights == "none":
            return None
        return jnp.maximum(1 - jnp.sum(basis.q**2, axis=1), 0) ** 2

    def errors(
        self, rows: Rows, on: Basis, eta: Array, dispersion: Array, x_weights: Any
    ) -> Errors:
        """The sandwich M⁻¹QM⁻¹. Rules see the v for which v (X'WX)⁻¹ has its mean size."""
        q, by_row = on.q, rows.per_precision(dispersion)
        root = self.distribution.standardisation(eta, by_row)
        r = self.distribution.clipped(rows.y, eta, by_row, root, self.c)
        weighted = root if x_weights is None else x_weights * root
        bread = inverse(weighted_gram(q, rows.times(weighted * root * r.mean_product)))
        bias = dot(rows.times(weighted * r.mean), q)
        meat = weighted_gram(q, rows.times(weighted**2 * r.mean_square))
        meat -= jnp.outer(bias, bias) / rows.n
        covariance = dot(dot(bread, meat), bread)
        variance = jnp.sum(dot(on.r, covariance) * on.r) / len(covariance)
        spread = rows.mean(jnp.broadcast_to(r.mean_square - r.mean**2, eta.shape))
        residuals = (r.psi - r.mean) * jnp.sqrt(variance / spread)
        return Errors(variance, covariance, residuals, r.weight)
