"""Links between the linear predictor η and the mean μ."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxridge.engine.pytrees import pytree
from jaxridge.engine.tracing import elementwise
from jaxridge.spelling import suggestion


class Link:
    """μ = `mean(η)` and η = `predictor(μ)`. `LINKS` has the built-in ones by name."""

    name: ClassVar[str]
    limits: ClassVar[tuple[float, float]] = -np.inf, np.inf  # of the mean
    ratio: ClassVar[str | None] = None  # what the exponential of a slope is, if anything

    def mean(self, eta: Array) -> Array:
        """μ."""
        raise NotImplementedError

    def predictor(self, mean: Array) -> Array:
        """η."""
        raise NotImplementedError

    def slope(self, eta: Array) -> Array:
        """dμ/dη."""
        return jax.jvp(self.mean, (eta,), (jnp.ones_like(eta),))[1]

    def complement(self, eta: Array) -> Array:
        """1 − μ. A link for probabilities keeps all its digits."""
        return 1 - self.mean(eta)

    def pinned(self, dtype: Any) -> "Link":
        """The link as a pytree, with any user's code as it computes now."""
        return self


@pytree
@dataclasses.dataclass(frozen=True)
class Identity(Link):
    """μ = η."""

    name = "identity"

    def mean(self, eta: Array) -> Array:
        """η."""
        return eta

    def predictor(self, mean: Array) -> Array:
        """μ."""
        return mean


@pytree
@dataclasses.dataclass(frozen=True)
class Log(Link):
    """μ = e^η. It stops short of 0 and ∞, so that a remote row spoils no sum."""

    name, limits, ratio = "log", (0, np.inf), "rate ratio"

    def mean(self, eta: Array) -> Array:
        """e^η."""
        return jnp.exp(_within(eta, largest_exponent(eta)))

    def predictor(self, mean: Array) -> Array:
        """log μ."""
        return jnp.log(mean)

    def slope(self, eta: Array) -> Array:
        """μ."""
        return self.mean(eta)


@pytree
@dataclasses.dataclass(frozen=True)
class Logit(Link):
    """e^η is the odds."""

    name, limits, ratio = "logit", (0, 1), "odds ratio"

    def mean(self, eta: Array) -> Array:
        """e^η / (1 + e^η)."""
        return Log().mean(eta) * self.complement(eta)

    def predictor(self, mean: Array) -> Array:
        """log(μ / (1 − μ))."""
        return jnp.log(mean) - jnp.log1p(-mean)

    def slope(self, eta: Array) -> Array:
        """μ(1 − μ)."""
        return self.mean(eta) * self.complement(eta)

    def complement(self, eta: Array) -> Array:
        """1 / (1 + e^η)."""
        return 1 / (1 + Log().mean(eta))


@pytree
@dataclasses.dataclass(frozen=True)
class Probit(Link):
    """μ = Φ(η)."""

    name, limits = "probit", (0, 1)

    def mean(self, eta: Array) -> Array:
        """Φ(η)."""
        return self.complement(-eta)

    def predictor(self, mean: Array) -> Array:
        """Φ⁻¹(μ)."""
        return ndtri(mean)

    def slope(self, eta: Array) -> Array:
        """φ(η)."""
        return jnp.exp(-(self._bounded(eta) ** 2) / 2) / (2 * np.pi) ** 0.5

    def complement(self, eta: Array) -> Array:
        """Φ(−η)."""
        return lax.erfc(self._bounded(eta) / 2**0.5) / 2

    def _bounded(self, eta: Array) -> Array:
        return _within(eta, (2 * largest_exponent(eta)) ** 0.5)


@pytree
@dataclasses.dataclass(frozen=True)
class ComplementaryLogLog(Link):
    """e^η is a cumulative hazard."""

    name, limits, ratio = "cloglog", (0, 1), "hazard ratio"

    def mean(self, eta: Array) -> Array:
        """1 − exp(−e^η)."""
        return -jnp.expm1(-self._hazard(eta))

    def predictor(self, mean: Array) -> Array:
        """log(−log(1 − μ))."""
        return jnp.log(-jnp.log1p(-mean))

    def slope(self, eta: Array) -> Array:
        """e^η (1 − μ)."""
        return self._hazard(eta) * self.complement(eta)

    def complement(self, eta: Array) -> Array:
        """exp(−e^η)."""
        return jnp.exp(-self._hazard(eta))

    def _hazard(self, eta: Array) -> Array:
        return _within(Log().mean(eta), largest_exponent(eta))


@pytree
@dataclasses.dataclass(frozen=True)
class Inverse(Link):
    """μ = 1 / η."""

    name = "inverse"

    def mean(self, eta: Array) -> Array:
        """1 / η."""
        return 1 / eta

    def predictor(self, mean: Array) -> Array:
        """1 / μ."""
        return 1 / mean


@pytree
@dataclasses.dataclass(frozen=True)
class SquareRoot(Link):
    """μ = η², for η above 0."""

    name = "sqrt"

    def mean(self, eta: Array) -> Array:
        """η²."""
        return jnp.where(eta < 0, jnp.nan, eta**2)

    def predictor(self, mean: Array) -> Array:
        """√μ."""
        return jnp.sqrt(mean)


@pytree
@dataclasses.dataclass(frozen=True)
class OwnLink(Link):
    """A user's JAX function from η to the mean."""

    function: Callable[[Array], Array]
    name = "given"

    def mean(self, eta: Array) -> Array:
        """The function."""
        return self.function(eta)

    def predictor(self, mean: Array) -> Array:
        """The best η on a wide grid, refined by Newton's method. Ties go to a positive η."""
        sizes = np.geomspace(1e-12, 1e12, 1000).astype(mean.dtype)
        grid = jnp.append(sizes, -sizes)
        means = self.mean(grid[:, None])[:, 0]
        eta = grid[jnp.nanargmin(jnp.abs(means - mean[..., None]), axis=-1)]
        for _ in range(4):
            eta += jnp.nan_to_num((mean - self.mean(eta)) / self.slope(eta), posinf=0, neginf=0)
        return eta

    def pinned(self, dtype: Any) -> Link:
        """With the function traced."""
        return OwnLink(elementwise(self.function, dtype))


LINKS = {
    kind.name: kind()
    for kind in (Identity, Log, Logit, Probit, ComplementaryLogLog, Inverse, SquareRoot)
}


def as_link(given: Any) -> Link:
    """The link that a name or a function from η to the mean stands for."""
    if isinstance(given, Link):
        return given
    if callable(given):
        return OwnLink(given)
    if not isinstance(given, str) or given not in LINKS:
        advice = suggestion(given, LINKS, f"choose from {', '.join(LINKS)}, or give a function")
        raise ValueError(f"unknown link {given!r}; {advice}")
    return LINKS[given]


def largest_exponent(like: Array) -> float:
    """The x for which the square of e^x is still far from overflowing."""
    return 0.3 * jnp.finfo(like.dtype).maxexp


def _within(x: Array, limit: float) -> Array:
    return jnp.where(x > limit, limit, jnp.where(x < -limit, -limit, x))
