"""Proportions that are never 0 or 1."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jaxridge.distributions.exponential import BuiltIn
from jaxridge.distributions.links import Logit
from jaxridge.distributions.supports import SUPPORTS


class Beta(BuiltIn):
    """Ferrari and Cribari-Neto's (2004) form, where the dispersion d is 1/φ."""

    name, support, link = "beta", SUPPORTS["unit"], Logit()
    dispersed, least_dispersion = True, 0.6

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """With the shapes μφ and (1 − μ)φ."""
        a, b = mean / dispersion, (1 - mean) / dispersion
        constant = gammaln(1 / dispersion) - gammaln(a) - gammaln(b)
        return constant + (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y)

    def mean(self, eta: Array) -> Array:
        """Never 1, where the density has no finite score."""
        return self.support.inside(self.link.mean(eta))

    def information(self, eta: Array, dispersion: Any) -> Array:
        """The score is linear in logit y, so the curvature in μ does not depend on y."""
        return self.curvature(eta, dispersion)

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """μ(1 − μ) / (1 + φ)."""
        return self.mean(eta) * (1 - self.mean(eta)) * dispersion / (1 + dispersion)

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """Kept off 0 and 1."""
        shapes = mean / dispersion, (1 - mean) / dispersion
        return self.support.inside(jax.random.beta(key, *shapes, dtype=mean.dtype))
