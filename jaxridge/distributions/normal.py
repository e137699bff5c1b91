"""The normal distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.distributions.exponential import KnownTails, Tail
from jaxridge.distributions.links import Identity
from jaxridge.distributions.supports import SUPPORTS


class Normal(KnownTails):
    """The variance is the dispersion. With the identity link, this is the linear model."""

    name, support, link, canonical_link = "normal", SUPPORTS["real"], Identity(), "identity"
    dispersed = dispersion_is_factor = True

    @property
    def is_linear(self) -> bool:
        """With the identity link."""
        return self.link == Identity()

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """−(y − μ)²/2d − ½ log 2πd."""
        return -((y - mean) ** 2 / dispersion + jnp.log(2 * np.pi * dispersion)) / 2

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """d."""
        return dispersion * jnp.ones_like(eta)

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """By parts."""
        bound = bound * jnp.ones_like(mean)
        share, height = lax.erfc(bound / 2**0.5) / 2, jnp.exp(-(bound**2) / 2) / (2 * np.pi) ** 0.5
        return share, height, share + bound * height

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """μ + √d Z."""
        return mean + jnp.sqrt(dispersion) * jax.random.normal(key, mean.shape, mean.dtype)
