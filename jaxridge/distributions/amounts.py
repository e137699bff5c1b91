"""Positive amounts: gamma and inverse Gaussian responses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.distributions.exponential import ExponentialFamily, KnownTails, Tail
from jaxridge.distributions.links import Log
from jaxridge.distributions.supports import SUPPORTS
from jaxridge.distributions.tails import log_probability, upper_tail


class Gamma(KnownTails):
    """The variance is dμ², where the dispersion d is 1/shape."""

    name, support, link = "gamma", SUPPORTS["positive"], Log()
    dispersed = dispersion_is_factor = True

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """By way of the Poisson probability of the shape, which loses no digits."""
        return log_probability(1 / dispersion, y / (mean * dispersion)) - jnp.log(dispersion * y)

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """dμ²."""
        return dispersion * self.mean(eta) ** 2

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """A gamma variable is at most x when a Poisson count with the mean x reaches its shape."""
        sd = jnp.sqrt(dispersion)
        is_inside = bound * sd > -1
        x = jnp.where(is_inside, 1 + bound * sd, 1) / dispersion
        below, edge = upper_tail(1 / dispersion, x, None)
        share, first = 1 - is_inside * below, is_inside * edge * sd
        return share, first, share + first * (bound + sd)

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """Kept above 0."""
        unit = jax.random.gamma(key, 1 / dispersion, mean.shape, mean.dtype) * dispersion
        return mean * jnp.maximum(unit, jnp.finfo(mean.dtype).tiny ** 0.5)

    def _gain(self, eta: Array, dispersion: Any) -> Array:
        mean = self.mean(eta)  # whose square may overflow in a derivative
        return self.link.slope(eta) / mean / (dispersion * mean)


class InverseGaussian(ExponentialFamily):
    """The variance is dμ³."""

    name, support, link = "inverse_gaussian", SUPPORTS["positive"], Log()
    dispersed = dispersion_is_factor = True

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """−(y − μ)²/(2dμ²y) − ½ log 2πdy³."""
        square = (y / mean - 1) ** 2 / (dispersion * y)
        return -(square + jnp.log(2 * np.pi * dispersion) + 3 * jnp.log(y)) / 2

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """dμ³."""
        return dispersion * self.mean(eta) ** 3

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """A multiple of Wald's variable."""
        return jax.random.wald(key, mean * dispersion, dtype=mean.dtype) / dispersion
