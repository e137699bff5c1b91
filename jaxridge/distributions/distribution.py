"""A distribution with its link, and all that follows from its log density."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.distributions import quadrature
from jaxridge.distributions.links import Link, as_link
from jaxridge.distributions.supports import SUPPORTS, Support
from jaxridge.engine.forward import by_forward_slopes
from jaxridge.engine.linalg import per_root
from jaxridge.engine.tracing import elementwise
from jaxridge.spelling import suggestion

_FUNCTIONS = ("link", "log_density")  # the parts that may hold arrays


class Clipped(NamedTuple):
    """Huber's ψ of a standardised score r, and its moments under the distribution."""

    psi: Array
    square: Array  # ψ²
    weight: Array  # ψ / r
    mean: Array  # E ψ
    mean_square: Array  # E ψ²
    mean_product: Array  # E ψr


class Distribution:
    """The distribution of a response about its mean, and the link to that mean.

    Args:
        name: For tables and messages.
        log_density: An elementwise JAX function `(y, mean, dispersion)`. It is the whole log
            density, constants included.
        support: "real", "positive", "unit" (between 0 and 1), "counts" or "binary".
        link: A name in `LINKS`, or a JAX function from η to the mean. By default the identity, the
            log or the logit, as suits the support.
        dispersed: Whether to fit the dispersion, which is positive. If not, it is 1.
        draw: A JAX function `(key, mean, dispersion)` that draws a y for each mean. Without one,
            studies invert the distribution function.

    Every method is derived from these, and is elementwise. The built-in distributions override
    some with closed forms, for speed.
    """

    name: str
    support: Support
    link: Link
    dispersed = False
    is_exponential = False  # the score is a multiple of y − μ
    dispersion_is_factor = False  # of the variance. Pearson's estimate and Student's t then serve
    has_likelihood = True
    least_dispersion = 0.75  # as a power of the floating type's precision
    most_dispersion = np.inf  # that a study can draw from

    def __init__(
        self,
        name: str,
        log_density: Callable[[Array, Array, Array], Array],
        support: str,
        link: Any = None,
        dispersed: bool = False,
        draw: Callable[[Array, Array, Array], Array] | None = None,
    ) -> None:
        if not isinstance(name, str) or not callable(log_density):
            raise TypeError("a Distribution needs a name, then log_density(y, mean, dispersion)")
        if not isinstance(support, str) or support not in SUPPORTS:
            advice = suggestion(support, SUPPORTS, f"choose from {', '.join(SUPPORTS)}")
            raise ValueError(f"unknown support {support!r}; {advice}")
        self.name, self.support, self.dispersed = name, SUPPORTS[support], bool(dispersed)
        self.link = self.support.link if link is None else as_link(link)
        # Near Poisson's limit, the usual formulas for counts are differences of huge terms.
        self.least_dispersion = 0.35 if self.support.is_discrete else 0.75
        vars(self).update(log_density=log_density, **({"draw": draw} if draw else {}))

    def __init_subclass__(cls) -> None:
        _register(cls)

    def __repr__(self) -> str:
        return f"<Distribution {self.name!r} with the {self.link.name} link>"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.name, self.link.name))

    def replace(self, **changes: Any) -> Self:
        """A copy with other attributes."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def pinned(self, dtype: Any) -> Self:
        """The distribution as a pytree, with any user's code as it computes now."""
        pinned = self.replace(link=self.link.pinned(dtype))
        if self.is_own:
            vars(pinned).pop("draw", None)
            vars(pinned)["log_density"] = elementwise(self.log_density, dtype, arguments=3)
        return pinned

    @property
    def is_own(self) -> bool:
        """Whether the log density is a user's."""
        return "log_density" in vars(self)

    @property
    def is_linear(self) -> bool:
        """Whether y is η plus an error, so that y may be shifted and scaled."""
        return False

    @property
    def is_constrained(self) -> bool:
        """Whether some η gives a mean outside the support."""
        (low, high), (least, most) = self.link.limits, self.support.link.limits
        return low < least or high > most or self.link.name in ("inverse", "sqrt", "given")

    @property
    def quasi(self) -> "Distribution | None":
        """The distribution with this variance times a free factor, if this one has none to fit."""
        return None

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        """ℓ."""
        raise NotImplementedError

    def mean(self, eta: Array) -> Array:
        """μ, or NaN if that lies outside the support."""
        mean = self.link.mean(eta)
        return self.support.inside(mean) if self.is_constrained or self.is_own else mean

    def predictor(self, mean: Array) -> Array:
        """η."""
        return self.link.predictor(mean)

    def slope(self, eta: Array) -> Array:
        """dμ/dη."""
        return self.link.slope(eta)

    def score(self, y: Array, eta: Array, dispersion: Any) -> Array:
        """u = ∂ℓ/∂η."""
        return self._score_in_mean(y, self.mean(eta), dispersion) * self.slope(eta)

    def dispersion_score(self, y: Array, eta: Array, dispersion: Array, share: Any) -> Array:
        """∂ℓ/∂d. `share` is (n − p) / n, for equations that allow for the fitted coefficients."""
        return slope_of(lambda d: self.log_density(y, self.mean(eta), d), dispersion)

    def curvature(self, eta: Array, dispersion: Any) -> Array:
        """|∂²ℓ/∂η²| at y = μ: the information of an exponential family, and a guide to others'."""
        mean = self.mean(eta)
        if self.support.is_discrete:  # a density need not be defined between whole numbers
            below, above = (
                self._score_in_mean(jnp.floor(mean) + step, mean, dispersion) for step in (0, 1)
            )
            in_mean = above - below
        else:
            in_mean = slope_of(lambda m: self._score_in_mean(mean, m, dispersion), mean)
        return jnp.abs(in_mean * self.slope(eta)) * jnp.abs(self.slope(eta))

    def information(self, eta: Array, dispersion: Any) -> Array:
        """The working weight W = E u²."""
        if self.is_exponential:
            return self.curvature(eta, dispersion)
        return self._expect(_squared_score, eta, dispersion)[0]

    def variance(self, eta: Array, dispersion: Any) -> Array:
        """That of y."""
        if self.is_exponential:
            return self.link.slope(eta) / self.curvature(eta, dispersion) * self.slope(eta)
        return self._expect(_squared_residual, eta, dispersion)[0]

    def factor(self, dispersion: Any) -> Any:
        """The v that rules see for maximum likelihood."""
        return dispersion if self.dispersion_is_factor else 1.0

    def standardisation(self, eta: Array, dispersion: Any) -> Array:
        """√W, with the sign of dμ/dη. In an exponential family, u over it is Pearson's r."""
        return jnp.sqrt(self.information(eta, dispersion)) * jnp.sign(self.slope(eta))

    def clipped(self, y: Array, eta: Array, dispersion: Any, root: Array, c: Any) -> Clipped:
        """Huber's ψ at c of r = u / `root`, where `root` is the `standardisation`."""
        r = self.score(y, eta, dispersion) / root
        psi = _clip(r, c)
        moments = self.clipped_moments(eta, dispersion, root, c)
        return Clipped(psi, psi**2, c / jnp.maximum(jnp.abs(r), c), *moments)

    def clipped_moments(self, eta: Array, dispersion: Any, root: Array, c: Any) -> list[Array]:
        """E ψ, E ψ² and E ψr."""
        return self._expect(_psi_terms, eta, dispersion, root, c)

    def pearson(self, y: Array, eta: Array, dispersion: Any) -> Array:
        """(y − μ) / sd(y)."""
        return (y - self.mean(eta)) * per_root(self.variance(eta, dispersion))

    def deviance(self, y: Array, eta: Array, dispersion: Any) -> Array:
        """Twice the log density at the mean y, less that at η's; and at least 0."""
        best, fitted = (self.support.inside(mean) for mean in (y, self.mean(eta)))
        gap = self.log_density(y, best, dispersion) - self.log_density(y, fitted, dispersion)
        return 2 * jnp.maximum(gap, 0)

    def quantile(self, share: Array, mean: Array, dispersion: Any) -> Array:
        """The least y with this share of the probability at or below it."""
        return quadrature.quantile(
            self.support, lambda y: self.log_density(y, mean, dispersion), mean, share
        )

    def draw(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """A random y for each mean."""
        shares = jax.random.uniform(key, mean.shape, mean.dtype, jnp.finfo(mean.dtype).eps)
        return self.quantile(shares, mean, dispersion)

    def _score_in_mean(self, y: Array, mean: Array, dispersion: Any) -> Array:
        return slope_of(lambda m: self.log_density(y, m, dispersion), mean)

    def _expect(self, terms: Callable[..., list[Array]], eta: Array, *more: Any) -> list[Array]:
        """The expectation of each of `terms(self, y, η, dispersion, ...)`."""

        def integrate(own: Distribution, eta: Array, dispersion: Array, *more: Array) -> Any:
            mean = own.mean(eta) + 0 * dispersion
            return quadrature.expectation(
                own.support,
                lambda y: own.log_density(y, mean, dispersion),
                mean,
                lambda y: terms(own, y, eta, dispersion, *more),
            )[1]

        return by_forward_slopes(integrate, self, eta, *(jnp.asarray(x, eta.dtype) for x in more))


def slope_of(function: Callable[[Array], Array], at: Array) -> Array:
    """The derivative of an elementwise function."""
    return jax.jvp(function, (at,), (jnp.ones_like(at),))[1]


def _squared_score(own: Distribution, y: Array, eta: Array, dispersion: Array) -> list[Array]:
    return [own.score(y, eta, dispersion) ** 2]


def _squared_residual(own: Distribution, y: Array, eta: Array, dispersion: Array) -> list[Array]:
    return [(y - own.mean(eta)) ** 2]


def _psi_terms(
    own: Distribution, y: Array, eta: Array, dispersion: Array, root: Array, c: Array
) -> list[Array]:
    r = own.score(y, eta, dispersion) / root
    return [psi := _clip(r, c), psi**2, psi * r]


def _clip(r: Array, c: Any) -> Array:
    return jnp.where(r > c, c, jnp.where(r < -c, -c, r))


def _register(cls: type[Distribution]) -> None:
    """As a pytree of an instance's own attributes."""

    def flatten(own: Distribution) -> tuple[list[Any], Any]:
        functions = {name: x for name, x in vars(own).items() if name in _FUNCTIONS}
        return [functions], (cls, *(x for x in vars(own).items() if x[0] not in _FUNCTIONS))

    def unflatten(settings: Any, children: Any) -> Distribution:
        own = object.__new__(settings[0])
        vars(own).update(settings[1:], **children[0])
        return own

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)


_register(Distribution)
