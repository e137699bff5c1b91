"""What the bases with a penalty inside share."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxridge.bases.base import Base, BaseResult, MFit, Options, conclude
from jaxridge.bases.rows import Rows
from jaxridge.engine.basis import Basis, factorise, weighted_basis
from jaxridge.engine.decompositions import inverse, own_root
from jaxridge.engine.linalg import dot, fitted, root_or_zero, total
from jaxridge.engine.normal_equations import Form, Map
from jaxridge.solvers.refinement import ACCURATE, refined_root


class Penalising(Base):
    """A base whose penalty lets it take any columns."""

    penalises = True

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """Only the columns without a penalty need rows."""
        if n <= options.unpenalized:
            raise ValueError(f"n = {n} is too few rows for {options.unpenalized} free columns")


def require_penalties(k: Any, p: int, options: Options) -> None:
    """Refuse a k that is neither one number nor one for each penalised column."""
    if jnp.shape(k) not in ((), (count := p - options.unpenalized,)):
        raise ValueError(
            f"k must be a number, or one for each of the {count} penalised columns, but has the "
            f"shape {jnp.shape(k)}"
        )


class Centred(NamedTuple):
    """The free columns made orthonormal, then the others: orthogonal to them, and scaled."""

    design: Array
    free_inverse: Array  # R⁻¹ of the free columns
    overlap: Array  # the coordinates of the other columns on them
    spread: Array  # of the other columns: 1 if they are constant, or are not to be scaled
    varies: Array

    @property
    def first(self) -> int:
        """The number of free columns."""
        return len(self.overlap)

    @property
    def singular(self) -> Array:
        """Whether the free columns are dependent."""
        return ~jnp.all(jnp.isfinite(self.free_inverse))

    def restore(self, coordinates: Array) -> Array:
        """Coefficients on `design` as coefficients on X."""
        slopes = coordinates[self.first :] * self.varies / self.spread
        free = dot(self.free_inverse, coordinates[: self.first] - dot(self.overlap, slopes))
        return jnp.append(free, slopes)

    def penalties(self, k: Any) -> Array:
        """A penalty on `design` as the diagonal of K on X."""
        return jnp.append(jnp.zeros(self.first, self.spread.dtype), k * self.spread**2)

    def conclude(
        self,
        rows: Rows,
        fit: MFit,
        k: Array,
        residuals: Array,
        trust: Any = None,
        kinked: Any = False,
        variance: Array | None = None,
    ) -> BaseResult:
        """`conclude_penalised`, for a penalty on `design`."""
        one_k = mean_k(rows.sum(self.design[:, self.first :] ** 2), k) if k.ndim else k
        penalties = self.penalties(k)
        return conclude_penalised(
            rows, self.spread, fit, one_k, penalties, residuals, trust, kinked, variance
        )


def centre(rows: Rows, options: Options) -> Centred:
    """Take the free columns out of the others."""
    free, columns = jnp.split(rows.X, [options.unpenalized], axis=1)
    if not (options.unpenalized or options.standardize):
        ones = jnp.ones(columns.shape[1], columns.dtype)
        return Centred(rows.X, free[:0], columns[:0], ones, ones > 0)
    free_inverse = free[:0]
    if options.unpenalized:
        free, _, free_inverse = weighted_basis(free, rows.counts)
    overlap = dot(rows.times(free).T, columns)
    centred = columns - dot(free, overlap)
    # Centring leaves only rounding of a constant column, which must not be scaled up.
    squares = rows.sum(centred**2)
    varies = squares > (100 * jnp.finfo(rows.X.dtype).eps) ** 2 * rows.sum(columns**2)
    if options.standardize:
        spread = jnp.sqrt(jnp.where(varies, squares / (rows.n - 1), 1))
    else:  # a constant column then keeps its derivative
        spread, varies = jnp.ones_like(squares), jnp.ones_like(varies)
    design = jnp.append(free, centred * (varies / spread), axis=1)
    return Centred(design, free_inverse, overlap, spread, varies)


def inverse_of(matrix: Array) -> Map:
    """The product with a positive definite matrix's inverse: NaN if that has hardly a digit left.

    Unlike a triangular solve, it becomes one matrix product for the responses that share an X.
    """
    r_inverse = own_root(matrix)[1]
    inflation = jnp.max(jnp.diag(matrix) * jnp.sum(r_inverse**2, axis=1))
    usable = jnp.where(inflation * jnp.finfo(matrix.dtype).eps < 1 / 16, 1, jnp.nan)
    return lambda side: fitted(r_inverse, usable * dot(side, r_inverse))


def cholesky_of(matrix: Array) -> Map:
    """The same product, for less work where it is needed once. Keep it from `vmap`."""
    return functools.partial(cho_solve, (lax.linalg.cholesky(matrix, symmetrize_input=False), True))


class PenalisedRoot(NamedTuple):
    """A solution of the normal equations."""

    coef: Array
    residuals: Array  # in the form's unit
    is_singular: Array  # refinement failed, though y is finite


def penalised_root(
    form: Form, y: Array, weights: Array | None, score: Map, solve: Map
) -> PenalisedRoot:
    """The fit, and its derivative, for a linear `score` with this diagonal and this solver."""
    unknowns, error = refined_root(
        lambda unknowns: form.equations(unknowns, lambda eta: y - eta, score),
        solve,
        *lax.stop_gradient((solve(form.side(y, score)), form.importance(weights))),
    )
    eps = jnp.finfo(y.dtype).eps
    is_accurate = jnp.maximum(error, eps * form.cancellation(unknowns, score)) <= eps**ACCURATE
    is_singular = ~is_accurate & jnp.all(jnp.isfinite(y))
    return PenalisedRoot(form.coef(unknowns, score), form.residuals(unknowns, y), is_singular)


def mean_k(sizes: Array, ks: Array, among: Any = True) -> Array:
    """One k for many: their mean, weighted by 1 / (λ + k), so that no huge one takes it over."""
    shares = among / (sizes + ks)
    return total(shares * ks) / (total(shares) + jnp.finfo(ks.dtype).tiny)


def penalised_basis(rows: Rows, penalties: Array, trust: Array) -> Basis:
    """X = QR with R'R = X'TX + K."""
    stacked = jnp.vstack([rows.X, jnp.diag(root_or_zero(penalties))])
    basis = factorise(stacked, jnp.pad(rows.times(trust), (0, len(penalties)), constant_values=1))
    return basis._replace(q=dot(rows.X, basis.r_inverse))


def _through_kernel(rows: Rows, penalties: Array, trust: Array, first: int) -> tuple[Array, Array]:
    """(X'TX + K)⁻¹ and the residual degrees of freedom, by Woodbury's identity."""
    (free, columns), weights = jnp.split(rows.X, [first], axis=1), rows.times(trust)
    scaled, identity = columns / penalties[first:], jnp.eye(len(trust), dtype=trust.dtype)
    residual_maker = inverse(identity + weights[:, None] * dot(scaled, columns.T))
    precision = residual_maker * weights  # of y, given the free coefficients
    covariance = jnp.diag(1 / penalties[first:]) - dot(scaled.T, dot(precision, scaled))
    dof = rows.n - len(trust) + jnp.trace(residual_maker)
    if not first:
        return covariance, dof
    pulls = dot(precision, free)
    of_free = inverse(dot(free.T, pulls))
    per_free = jnp.vstack([jnp.eye(first, dtype=trust.dtype), -dot(scaled.T, pulls)])
    covariance = jnp.pad(covariance, (first, 0)) + dot(dot(per_free, of_free), per_free.T)
    return covariance, dof - jnp.trace(dot(of_free, dot(free.T, dot(residual_maker, pulls))))


def conclude_penalised(
    rows: Rows,
    spread: Array,
    fit: MFit,
    k: Array,
    penalties: Array,
    residuals: Array,
    trust: Array | None = None,
    kinked: Any = False,
    variance: Array | None = None,
) -> BaseResult:
    """The result of a penalised fit, whose covariance, `dof` and any unknown variance are found.

    Rules see X'TX + K, so ridge on top of the fit adds to its penalty. The covariance is
    v (X'TX + K)⁻¹, the posterior's if the penalty is read as a prior. No plug-in MSE exists.
    """
    trust = jnp.ones_like(residuals) if trust is None else trust
    basis, options = penalised_basis(rows, penalties, trust), Options(len(penalties) - len(spread))
    if len(penalties) < len(trust):
        unscaled = dot(basis.r_inverse, basis.r_inverse.T)
        dof = rows.n - rows.sum(trust * jnp.sum(basis.q**2, axis=1))
    else:  # only rules then need the basis
        unscaled, dof = _through_kernel(rows, penalties, trust, options.unpenalized)
    variance = rows.sum(residuals**2) / dof if variance is None else variance
    fit = fit._replace(variance=variance, covariance=variance * unscaled, dof=dof)
    coordinates = dot(basis.r, fit.coef)
    result = conclude(rows, options, fit, basis, coordinates, residuals, trust, kinked)
    return result._replace(
        frame=result.frame._replace(spread=spread),
        mse=jnp.full_like(result.k, jnp.nan),
        k=result.k + k,
        penalties=penalties,
    )
