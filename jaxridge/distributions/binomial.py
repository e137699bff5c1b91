"""Labels, and shares of trials."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln

from jaxridge.distributions.distribution import Clipped, Distribution
from jaxridge.distributions.exponential import KnownTails, Tail
from jaxridge.distributions.links import Logit
from jaxridge.distributions.supports import SHARES, SUPPORTS
from jaxridge.distributions.tails import upper_tail

LEAST_PRECISION = 1e-3  # at which a beta variable is all but 0 or 1


class QuasiBinomial(KnownTails):
    """A share with the variance dμ(1 − μ). Where a whole law is needed, it is the beta one."""

    name, support, link, canonical_link = "quasibinomial", SHARES, Logit(), "logit"
    dispersed = dispersion_is_factor = True
    has_likelihood, most_dispersion = False, 1.0

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """That of a share of 1/d binomial trials."""
        trials = 1 / dispersion
        ways = -jnp.log1p(trials) - betaln(1 + trials * y, 1 + trials * (1 - y))
        return ways + trials * (y * jnp.log(mean) + (1 - y) * jnp.log1p(-mean))

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """dμ(1 − μ)."""
        return dispersion * self.mean(eta) * self._complement(eta)

    def residual(self, y: Array, eta: Array) -> Array:
        """y − μ, with all its digits near 1 as well."""
        return y * self._complement(eta) - (1 - y) * self.mean(eta)

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """The beta law's, with the moments by Stein's identity."""
        mean, precision = self.support.inside(mean), _precision(dispersion)
        variance = dispersion * mean * (1 - mean)
        sd, b = jnp.sqrt(variance), precision * (1 - mean)
        x = mean + bound * sd
        is_inside = (x > 0) & (x < 1)
        odds = jnp.where(is_inside, x, mean) / (1 - jnp.where(is_inside, x, mean))
        below, edge = upper_tail(precision * mean, b * odds, 1 / b)
        share, edge = jnp.where(is_inside, 1 - below, x <= 0), jnp.where(is_inside, edge, 0)
        second = mean * (1 - mean) * share + edge * (x - mean + (1 - 2 * mean) / precision)
        return share, edge / (precision * sd), second / ((precision + 1) * variance)

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """From the beta law."""
        precision = _precision(dispersion)
        return jax.random.beta(key, precision * mean, precision * (1 - mean), dtype=mean.dtype)

    def _complement(self, eta: Array) -> Array:
        return 1 - self.mean(eta) if self.is_constrained else self.link.complement(eta)


class Binomial(QuasiBinomial):
    """0 or 1. A y between them stands for rows of which that share are 1."""

    name, support = "binomial", SUPPORTS["binary"]
    dispersed = dispersion_is_factor = False
    has_likelihood = True

    @property
    def quasi(self) -> Distribution:
        """Quasibinomial."""
        return QuasiBinomial().replace(link=self.link)

    def clipped(self, y: Array, eta: Array, dispersion: Any, root: Array, c: Any) -> Clipped:
        """Sums over the two outcomes, whose residuals are −√odds and 1/√odds."""
        no, yes = self._complement(eta), self.mean(eta)
        per_sd = root / self.slope(eta)
        low, high = yes * per_sd, no * per_sd
        down, up = jnp.where(low < c, low, c), jnp.where(high < c, high, c)
        return Clipped(
            y * up - (1 - y) * down,
            y * up**2 + (1 - y) * down**2,
            y * up * low + (1 - y) * down * high,
            yes * up - no * down,
            yes * up**2 + no * down**2,
            (up + down) * low * no,
        )

    def quantile(self, share: Array, mean: Array, dispersion: Any) -> Array:
        """That of a share of 1/d trials, which are all failures below the first success."""
        trials = 1 / dispersion + 0 * mean
        successes = self._successes(share, self.support.inside(mean), trials)
        return successes / trials

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """1 with probability μ."""
        noise = jax.random.logistic(key, mean.shape, mean.dtype)
        return (noise < Logit().predictor(mean)).astype(mean.dtype)

    def _successes(self, share: Array, mean: Array, trials: Array) -> Array:
        def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.minimum(jnp.floor((bounds[0] + bounds[1]) / 2), trials - 1)
            failures = trials - middle
            more = upper_tail(middle + 1, failures * mean / (1 - mean), 1 / failures)[0]
            is_enough = 1 - more >= share
            low, high = bounds
            return jnp.where(is_enough, low, middle + 1), jnp.where(is_enough, middle, high)

        return jax.lax.fori_loop(0, 40, halve, (0 * trials * share, trials + 0 * share))[1]


def _precision(dispersion: Any) -> Array:
    """The φ of the beta law with the variance dμ(1 − μ)."""
    return jnp.maximum(1 / dispersion - 1, LEAST_PRECISION)
