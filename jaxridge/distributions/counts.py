"""Poisson, negative binomial and quasi-Poisson responses."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.distributions.amounts import Gamma
from jaxridge.distributions.distribution import Distribution
from jaxridge.distributions.exponential import KnownTails, Tail
from jaxridge.distributions.links import Log
from jaxridge.distributions.supports import RATES, SUPPORTS
from jaxridge.distributions.tails import log_probability, poisson_tail, upper_tail
from jaxridge.engine.linalg import per_root

LARGE_MEAN = 3000


class Poisson(KnownTails):
    """Counts with the variance μ."""

    name, support, link, canonical_link = "poisson", SUPPORTS["counts"], Log(), "log"

    @property
    def quasi(self) -> Distribution:
        """Quasi-Poisson."""
        return QuasiPoisson().replace(link=self.link)

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """y log μ − μ − log y!."""
        return log_probability(y, mean)

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """μ."""
        return self.mean(eta)

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """From the upper tail's probability."""
        return _tail(bound, mean, None)

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """JAX draws in float32, which fails large means. A series in 1/√μ serves those."""
        first, second = jax.random.split(key)
        small = jax.random.poisson(first, jnp.minimum(mean, LARGE_MEAN)).astype(mean.dtype)
        z = jax.random.normal(second, mean.shape, mean.dtype)
        large = jnp.round(mean + jnp.sqrt(mean) * z + (z**2 - 1) / 6)
        return jnp.where(mean < LARGE_MEAN, small, large)


class NegativeBinomial(KnownTails):
    """Counts with the variance μ + dμ², where the dispersion d is 1/θ."""

    name, support, link = "negative_binomial", SUPPORTS["counts"], Log()
    dispersed, least_dispersion = True, 0.5

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """That of a Poisson count about a gamma mean."""
        return log_probability(y, mean, dispersion)

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """μ + dμ²."""
        return self.mean(eta) * (1 + dispersion * self.mean(eta))

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """From the upper tail's probability."""
        return _tail(bound, mean, dispersion)

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """Poisson counts about gamma means."""
        first, second = jax.random.split(key)
        return Poisson().draw(first, Gamma().draw(second, mean, dispersion), dispersion)


class QuasiPoisson(KnownTails):
    """Counts or rates with the variance dμ.

    Where a whole law is needed, it is negative binomial for d > 1, or else a scaled Poisson.
    """

    name, support, link, canonical_link = "quasipoisson", RATES, Log(), "log"
    dispersed = dispersion_is_factor = True
    has_likelihood = False

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """That of d times a Poisson count."""
        return log_probability(y / dispersion, mean / dispersion)

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """dμ."""
        return dispersion * self.mean(eta)

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """The negative binomial's."""
        return _tail(bound, *self._as_counts(mean, dispersion))

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """Negative binomial counts, or scaled Poisson ones."""
        counts = NegativeBinomial().draw(key, *self._as_counts(mean, dispersion))
        return jnp.minimum(dispersion, 1) * counts

    def _as_counts(self, mean: Array, dispersion: Any) -> tuple[Array, Array]:
        mean = mean / jnp.minimum(dispersion, 1)
        return mean, jnp.maximum(dispersion - 1, jnp.finfo(mean.dtype).eps ** 0.5) / mean


def _tail(bound: Any, mean: Array, alpha: Any) -> Tail:
    """Of a count with the variance μ + αμ². For α = None it is Poisson."""
    ratio = 1 if alpha is None else 1 + alpha * mean  # variance / mean
    per_sd = per_root(mean * ratio)
    least = jnp.maximum(jnp.floor(mean + bound * mean * ratio * per_sd) + 1, 0)
    first = jnp.maximum(least, 1)
    share, edge = poisson_tail(first, mean) if alpha is None else upper_tail(first, mean, alpha)
    share, first = jnp.where(least > 0, share, 1), jnp.where(least > 0, edge * ratio * per_sd, 0)
    return share, first, share + first * (least - 1 - mean + ratio) * per_sd
