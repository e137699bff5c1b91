"""What the built-in exponential families share: closed forms that follow from the variance."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.linalg import per_root

Tail = tuple[Array, Array, Array]  # P(r > bound), E[r; r > bound] and E[r²; r > bound]

HALVINGS = 60


class BuiltIn(Distribution):
    """A distribution whose parts are attributes and methods of its class."""

    def __init__(self) -> None:
        pass


class ExponentialFamily(BuiltIn):
    """The score is (y − μ) μ' / Var y."""

    is_exponential = True
    canonical_link = ""  # under which μ' / Var y is 1 over the dispersion

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """That of y."""
        raise NotImplementedError

    def residual(self, y: Array, eta: Array) -> Array:
        """y − μ."""
        return y - self.mean(eta)

    def score(self, y: Array, eta: Array, dispersion: Any) -> Array:
        """(y − μ) μ' / Var y."""
        return self.residual(y, eta) * self._gain(eta, dispersion)

    def dispersion_score(self, y: Array, eta: Array, dispersion: Array, share: Any) -> Array:
        """For a factor of the variance, Pearson's equation Σr² = n − p, as R has it."""
        if self.dispersion_is_factor:
            return self.pearson(y, eta, dispersion) ** 2 - share
        return super().dispersion_score(y, eta, dispersion, share)

    def curvature(self, eta: Array, dispersion: Any) -> Array:
        """μ'² / Var y."""
        return self.link.slope(eta) * self._gain(eta, dispersion)

    def standardisation(self, eta: Array, dispersion: Any) -> Array:
        """μ' / sd(y)."""
        return self.link.slope(eta) * per_root(self.variance(eta, dispersion))

    def _gain(self, eta: Array, dispersion: Any) -> Any:
        if self.link.name == self.canonical_link:
            return 1 / dispersion
        return self.link.slope(eta) / self.variance(eta, dispersion)


class KnownTails(ExponentialFamily):
    """A family whose tails have closed forms, which spare the sums over its support."""

    def tail(self, bound: Any, mean: Array, dispersion: Any) -> Tail:
        """Of the Pearson residual r, beyond a bound."""
        raise NotImplementedError

    def clipped_moments(self, eta: Array, dispersion: Any, root: Array, c: Any) -> list[Array]:
        """From the tails beyond −c and c."""
        low, high = (self.tail(bound, self.mean(eta), dispersion) for bound in (-c, c))
        below, above, inside = 1 - low[0], high[0], low[2] - high[2]
        return [
            c * (above - below) + low[1] - high[1],
            c**2 * (above + below) + inside,
            c * (low[1] + high[1]) + inside,
        ]

    def quantile(self, share: Array, mean: Array, dispersion: Any) -> Array:
        """By bisection, between the bounds of Cantelli's inequality."""
        sd = jnp.sqrt(self.variance(self.link.predictor(mean), dispersion))

        def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) / 2
            is_enough = 1 - self.tail(middle, mean, dispersion)[0] >= share
            return jnp.where(is_enough, bounds[0], middle), jnp.where(is_enough, middle, bounds[1])

        odds = jnp.sqrt(share / (1 - share)) + 0 * sd
        y = mean + sd * lax.fori_loop(0, HALVINGS, halve, (-1 / odds, odds))[1]
        return jnp.clip(jnp.round(y) if self.support.is_discrete else y, *self.support.link.limits)
