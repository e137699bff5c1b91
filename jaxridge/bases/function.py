"""A user's own fit as a base."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.base import Base, BaseResult, MFit, Options, conclude, covariance_of, status_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.engine.basis import weighted_basis
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.tracing import trace


@pytree
@dataclasses.dataclass(frozen=True)
class Function(Base):
    """A JAX function `(X, y) -> coef`, or `-> (coef, variance)`. It may take `weights` too.

    The variance is by default RSS / (n − p), and the covariance is v (X'X)⁻¹.
    """

    function: Callable[..., Any]
    takes_weights = False

    def pinned(self, rows: Rows) -> Base:
        """The function of whole `Rows`, traced."""
        return _TracedFunction(trace(self._on, rows))

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """The function is the judge of that."""

    def _on(self, rows: Rows) -> tuple[Array, Array | None, Array]:
        """The coefficients, any variance, and whether the function could not honour the weights."""
        X, y, counts = rows[:3]
        ones = rows.times(jnp.ones_like(y))
        if "weights" in inspect.signature(self.function).parameters:
            return *self._call(X, y, weights=ones), jnp.array(False)
        if counts is None:
            return *self._call(X, y), jnp.array(False)
        # Scaling rows by √w is exact for a fit that sees only X'X and X'y. Such a fit is unmoved
        # when the rows, and one more of zeros, are mixed by a reflection.
        scaled = jnp.column_stack([X, y]) * root_or_zero(ones)[:, None]
        coef, variance = self._call(scaled[:, :-1], scaled[:, -1])
        normal = np.random.default_rng(0).normal(size=len(y) + 1).astype(y.dtype)
        longer = jnp.pad(jax.lax.stop_gradient(scaled), ((0, 1), (0, 0)))
        mixed = longer - jnp.outer(normal * 2 / (normal @ normal), dot(normal, longer))
        gap = jnp.linalg.norm(
            dot(scaled[:, :-1], self._call(mixed[:, :-1], mixed[:, -1])[0] - coef)
        )
        differs = gap > jnp.finfo(y.dtype).eps ** 0.4 * jnp.linalg.norm(scaled[:, -1])
        return coef, variance, differs & jnp.any(ones != 1)

    def _call(self, X: Array, y: Array, **weights: Array) -> tuple[Array, Array | None]:
        found: Any = self.function(X, y, **weights)
        coef, variance = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
        if (
            isinstance(coef, tuple)
            or jnp.shape(coef) != X.shape[1:]
            or any(map(jnp.ndim, jax.tree.leaves(variance)))
        ):
            raise ValueError(
                f"a base function must return coef of shape {X.shape[1:]}, or that and one "
                f"variance, not {jax.tree.map(jnp.shape, found)}"
            )
        return jax.tree.map(lambda x: jnp.asarray(x, y.dtype), (coef, variance))


@pytree
@dataclasses.dataclass(frozen=True)
class _TracedFunction(Base):
    function: Callable[[Rows], tuple[Array, Array | None, Array]]
    takes_weights = False

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        coef, variance, unweighted = self.function(rows)
        basis, dof = weighted_basis(rows.X, rows.counts), rows.n - len(coef)
        residuals = rows.y - dot(rows.X, coef)
        if variance is None:
            variance = rows.sum(residuals**2) / jnp.where(dof > 0, dof, jnp.nan)
        status = status_of(rows, rows.n, False, coef, (Status.UNWEIGHTED, unweighted))
        weights, covariance = jnp.ones_like(residuals), covariance_of(basis, variance)
        scale = root_or_zero(variance)
        fit = MFit(coef, scale, jnp.int32(0), status, variance, weights, covariance, dof)
        return conclude(rows, options, fit, basis, dot(basis.r, coef), residuals)
