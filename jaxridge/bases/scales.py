"""Residual scales. Each is the root of an equation in the residuals, whose rows come first."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.folds import counted_sum
from jaxridge.engine.linalg import counted, standardise
from jaxridge.engine.median import middle_gradient, middle_sizes, middle_sizes_of_one
from jaxridge.engine.pytrees import pytree

NORMAL_MAD = 0.6745  # as R's MASS::rlm rounds it

Counts = Array | None


class Scale:
    """What IRLS needs of a scale."""

    def update(self, residuals: Array, guess: Array, counts: Counts) -> tuple[Array, Array]:
        """The scale of the residuals, or a step toward it; and its gradient in them."""
        raise NotImplementedError

    def near(self, residuals: Array, scale: Array, counts: Counts) -> "Scale":
        """A scale that equals this one around one data set's root, and has an `equation`."""
        return self

    def equation(self, residuals: Array, scale: Array, counts: Counts) -> Array:
        """Zero at the scale of one data set's residuals."""
        raise NotImplementedError


@pytree
@dataclasses.dataclass(frozen=True)
class Mad(Scale):
    """median|r| / 0.6745."""

    def update(self, residuals: Array, guess: Array, counts: Counts) -> tuple[Array, Array]:
        """The exact scale, and its gradient."""
        lower, upper = middle_sizes(residuals, counts, guess * NORMAL_MAD)
        gradient = middle_gradient(residuals, counts, lower, upper) * (1 / NORMAL_MAD)
        return (lower + upper) / (2 * NORMAL_MAD), gradient

    def near(self, residuals: Array, scale: Array, counts: Counts) -> "_Linear":
        """While the same rows stay in the middle, the median is linear."""
        middle = middle_sizes_of_one(residuals, counts, scale * NORMAL_MAD)
        return _Linear(middle_gradient(residuals, lax.stop_gradient(counts), *middle) / NORMAL_MAD)


@pytree
@dataclasses.dataclass(frozen=True)
class _Linear(Scale):
    gradient: Array

    def equation(self, residuals: Array, scale: Array, counts: Counts) -> Array:
        return jnp.sum(self.gradient * residuals) - scale


@pytree
@dataclasses.dataclass(frozen=True)
class Known(Scale):
    """A scale that stays as given."""

    value: Any

    def update(self, residuals: Array, guess: Array, counts: Counts) -> tuple[Array, Array]:
        """The value, which no residual moves."""
        return jnp.broadcast_to(self.value, guess.shape), jnp.zeros_like(residuals)

    def equation(self, residuals: Array, scale: Array, counts: Counts) -> Array:
        """The distance from the value."""
        return self.value - scale


@pytree
@dataclasses.dataclass(frozen=True)
class MScale(Scale):
    """The s at which Σχ(r/s) = target, where χ is a method of the loss."""

    loss: Any
    target: Any

    def update(self, residuals: Array, guess: Array, counts: Counts) -> tuple[Array, Array]:
        """Two Newton steps in 1/s², in which the sum is concave; and the root's gradient."""
        for _ in range(2):
            u = standardise(residuals, guess)
            spread = counted_sum(counts, lambda u: u * self._slope(u), u) + jnp.finfo(u.dtype).eps
            growth = 1 + 2 * (self.target - counted_sum(counts, self.loss.chi, u)) / spread
            guess = guess / jnp.sqrt(jnp.clip(growth, 1 / 16, 100))
        return guess, counted(counts, self._slope(u) * (1 / spread))

    def equation(self, residuals: Array, scale: Array, counts: Counts) -> Array:
        """Σχ(r/s) − target."""
        return counted_sum(counts, self.loss.chi, standardise(residuals, scale)) - self.target

    def _slope(self, u: Array) -> Array:
        return jax.jvp(self.loss.chi, (u,), (jnp.ones_like(u),))[1]


def clipped_normal_variance(c: Any) -> Array:
    """E clip(Z, −c, c)² for a standard normal Z."""
    tails = lax.erfc(c / 2**0.5)
    return 1 - tails + c**2 * tails - c * jnp.exp(-(c**2) / 2) * (2 / jnp.pi) ** 0.5
