"""Robust losses. Each, with its residual scale, is a base: the M fit that IRLS reaches."""

import dataclasses
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Base, BaseResult, Options
from jaxridge.bases.irls import conclude_m_fit, differentiable, equations_of, irls
from jaxridge.bases.least_squares import project
from jaxridge.bases.quasi_likelihood import QuasiLikelihood
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import Mad, MScale, Scale, clipped_normal_variance
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.basis import weighted_basis
from jaxridge.engine.linalg import fitted
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.tracing import elementwise

HUBER_C = 1.345
ScaleName = Literal["mad", "proposal2"]


def require_positive(base: Base, *names: str) -> None:
    """Refuse constants that are plain numbers, and not positive."""
    for name in names:
        if isinstance(value := getattr(base, name), Real) and not float(value) > 0:
            raise ValueError(f"{type(base).__name__}'s {name} must be positive, not {value}")


@dataclasses.dataclass(frozen=True)
class Loss(Base):
    """A loss of the standardised residual u. For your own, subclass it and define `weight`."""

    scale: ScaleName = dataclasses.field(default="mad", kw_only=True, metadata=STATIC)

    def __post_init__(self) -> None:
        if self.scale not in ("mad", "proposal2"):
            raise ValueError(f"scale must be 'mad' or 'proposal2', not {self.scale!r}")
        # An integer in a user's loss may be a count or a switch.
        is_ours = type(self).__module__ == __name__
        require_positive(
            self, *(n for n, x in vars(self).items() if is_ours or isinstance(x, float))
        )

    def weight(self, u: Array) -> Array:
        """ψ(u) / u: the weight that IRLS gives a row."""
        raise NotImplementedError

    def psi(self, u: Array) -> Array:
        """ψ(u)."""
        return u * self.weight(u)

    def slope(self, u: Array) -> Array:
        """ψ'(u)."""
        return jax.jvp(self.psi, (u,), (jnp.ones_like(u),))[1]

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Reweight from least squares, with the scale found afresh at every step."""
        basis = weighted_basis(rows.X, rows.counts)
        scale = self._scale(rows.n - rows.X.shape[1], rows.y.dtype)
        q, equations = basis.q, equations_of(rows, basis.amplification, self, scale)
        start = project(rows, q, rows.y)
        root = irls(q, equations, start, rows.mean(jnp.abs(rows.y - fitted(q, start))))
        return conclude_m_fit(rows, options, basis, equations, differentiable(q, equations, root))

    def pinned(self, rows: Rows) -> Base:
        """A user's loss becomes its two functions, traced."""
        if type(self).__module__ == __name__:
            return self
        weight, psi = (elementwise(function, rows.y.dtype) for function in (self.weight, self.psi))
        return _TracedLoss(weight, psi, self._clip(), scale=self.scale)

    def _scale(self, dof: Any, dtype: Any) -> Scale:
        if self.scale == "mad":
            return Mad()
        c = jnp.asarray(self._clip(), dtype)
        return MScale(Huber(c), dof * clipped_normal_variance(c))

    def _clip(self) -> Any:
        """Where Huber's proposal 2 clips the residuals."""
        return HUBER_C


@pytree
@dataclasses.dataclass(frozen=True)
class Huber(Loss):
    """ψ(u) = clip(u, −c, c). The default c gives 95% efficiency at normal errors."""

    c: Any = HUBER_C

    def weight(self, u: Array) -> Array:
        """min(1, c / |u|)."""
        clipped = jnp.abs(u) > self.c
        return jnp.where(clipped, self.c / jnp.where(clipped, jnp.abs(u), 1), 1)

    def psi(self, u: Array) -> Array:
        """clip(u, −c, c)."""
        return jnp.where(u > self.c, self.c, jnp.where(u < -self.c, -self.c, u))

    def chi(self, u: Array) -> Array:
        """ψ², which proposal 2 sums."""
        return self.psi(u) ** 2

    def under(self, distribution: Distribution) -> Base:
        """The robust quasi-likelihood fit, unless a subclass has changed the loss."""
        if type(self) is not Huber:
            return super().under(distribution)
        return QuasiLikelihood(self.c, distribution=distribution)

    def _clip(self) -> Any:
        return self.c


@pytree
@dataclasses.dataclass(frozen=True)
class SmoothHuber(Loss):
    """ψ(u) = c·tanh(u/c), from the loss log cosh. The default c gives 95% efficiency.

    Its ψ' is continuous, so A² and the rules for k do not jump as c or the data move.
    """

    c: Any = 1.2047

    def weight(self, u: Array) -> Array:
        """tanh(v) / v at v = u/c. Near zero, its series keeps the derivatives accurate."""
        v = u * (1 / self.c)
        is_small = jnp.abs(v) < jnp.finfo(v.dtype).eps ** 0.25
        small, large = jnp.where(is_small, v, 0), jnp.where(is_small, 1, v)
        return jnp.where(is_small, 1 - small**2 / 3, jnp.tanh(large) / large)

    def psi(self, u: Array) -> Array:
        """c·tanh(u/c)."""
        return self.c * jnp.tanh(u * (1 / self.c))


@pytree
@dataclasses.dataclass(frozen=True)
class Bisquare(Loss):
    """Tukey's loss, which ignores rows beyond c. The default c gives 95% efficiency."""

    c: Any = 4.685

    def weight(self, u: Array) -> Array:
        """(1 − (u/c)²)² up to c, then 0."""
        return self._room(u) ** 2

    def chi(self, u: Array) -> Array:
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
        if all(isinstance(x, Real) for x in corners) and not self.a <= self.b < self.c:
            raise ValueError(f"Hampel needs a <= b < c, not {corners}")

    def weight(self, u: Array) -> Array:
        """Huber's weight at a, tapered linearly between b and c."""
        return Huber(self.a).weight(u) * jnp.clip((self.c - jnp.abs(u)) / (self.c - self.b), 0, 1)


@pytree
@dataclasses.dataclass(frozen=True)
class _TracedLoss(Loss):
    traced_weight: Callable[[Array], Array]
    traced_psi: Callable[[Array], Array]
    clip: Any

    def weight(self, u: Array) -> Array:
        return self.traced_weight(u)

    def psi(self, u: Array) -> Array:
        return self.traced_psi(u)

    def _clip(self) -> Any:
        return self.clip
