"""The distributions of a response, as functions of the linear predictor η and a dispersion."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.bases.glm.tails import log_probability, poisson_tail, upper_tail
from jaxridge.engine.linalg import per_root
from jaxridge.engine.pytrees import pytree
from jaxridge.spelling import suggestion

NORMAL = "normal"
LARGE_MEAN = 3000


class Clipped(NamedTuple):
    """Huber's ψ of a Pearson residual r, and its moments under the distribution."""

    psi: Array
    square: Array  # ψ²
    weight: Array  # ψ / r
    mean: Array  # E ψ
    mean_square: Array  # E ψ²
    mean_product: Array  # E ψr


class Distribution:
    """A distribution with its link, which is the logarithm unless a subclass says otherwise."""

    name: ClassVar[str]
    support: ClassVar[str]  # in words
    dispersed: ClassVar[bool] = False  # whether it has a dispersion to fit; if not, that is 1
    least_dispersion: ClassVar[float] = 0.5  # as a power of the floating type's precision

    def mean(self, eta: Array) -> Array:
        """μ. It stops short of 0 and ∞, so that a remote row spoils no sum."""
        return jnp.exp(_bounded(eta))

    def link(self, mean: Array) -> Array:
        """η."""
        return jnp.log(mean)

    def slope(self, eta: Array) -> Array:
        """dμ/dη."""
        return self.mean(eta)

    def residual(self, y: Array, eta: Array) -> Array:
        """y − μ."""
        return y - self.mean(eta)

    def gain(self, eta: Array, dispersion: Array) -> Any:
        """The score for each unit of y − μ: 1 for a canonical link."""
        return 1

    def factor(self, dispersion: Array) -> Any:
        """The v for which maximum likelihood has the covariance v (X'WX)⁻¹."""
        return 1

    def start(self, y: Array) -> Array:
        """A finite η whose mean is near y."""
        return jnp.log(y + 0.5)

    def contains(self, y: Array) -> Array:
        """Whether the equations make sense for y."""
        return y >= 0

    def edges(self, y: Array) -> tuple[Array, ...]:
        """The distance of y from each value that only an infinite η has for its mean."""
        return (y,)

    def dispersion_equation(self, y: Array, eta: Array, dispersion: Array, share: Array) -> Array:
        """Each row's term, which falls as the dispersion rises. `share` is (n − p) / n."""
        return jnp.zeros_like(eta)

    def beyond(self, bound: Array, mean: Array, dispersion: Array) -> tuple[Array, Array, Array]:
        """P(r > bound), E[r; r > bound] and E[r²; r > bound] for the Pearson residual r."""
        raise NotImplementedError

    def draw(self, key: Array, eta: Array, dispersion: Array) -> Array:
        """Random responses."""
        raise NotImplementedError

    def weight(self, eta: Array, dispersion: Array) -> Array:
        """The working weight W."""
        return self.slope(eta) * self.gain(eta, dispersion)

    def variance(self, eta: Array, dispersion: Array) -> Array:
        """The variance of y."""
        return self.factor(dispersion) * self.slope(eta) / self.gain(eta, dispersion)

    def pearson(self, y: Array, eta: Array, dispersion: Array) -> Array:
        """(y − μ) / sd(y)."""
        return self.residual(y, eta) * per_root(self.variance(eta, dispersion))

    def clipped(self, y: Array, eta: Array, dispersion: Array, c: Array) -> Clipped:
        """Huber's ψ at c, and its moments."""
        r, mean = self.pearson(y, eta, dispersion), self.mean(eta)
        low, high = (self.beyond(bound, mean, dispersion) for bound in (-c, c))
        below, above, inside = 1 - low[0], high[0], low[2] - high[2]
        psi = jnp.where(r > c, c, jnp.where(r < -c, -c, r))
        return Clipped(
            psi,
            psi**2,
            c / jnp.maximum(jnp.abs(r), c),
            c * (above - below) + low[1] - high[1],
            c**2 * (above + below) + inside,
            c * (low[1] + high[1]) + inside,
        )


@pytree
@dataclasses.dataclass(frozen=True)
class Binomial(Distribution):
    """0 or 1, with the logit link. A y between them stands for rows of which that share are 1."""

    name, support = "binomial", "0 or 1, or a share of as many trials as the row's weight"

    def mean(self, eta: Array) -> Array:
        """1 / (1 + e^−η)."""
        return _chances(eta)[1]

    def link(self, mean: Array) -> Array:
        """log(μ / (1 − μ))."""
        return jnp.log(mean) - jnp.log1p(-mean)

    def slope(self, eta: Array) -> Array:
        """μ(1 − μ)."""
        no, yes = _chances(eta)
        return no * yes

    def residual(self, y: Array, eta: Array) -> Array:
        """y − μ, with all its digits near 1 as well."""
        no, yes = _chances(eta)
        return y * no - (1 - y) * yes

    def start(self, y: Array) -> Array:
        """±2, on which least squares is Newton's step from zero."""
        return 4 * y - 2

    def contains(self, y: Array) -> Array:
        """From 0 to 1."""
        return (y >= 0) & (y <= 1)

    def edges(self, y: Array) -> tuple[Array, ...]:
        """From 0, and from 1."""
        return y, 1 - y

    def draw(self, key: Array, eta: Array, dispersion: Array) -> Array:
        """1 with probability μ."""
        return (jax.random.logistic(key, eta.shape, eta.dtype) < eta).astype(eta.dtype)

    def clipped(self, y: Array, eta: Array, dispersion: Array, c: Array) -> Clipped:
        """Sums over the two outcomes, whose residuals are −e^(η/2) and e^(−η/2)."""
        (no, yes), root = _chances(eta), jnp.exp(_bounded(eta) / 2)
        down, up = jnp.where(root < c, root, c), jnp.where(1 / root < c, 1 / root, c)
        return Clipped(
            y * up - (1 - y) * down,
            y * up**2 + (1 - y) * down**2,
            y * up * root + (1 - y) * down / root,
            yes * up - no * down,
            yes * up**2 + no * down**2,
            (up + down) * root * no,
        )


@pytree
@dataclasses.dataclass(frozen=True)
class Poisson(Distribution):
    """Counts with the variance μ."""

    name, support = "poisson", "a whole number from 0 up; for a rate, give its count and an offset"

    def beyond(self, bound: Array, mean: Array, dispersion: Array) -> tuple[Array, Array, Array]:
        """From the upper tail."""
        return _counts_beyond(bound, mean, None)

    def draw(self, key: Array, eta: Array, dispersion: Array) -> Array:
        """Poisson counts."""
        return _draw_counts(key, self.mean(eta))


@pytree
@dataclasses.dataclass(frozen=True)
class NegativeBinomial(Distribution):
    """Counts with the variance μ + αμ², where the dispersion α is 1/θ."""

    name, support, dispersed = "negative_binomial", Poisson.support, True

    def gain(self, eta: Array, dispersion: Array) -> Array:
        """1 / (1 + αμ)."""
        return 1 / (1 + dispersion * self.mean(eta))

    def dispersion_equation(self, y: Array, eta: Array, dispersion: Array, share: Array) -> Array:
        """The likelihood's slope in α."""
        mean, unit = self.mean(eta), jnp.ones_like(dispersion)
        return jax.jvp(lambda alpha: log_probability(y, mean, alpha), (dispersion,), (unit,))[1]

    def beyond(self, bound: Array, mean: Array, dispersion: Array) -> tuple[Array, Array, Array]:
        """From the upper tail."""
        return _counts_beyond(bound, mean, dispersion)

    def draw(self, key: Array, eta: Array, dispersion: Array) -> Array:
        """Poisson counts about gamma means."""
        first, second = jax.random.split(key)
        return _draw_counts(first, Gamma().draw(second, eta, dispersion))


@pytree
@dataclasses.dataclass(frozen=True)
class Gamma(Distribution):
    """Positive amounts with the variance φμ², where the dispersion φ is 1/shape."""

    name, support, dispersed, least_dispersion = "gamma", "above 0", True, 0.75

    def gain(self, eta: Array, dispersion: Array) -> Array:
        """1 / μ."""
        return 1 / self.mean(eta)

    def factor(self, dispersion: Array) -> Array:
        """φ."""
        return dispersion

    def start(self, y: Array) -> Array:
        """log y."""
        return jnp.log(y)

    def contains(self, y: Array) -> Array:
        """Above 0."""
        return y > 0

    def dispersion_equation(self, y: Array, eta: Array, dispersion: Array, share: Array) -> Array:
        """Pearson's: Σr² = n − p."""
        return self.pearson(y, eta, dispersion) ** 2 - share

    def beyond(self, bound: Array, mean: Array, dispersion: Array) -> tuple[Array, Array, Array]:
        """A gamma variable is at most x when a Poisson count with the mean x reaches its shape."""
        sd = jnp.sqrt(dispersion)
        is_inside = bound * sd > -1
        x = jnp.where(is_inside, 1 + bound * sd, 1) / dispersion
        below, edge = upper_tail(1 / dispersion, x, None)
        share, first = 1 - is_inside * below, is_inside * edge * sd
        return share, first, share + first * (bound + sd)

    def draw(self, key: Array, eta: Array, dispersion: Array) -> Array:
        """Gamma amounts."""
        unit = jax.random.gamma(key, 1 / dispersion, eta.shape, eta.dtype) * dispersion
        return self.mean(eta) * jnp.maximum(unit, jnp.finfo(eta.dtype).tiny ** 0.5)


_BY_NAME = {kind.name: kind() for kind in (Binomial, Poisson, NegativeBinomial, Gamma)}
DISTRIBUTIONS = (NORMAL, *_BY_NAME)


def distribution_named(name: str) -> Distribution | None:
    """The distribution of this name, or None for the normal one, which has its own bases."""
    if not isinstance(name, str) or name not in DISTRIBUTIONS:
        advice = suggestion(str(name), DISTRIBUTIONS, f"choose from {', '.join(DISTRIBUTIONS)}")
        raise ValueError(f"unknown distribution {name!r}; {advice}")
    return _BY_NAME.get(name)


def _bounded(eta: Array) -> Array:
    limit = 0.3 * jnp.finfo(eta.dtype).maxexp
    return jnp.where(eta > limit, limit, jnp.where(eta < -limit, -limit, eta))


def _chances(eta: Array) -> tuple[Array, Array]:
    """1 − μ and μ."""
    odds = jnp.exp(_bounded(eta))
    no = 1 / (1 + odds)
    return no, odds * no


def _counts_beyond(bound: Array, mean: Array, alpha: Any) -> tuple[Array, Array, Array]:
    spread = 1 if alpha is None else 1 + alpha * mean  # variance / mean
    per_sd = per_root(mean * spread)
    sd = mean * spread * per_sd
    least = jnp.maximum(jnp.floor(mean + bound * sd) + 1, 0)
    first = jnp.maximum(least, 1)
    share, edge = poisson_tail(first, mean) if alpha is None else upper_tail(first, mean, alpha)
    share, first = jnp.where(least > 0, share, 1), jnp.where(least > 0, edge * spread * per_sd, 0)
    return share, first, share + first * (least - 1 - mean + spread) * per_sd


def _draw_counts(key: Array, mean: Array) -> Array:
    """JAX draws in float32, which fails large means. Cornish and Fisher's expansion serves them."""
    first, second = jax.random.split(key)
    small = jax.random.poisson(first, jnp.minimum(mean, LARGE_MEAN)).astype(mean.dtype)
    z = jax.random.normal(second, mean.shape, mean.dtype)
    return jnp.where(
        mean < LARGE_MEAN, small, jnp.round(mean + jnp.sqrt(mean) * z + (z**2 - 1) / 6)
    )
