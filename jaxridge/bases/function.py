"""A user's own fit as a base."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.base import Base, BaseResult, MFit, Options, conclude, covariance_of, status_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.basis import Basis, weighted_basis
from jaxridge.engine.decompositions import triangular_root
from jaxridge.engine.linalg import dot, root_or_zero
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.tracing import trace


class _Returned(NamedTuple):
    coef: Array
    errors: Array | None  # a variance, or a covariance
    unweighted: Any = False  # whether the function could not honour the weights


@pytree
@dataclasses.dataclass(frozen=True)
class Function(Base):
    """A JAX function `(X, y) -> coef`, `-> (coef, variance)` or `-> (coef, covariance)`.

    It may take `weights`, `offset` and `precisions` too. The variance is by default RSS / (n − p),
    and the covariance v (X'X)⁻¹. Of a given covariance, rules see the inverse as X'X, and v = 1.
    """

    function: Callable[..., Any]
    is_linear: bool = dataclasses.field(default=True, metadata=STATIC)  # type: ignore[misc]
    takes_weights = False
    allows_any_variance = True  # unless y is normal, it gives its own covariance

    def under(self, distribution: Distribution) -> Base:
        """The same function, whose residuals no longer tell its errors."""
        return dataclasses.replace(self, is_linear=False)

    def pinned(self, rows: Rows) -> Base:
        """The function of whole `Rows`, traced."""
        traced = trace(self._on, rows._replace(offset=rows.y, precisions=rows.y))
        return _TracedFunction(traced, self.is_linear, self._arguments)

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """The function is the judge of that."""

    @property
    def _arguments(self) -> tuple[str, ...]:
        named = inspect.signature(self.function).parameters
        return tuple(name for name in ("weights", "offset", "precisions") if name in named)

    def _on(self, rows: Rows) -> _Returned:
        X, y, counts = rows[:3]
        ones = rows.times(jnp.ones_like(y))
        given = rows._asdict() | {"weights": ones}
        more = {name: given[name] for name in self._arguments}
        if "weights" in more or counts is None:
            return self._call(X, y, **more)
        if more or not self.is_linear:
            return self._call(X, y, **more)._replace(unweighted=jnp.any(ones != 1))
        # Scaling rows by √w is exact for a fit that sees only X'X and X'y. Such a fit is unmoved
        # when the rows, and one more of zeros, are mixed by a reflection.
        scaled = jnp.column_stack([X, y]) * root_or_zero(ones)[:, None]
        found = self._call(scaled[:, :-1], scaled[:, -1])
        normal = np.random.default_rng(0).normal(size=len(y) + 1).astype(y.dtype)
        longer = jnp.pad(jax.lax.stop_gradient(scaled), ((0, 1), (0, 0)))
        mixed = longer - jnp.outer(normal * 2 / (normal @ normal), dot(normal, longer))
        moved = self._call(mixed[:, :-1], mixed[:, -1]).coef - found.coef
        gap = jnp.linalg.norm(dot(scaled[:, :-1], moved))
        differs = gap > jnp.finfo(y.dtype).eps ** 0.4 * jnp.linalg.norm(scaled[:, -1])
        return found._replace(unweighted=differs & jnp.any(ones != 1))

    def _call(self, X: Array, y: Array, **more: Array) -> _Returned:
        found, p = self.function(X, y, **more), X.shape[1]
        errors: Any
        coef, errors = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
        shapes = [(p, p), ()] if self.is_linear else [(p, p)]
        if isinstance(coef, tuple) or np.shape(coef) != (p,) or np.shape(errors) not in shapes:
            wanted = (
                ", or that and one variance or" if self.is_linear else " and, unless y is normal,"
            )
            raise ValueError(
                f"a base function must return coef of shape {(p,)}{wanted} a covariance of shape "
                f"{(p, p)}, not {jax.tree.map(jnp.shape, found)}"
            )
        return _Returned(*jax.tree.map(lambda x: jnp.asarray(x, y.dtype), (coef, errors)))


@pytree
@dataclasses.dataclass(frozen=True)
class _TracedFunction(Base):
    function: Callable[[Rows], _Returned]
    is_linear: bool = dataclasses.field(metadata=STATIC)  # type: ignore[misc]
    arguments: tuple[str, ...] = dataclasses.field(metadata=STATIC)
    takes_weights = False

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        for name in ("offset", "precisions"):
            if getattr(rows, name) is not None and name not in self.arguments:
                raise ValueError(f"these data need a base function with the argument `{name}`")
        ones = jnp.ones_like(rows.y)
        precisions = ones if rows.precisions is None else rows.precisions
        whole = rows._replace(offset=rows.plus_offset(0 * ones), precisions=precisions)
        coef, errors, unweighted = self.function(whole)
        basis, dof = weighted_basis(rows.X, rows.counts), rows.n - len(coef)
        residuals = rows.y - dot(rows.X, coef)
        variance = rows.sum(residuals**2) / jnp.where(dof > 0, dof, jnp.nan)
        # Rules would make a negative k of a negative variance.
        is_negative = False if errors is None else jnp.any(jnp.diag(jnp.atleast_2d(errors)) < 0)
        checks = (Status.UNWEIGHTED, unweighted), (Status.NON_FINITE, is_negative)
        status = status_of(rows, rows.n, False, coef, *checks)
        if errors is None or errors.ndim == 0:
            variance = variance if errors is None else errors
            scale, covariance = root_or_zero(variance), covariance_of(basis, variance)
            fit = MFit(coef, scale, jnp.int32(0), status, variance, ones, covariance, dof)
            return conclude(rows, options, fit, basis, dot(basis.r, coef), residuals)

        errors = (errors + errors.T) / 2  # or rules and tests would read different triangles
        # Factorised from its last corner, the covariance gives an upper triangular R⁻¹.
        r_inverse, r = (x.T[::-1, ::-1] for x in triangular_root(errors[::-1, ::-1]))
        own = Basis(dot(rows.X, r_inverse), r, r_inverse)
        trust = len(coef) / jnp.sum(rows.sum(own.q**2))  # so that the leverages sum to p
        residuals *= jnp.sqrt(trust) if self.is_linear else jnp.nan
        scale = root_or_zero(variance) if self.is_linear else ones[0]
        fit = MFit(coef, scale, jnp.int32(0), status, ones[0], ones, errors, jnp.inf * ones[0])
        first = options.unpenalized
        spread = root_or_zero(jnp.sum(basis.r[first:, first:] ** 2, axis=0) / (rows.n - 1))
        return conclude(
            rows, options, fit, own, dot(r, coef), residuals, trust * ones, False, spread
        )
