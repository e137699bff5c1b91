"""An estimator is a base fit, a rule for k, a rule for q and a family of shrinkage factors."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Base
from jaxridge.bases.losses import Huber
from jaxridge.bases.penalised import Penalised
from jaxridge.estimators.canonical import Canonical, Spectrum, capped


def ridge(c: Canonical | Spectrum, k: Array) -> Array:
    """The ridge family: λ / (λ + k)."""
    return c.eigenvalues / (c.eigenvalues + k)


@dataclasses.dataclass(frozen=True, eq=False)
class Estimator:
    """β̂ = T·(q · family(c, k) · c.coef), where c is the `Canonical` form of the base fit.

    `k` is a number or a function of c. `q` is a number or a function of c and k. `family` gives
    the factor on each canonical coefficient. `about` is a line for listings.

    >>> mine = Estimator("mine", k=lambda c: c.variance / jnp.max(c.coef**2))
    """

    name: str
    k: Callable[[Canonical], Any] | float | Array = 0.0
    q: Callable[[Canonical, Array], Any] | float | Array = 1.0
    base: Base | Penalised = Huber()
    family: Callable[[Canonical, Array], Any] = ridge
    about: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"an estimator's first argument is its name, not {self.name!r}")
        if not isinstance(self.base, Base | Penalised):
            raise TypeError(f"base must be one such as Huber() or MM(), not {self.base!r}")
        if isinstance(self.base, Penalised) and self.shrinks:
            raise ValueError("a penalised fit takes no further rule; give its k as Penalised(k)")

    def on(self, base: Base, name: str | None = None) -> "Estimator":
        """The same rules on another base."""
        return dataclasses.replace(self, base=base, name=name or self.name)

    @property
    def shrinks(self) -> bool:
        """False for the base fit itself, which needs no eigenvectors."""
        fixed = isinstance(self.k, int | float) and isinstance(self.q, int | float)
        return not (fixed and self.k == 0 and self.q == 1 and self.family is ridge)

    def shrinkage(self, c: Canonical) -> tuple[Array, Array, Array]:
        """k, q, and the factor on each canonical coefficient, q included."""
        k = capped(c, self._checked("k", self.k(c) if callable(self.k) else self.k, c, ()))
        q = self._checked("q", self.q(c, k) if callable(self.q) else self.q, c, ())
        return k, q, q * self._checked("family", self.family(c, k), c, (c.p,))

    def _checked(self, part: str, value: Any, c: Canonical, shape: tuple[int, ...]) -> Array:
        if jnp.shape(value) != shape:
            raise ValueError(
                f"the {part} of estimator {self.name!r} must have shape {shape}, "
                f"not {jnp.shape(value)}"
            )
        return jnp.asarray(value, c.coef.dtype)
