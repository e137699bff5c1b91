"""An estimator is a base fit, a rule for k, a rule for q and a family of shrinkage factors."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.base import Base, base_under
from jaxridge.bases.function import Function
from jaxridge.bases.losses import Huber
from jaxridge.bases.penalty import mean_k
from jaxridge.estimators.canonical import Canonical, Spectrum, capped


def ridge(c: Canonical | Spectrum, k: Array) -> Array:
    """The ridge family: λ / (λ + k)."""
    return c.eigenvalues / (c.eigenvalues + k)


@dataclasses.dataclass(frozen=True, eq=False)
class Family:
    """A family with a second parameter, which results then report.

    `factors(c, k, d)` gives the factor on each coefficient. `d` is a number or a rule `d(c, k)`.
    """

    factors: Callable[[Canonical, Array, Array], Any]
    d: Callable[[Canonical, Array], Any] | float | Array

    def __call__(self, c: Canonical, k: Array) -> Array:
        """The factors at this k."""
        return self.factors(c, k, _value(self.d, c, k))


class Shrinkage(NamedTuple):
    """What an estimator makes of one data set."""

    k: Array  # as one number
    q: Array
    d: Array
    factors: Array  # on each canonical coefficient, q included
    coef: Array | None  # unless it is the base's estimate times those factors


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator:
    """β̂ = T·(q · family(c, k) · c.coef), where c is the `Canonical` form of the base fit.

    `k` is a number, one for each coordinate, or a function of c that gives either. `q` is a number
    or a function of c and k. `family` gives the factor on each canonical coefficient. `base` may
    be a JAX function `(X, y) -> coef`. `about` is a line for listings. `coef` is any function of c
    that gives p coefficients in X's coordinates; they take the place of the base's estimate.

    >>> mine = Estimator("mine", k=lambda c: c.variance / jnp.max(c.coef**2))
    """

    name: str
    k: Callable[[Canonical], Any] | float | Array = 0.0
    q: Callable[[Canonical, Array], Any] | float | Array = 1.0
    base: Base = Huber()
    family: Callable[[Canonical, Array], Any] = ridge
    about: str = ""
    coef: Callable[[Canonical], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"an estimator's first argument is its name, not {self.name!r}")
        if callable(self.base) and not isinstance(self.base, type):
            object.__setattr__(self, "base", Function(self.base))
        if not isinstance(self.base, Base):
            raise TypeError(
                f"base must be one such as Huber(), or a function of X and y, not {self.base!r}"
            )
        if not (self.coef is None or callable(self.coef)):
            raise TypeError(f"coef must be a function of the canonical form, not {self.coef!r}")

    def on(self, base: Base, name: str | None = None) -> "Estimator":
        """The same rules on another base."""
        return dataclasses.replace(self, base=base, name=name or self.name)

    @property
    def shrinks(self) -> bool:
        """False for the base fit itself, which needs no eigenvectors."""
        fixed = isinstance(self.k, int | float) and isinstance(self.q, int | float)
        return not (fixed and self.k == 0 and self.q == 1 and self._is_ridge)

    def without_base_fit(self) -> "Estimator | None":
        """For ridge at a given k, the same estimate by a way that needs no unshrunk fit, if any."""
        is_given = not callable(self.k) and not callable(self.q) and jnp.ndim(self.k) == 0
        if not (self.shrinks and is_given and self._is_ridge):
            return None
        base = self.base.ridge(self.k)
        return None if base is None else dataclasses.replace(self, k=0.0, base=base)

    def unshrunk(self, distribution: Any) -> "Estimator | None":
        """The fit without a penalty that gives its standard errors, if there is one.

        If that is its own base, it is the estimator itself.
        """
        own = base_under(self.base, distribution)
        base = own.unshrunk()
        if base is None:
            return None
        return self if base is own else Estimator(self.name, base=base)

    def refuse_rescaling(self, remedy: str) -> None:
        """Raise ValueError if it would estimate something else on rescaled data."""
        if getattr(self.coef, "depends_on_units", False):
            raise ValueError(
                f"the restrictions of {self.name!r} would mean something else on rescaled data; "
                f"use {remedy}"
            )

    def shrinkage(self, c: Canonical) -> Shrinkage:
        """Apply the rules."""
        k = capped(c, self._checked("k", _value(self.k, c), c, (), (c.p,)))
        q = self._checked("q", _value(self.q, c, k), c, ())
        if isinstance(self.family, Family):
            d = self._checked("d", _value(self.family.d, c, k), c, (), (c.p,))
            factors = self.family.factors(c, k, d)
        else:
            d, factors = jnp.full_like(q, jnp.nan), self.family(c, k)
        factors = q * self._checked("family", factors, c, (c.p,))
        coef = self.coef and c.shrunk(self._checked("coef", self.coef(c), c, (c.p,)), factors)
        return Shrinkage(mean_k(c.eigenvalues, k) if k.ndim else k, q, d.mean(), factors, coef)

    @property
    def _is_ridge(self) -> bool:
        return self.family is ridge and self.coef is None

    def _checked(self, part: str, value: Any, c: Canonical, *shapes: tuple[int, ...]) -> Array:
        if np.shape(value) not in shapes:
            raise ValueError(
                f"the {part} of estimator {self.name!r} must have shape "
                f"{' or '.join(map(str, shapes))}, not {np.shape(value)}"
            )
        return jnp.asarray(value, c.coef.dtype)


def _value(part: Any, *known: Any) -> Any:
    return part(*known) if callable(part) else part
