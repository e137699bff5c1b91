"""The unshrunken fits that estimators start from."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxridge.bases.basis import Basis, factorise
from jaxridge.bases.irls import ZERO_SCALE, Problem, Root, differentiable, irls, pose
from jaxridge.bases.losses import Huber, Loss, Squares
from jaxridge.bases.mm import MM, mm_fit, remoteness, tempered_basis
from jaxridge.bases.scales import Known, scale_of, standardise
from jaxridge.bases.status import Status, first_status, succeeded
from jaxridge.engine.derivatives import guarded
from jaxridge.engine.linalg import dot, stored, total
from jaxridge.engine.pytrees import pytree

EXACT_ROW = 100  # a row fits exactly within this many times its rounding error


@pytree
@dataclasses.dataclass(frozen=True)
class LeastSquares:
    """Ordinary least squares, with the variance RSS / (n − p)."""


Base = LeastSquares | Loss | MM


class MFit(NamedTuple):
    """An unshrunken fit. `variance` is A², or σ̂² for least squares; `weights` are IRLS's."""

    coef: Array
    scale: Array
    iterations: Array
    status: Array
    variance: Array
    weights: Array


class Fitted(NamedTuple):
    """A fit, with what the canonical form needs besides."""

    fit: MFit
    basis: Basis
    coordinates: Array
    residuals: Array  # Huber's pseudo-residuals, on which least squares gives the robust fit
    basis_weights: Array  # the row weights under which the basis is orthonormal


def m_estimate(X: ArrayLike, y: ArrayLike, base: Base = Huber()) -> MFit:  # noqa: B008
    """Fit y (n,) on X (n, p) robustly, as given: no intercept is added and nothing is scaled.

    With the default base this is R's `MASS::rlm`, run to convergence. Trouble with the values is
    reported in `status`; a wrong shape raises.
    """
    X, y = as_data(X, y)
    require_more_rows(*X.shape)
    return guarded(_m_estimate, (X, y), base)[0]


def _m_estimate(data: tuple[Array, Array], base: Base) -> tuple[MFit, Array, Array]:
    fit = fit_base(*data, base).fit
    return fit, ~succeeded(fit.status), is_kinked(base, fit.status)


def as_data(X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """X and y as arrays of one floating type, with their shapes checked."""
    X, y = jnp.asarray(X), jnp.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1] or X.size == 0:
        raise ValueError(f"X must have shape (n, p) and y shape (n,), not {X.shape} and {y.shape}")
    floating = [x.dtype for x in (X, y) if jnp.issubdtype(x.dtype, jnp.inexact)]
    dtype = jnp.promote_types(jnp.result_type(float, *floating), jnp.float32)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"X and y must be real, not {dtype}")
    return X.astype(dtype), y.astype(dtype)


def require_more_rows(n: int, p: int) -> None:
    """Refuse a design that leaves no residual degree of freedom."""
    if n <= p:
        raise ValueError(
            f"this estimator needs more rows than columns, but n = {n} and p = {p}; "
            "the estimator 'penalised' works for p >= n"
        )


def is_kinked(base: Base, status: Array) -> Array:
    """A robust fit has no derivative in the data where its scale is zero."""
    return (status == Status.EXACT_FIT.value) & (not isinstance(base, LeastSquares))


@jax.jit
def fit_base(X: Array, y: Array, base: Base) -> Fitted:
    """Fit a base to checked data."""
    n, p = X.shape
    base = cast(base, y.dtype)
    basis = tempered_basis(X) if isinstance(base, MM) else factorise(X)
    problem, root = mm_fit(basis, y, base) if isinstance(base, MM) else _from_ols(basis, y, base)
    coordinates, basis_weights = root.coordinates, jnp.ones(n, y.dtype)
    coef = dot(basis.r_inverse, coordinates)
    fit, residuals = summarise(X, problem, root, coef, basis.singular, parameters=p)
    if isinstance(base, MM):
        basis_weights, kept = fit.weights / remoteness(X) ** 2, jnp.mean(fit.weights)
        basis, to_weighted = basis.reweighted(basis_weights)
        coordinates, residuals = dot(to_weighted, coordinates), residuals * jnp.sqrt(kept)
        fit = fit._replace(variance=fit.variance * kept)  # so that Cov(β̂) = v (X'WX)⁻¹
    return Fitted(fit, basis, coordinates, residuals, basis_weights)


def _from_ols(basis: Basis, y: Array, base: LeastSquares | Loss) -> tuple[Problem, Root]:
    n, p = basis.q.shape
    start = dot(y, basis.q)
    residuals = y - dot(basis.q, start)
    if isinstance(base, Loss):
        problem = pose(basis, y, base, scale_of(base, n - p))
        return problem, differentiable(problem, irls(problem, start, jnp.mean(jnp.abs(residuals))))
    # Refined once, so that an exact fit leaves only rounding.
    correction = dot(residuals, basis.q)
    scale = _root_or_zero(jnp.sum((residuals - dot(basis.q, correction)) ** 2) / (n - p))
    root = Root(start + correction, scale, jnp.int32(0), jnp.array(True))
    return pose(basis, y, Squares(), Known(scale)), root


def summarise(
    X: Array, problem: Problem, root: Root, coef: Array, singular: Array, parameters: int
) -> tuple[MFit, Array]:
    """Judge a root. Also return the pseudo-residuals s·ψ(u) / mean ψ'(u), whose variance is A²."""
    n, noise = len(X), problem.noise(root.coordinates)
    is_zero = root.scale <= ZERO_SCALE * noise
    # At a zero scale, the rows that fit exactly keep their weight and the others lose it.
    scale = stored(jnp.where(is_zero, EXACT_ROW * noise, root.scale))
    u = standardise(problem.y - dot(problem.q, root.coordinates), scale)
    psi, inliers = problem.loss.psi(u), jnp.sum(problem.loss.slope(u))
    unit = root.scale * n / inliers
    variance = unit**2 * jnp.sum(psi**2) / (n - parameters)
    if isinstance(problem.loss, Squares):
        inliers, variance = jnp.asarray(n), root.scale**2
    status = first_status(
        (Status.NON_FINITE, ~jnp.isfinite(jnp.sum(X))),
        (Status.SINGULAR, singular),
        (Status.NON_FINITE, ~jnp.isfinite(root.scale + total(coef))),
        (Status.EXACT_FIT, is_zero & (inliers > parameters + 0.5)),
        (Status.COLLAPSED, is_zero),
        (Status.STEP_LIMIT, ~root.converged),
    )
    coef = jnp.where(status >= Status.SINGULAR.value, jnp.nan, coef)
    return MFit(coef, root.scale, root.steps, status, variance, problem.loss.weight(u)), unit * psi


def cast(settings: Any, dtype: Any) -> Any:
    """The numbers in `settings` as arrays of the data's type."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), settings)


def _root_or_zero(square: Array) -> Array:
    """The square root, without its infinite slope at zero spoiling other derivatives."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
