"""Residual scales. Each is the root of an equation in the residuals, whose rows come first."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm

from jaxridge.bases.losses import Bisquare, Huber, Loss
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import stored
from jaxridge.engine.median import neighbours_of_rank
from jaxridge.engine.pytrees import pytree

NORMAL_MAD = 0.6745  # as R's MASS::rlm rounds it


class Scale(Protocol):
    """What IRLS needs of a scale."""

    def update(self, residuals: Array, guess: Array) -> tuple[Array, Array]:
        """The scale of (n, lanes) residuals, or a step toward it; and its gradient in them."""

    def equation(self, residuals: Array, scale: Array) -> Array:
        """Zero at the scale of one data set's residuals."""


@pytree
@dataclasses.dataclass(frozen=True)
class Mad:
    """median|r| / 0.6745."""

    def update(self, residuals: Array, guess: Array) -> tuple[Array, Array]:
        """The exact scale, and its gradient."""
        sizes = jnp.abs(residuals)
        lower, upper = neighbours_of_rank(residuals, len(sizes) // 2, guess * NORMAL_MAD)
        lower = upper if len(sizes) % 2 else lower
        signs = jnp.where((sizes == lower) | (sizes == upper), jnp.where(residuals < 0, -1, 1), 0)
        signs = signs.astype(sizes.dtype)
        return (lower + upper) / (2 * NORMAL_MAD), signs / (NORMAL_MAD * (2 - len(sizes) % 2))

    def equation(self, residuals: Array, scale: Array) -> Array:
        """The middle rows are those nearest the known median, so none is selected again."""
        sizes = jnp.abs(residuals)
        fixed, median = lax.stop_gradient((sizes, scale * NORMAL_MAD))
        rows = jnp.arange(len(sizes))
        middle = rows == jnp.argmin(jnp.abs(fixed - median))
        if len(sizes) % 2 == 0:
            partner = 2 * median - jnp.sum(fixed, where=middle)
            middle |= rows == jnp.argmin(jnp.where(middle, jnp.inf, jnp.abs(fixed - partner)))
        return jnp.mean(sizes, where=middle) - scale * NORMAL_MAD


@pytree
@dataclasses.dataclass(frozen=True)
class Known:
    """A scale that stays as given."""

    value: Any

    def update(self, residuals: Array, guess: Array) -> tuple[Array, Array]:
        """The value, which no residual moves."""
        return jnp.broadcast_to(self.value, guess.shape), jnp.zeros_like(residuals)

    def equation(self, residuals: Array, scale: Array) -> Array:
        """The distance from the value."""
        return self.value - scale


@pytree
@dataclasses.dataclass(frozen=True)
class MScale:
    """The s at which Σχ(r/s) = target, with χ = ψ² for Huber's loss and χ = ρ for the bisquare."""

    loss: Huber | Bisquare
    target: Any

    def update(self, residuals: Array, guess: Array) -> tuple[Array, Array]:
        """Two Newton steps in 1/s², in which the sum is concave; and the root's gradient."""
        for _ in range(2):
            u = stored(standardise(residuals, guess))
            spread = row_sum(lambda u: u * self._slope(u), u) + jnp.finfo(u.dtype).eps
            growth = 1 + 2 * (self.target - row_sum(self._chi, u)) / spread
            guess = stored(guess * lax.rsqrt(jnp.clip(growth, 1 / 16, 100)))
        return guess, self._slope(u) * (1 / spread)

    def equation(self, residuals: Array, scale: Array) -> Array:
        """Σχ(r/s) − target."""
        return jnp.sum(self._chi(standardise(residuals, scale)), axis=0) - self.target

    def _chi(self, u: Array) -> Array:
        return self.loss.rho(u) if isinstance(self.loss, Bisquare) else self.loss.psi(u) ** 2

    def _slope(self, u: Array) -> Array:
        return jax.jvp(self._chi, (u,), (jnp.ones_like(u),))[1]


def scale_of(loss: Loss, dof: int) -> Scale:
    """The scale that a loss names. Proposal 2 clips at Huber's own c, or else at the default."""
    if loss.scale == "mad":
        return Mad()
    c = loss.c if isinstance(loss, Huber) else Huber().c
    tails = 2 * norm.cdf(-c)
    return MScale(Huber(c), dof * (1 - tails + c**2 * tails - 2 * c * norm.pdf(c)))


def standardise(residuals: Array, scale: Array) -> Array:
    """r / s, kept finite however absurd a residual is."""
    u, limit = residuals * (1 / scale), jnp.finfo(residuals.dtype).eps ** -2
    return jnp.where(u > limit, limit, jnp.where(u < -limit, -limit, u))
