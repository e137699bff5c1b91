"""An estimator is a base fit, a rule for k, a rule for q and a family of shrinkage factors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Base
from jaxridge.bases.function import Function
from jaxridge.bases.losses import Huber
from jaxridge.bases.penalty import mean_k
from jaxridge.estimators.canonical import Canonical, Spectrum, capped


def ridge(c: Canonical | Spectrum, k: Array) -> Array:
    """The ridge family: λ / (λ + k)."""
    return c.eigenvalues / (c.eigenvalues + k)


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator:
    """β̂ = T·(q · family(c, k) · c.coef), where c is the `Canonical` form of the base fit.

    `k` is a number, one for each coordinate, or a function of c that gives either. `q` is a number
    or a function of c and k. `family` gives the factor on each canonical coefficient. `base` may
    be a JAX function `(X, y) -> coef`. `about` is a line for listings.

    >>> mine = Estimator("mine", k=lambda c: c.variance / jnp.max(c.coef**2))
    """

    name: str
    k: Callable[[Canonical], Any] | float | Array = 0.0
    q: Callable[[Canonical, Array], Any] | float | Array = 1.0
    base: Base = Huber()
    family: Callable[[Canonical, Array], Any] = ridge
    about: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"an estimator's first argument is its name, not {self.name!r}")
        if callable(self.base) and not isinstance(self.base, type):
            object.__setattr__(self, "base", Function(self.base))
        if not isinstance(self.base, Base):
            raise TypeError(
                f"base must be one such as Huber(), or a function of X and y, not {self.base!r}"
            )

    def on(self, base: Base, name: str | None = None) -> "Estimator":
        """The same rules on another base."""
        return dataclasses.replace(self, base=base, name=name or self.name)

    @property
    def shrinks(self) -> bool:
        """False for the base fit itself, which needs no eigenvectors."""
        fixed = isinstance(self.k, int | float) and isinstance(self.q, int | float)
        return not (fixed and self.k == 0 and self.q == 1 and self.family is ridge)

    def without_base_fit(self) -> "Estimator | None":
        """For ridge at a given k, the same estimate by a way that needs no unshrunk fit, if any."""
        is_given = not callable(self.k) and not callable(self.q) and jnp.ndim(self.k) == 0
        if not (self.shrinks and is_given and self.family is ridge):
            return None
        base = self.base.ridge(self.k)
        return None if base is None else dataclasses.replace(self, k=0.0, base=base)

    def shrinkage(self, c: Canonical) -> tuple[Array, Array, Array]:
        """k as one number, q, and the factor on each canonical coefficient, q included."""
        k = capped(c, self._checked("k", self.k(c) if callable(self.k) else self.k, c, (), (c.p,)))
        q = self._checked("q", self.q(c, k) if callable(self.q) else self.q, c, ())
        factors = q * self._checked("family", self.family(c, k), c, (c.p,))
        return k if k.ndim == 0 else mean_k(c.eigenvalues, k), q, factors

    def _checked(self, part: str, value: Any, c: Canonical, *shapes: tuple[int, ...]) -> Array:
        if jnp.shape(value) not in shapes:
            raise ValueError(
                f"the {part} of estimator {self.name!r} must have shape "
                f"{' or '.join(map(str, shapes))}, not {jnp.shape(value)}"
            )
        return jnp.asarray(value, c.coef.dtype)
