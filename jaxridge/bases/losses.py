"""Robust losses. Each, with its residual scale, is a base for any estimator."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.engine.pytrees import STATIC, pytree

ScaleName = Literal["mad", "proposal2"]


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss of the standardised residual u, given by its influence function ψ."""

    scale: ScaleName = dataclasses.field(default="mad", kw_only=True, metadata=STATIC)

    def __post_init__(self) -> None:
        if self.scale not in ("mad", "proposal2"):
            raise ValueError(f"scale must be 'mad' or 'proposal2', not {self.scale!r}")
        for name, value in vars(self).items():
            if isinstance(value, float) and not value > 0:
                raise ValueError(f"{type(self).__name__}'s {name} must be positive, not {value}")

    def weight(self, u: Array) -> Array:
        """ψ(u) / u: the weight that IRLS gives a row."""
        raise NotImplementedError

    def psi(self, u: Array) -> Array:
        """ψ(u)."""
        return u * self.weight(u)

    def slope(self, u: Array) -> Array:
        """ψ'(u)."""
        return jax.jvp(self.psi, (u,), (jnp.ones_like(u),))[1]


class Squares(Loss):
    """ψ(u) = u: no row is down-weighted."""

    def weight(self, u: Array) -> Array:
        """One."""
        return jnp.ones_like(u)


@pytree
@dataclasses.dataclass(frozen=True)
class Huber(Loss):
    """ψ(u) = clip(u, −c, c). The default c gives 95% efficiency at normal errors."""

    c: Any = 1.345

    def weight(self, u: Array) -> Array:
        """min(1, c / |u|)."""
        clipped = jnp.abs(u) > self.c
        return jnp.where(clipped, self.c / jnp.where(clipped, jnp.abs(u), 1), 1)

    def psi(self, u: Array) -> Array:
        """clip(u, −c, c)."""
        return jnp.where(u > self.c, self.c, jnp.where(u < -self.c, -self.c, u))


@pytree
@dataclasses.dataclass(frozen=True)
class Bisquare(Loss):
    """Tukey's loss, which ignores rows beyond c. The default c gives 95% efficiency."""

    c: Any = 4.685

    def weight(self, u: Array) -> Array:
        """(1 − (u/c)²)² up to c, then 0."""
        return self._room(u) ** 2

    def rho(self, u: Array) -> Array:
        """The loss itself, scaled to rise from 0 to 1."""
        return 1 - self._room(u) ** 3

    def _room(self, u: Array) -> Array:
        return 1 - jnp.where(jnp.abs(u) < self.c, u * (1 / self.c), 1) ** 2


@pytree
@dataclasses.dataclass(frozen=True)
class Hampel(Loss):
    """ψ rises to a, stays there until b, and falls to zero at c. The defaults are MASS's."""

    a: Any = 2.0
    b: Any = 4.0
    c: Any = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        corners = self.a, self.b, self.c
        if all(isinstance(x, float) for x in corners) and not self.a <= self.b < self.c:
            raise ValueError(f"Hampel needs a <= b < c, not {corners}")

    def weight(self, u: Array) -> Array:
        """Huber's weight at a, tapered linearly between b and c."""
        return Huber(self.a).weight(u) * jnp.clip((self.c - jnp.abs(u)) / (self.c - self.b), 0, 1)
