"""What a base is: a fit to weighted rows, which returns all that later steps need."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status, first_status, has_estimate
from jaxridge.distributions.catalogue import NORMAL, as_distribution
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.basis import Basis
from jaxridge.engine.linalg import dot, root_or_zero, total


class Options(NamedTuple):
    """How many leading columns are never shrunk, and whether the others are z-scored."""

    unpenalized: int = 0
    standardize: bool = False
    distribution: Any = NORMAL
    shows_covariance: bool = False  # to rules, which costs p² numbers for each fit


class MFit(NamedTuple):
    """A base's fit. `variance` is A², or σ̂² for least squares, on `dof` degrees of freedom.

    `weights` are the robust ones, from 0 to 1. `covariance` is that of `coef`.
    """

    coef: Array
    scale: Array
    iterations: Array
    status: Array
    variance: Array
    weights: Array
    covariance: Array
    dof: Array


class Frame(NamedTuple):
    """A fit as a least-squares problem, which is how rules see it.

    Its matrix is R'R = X'TX + K, where T holds `trust` times `counts` and K is any penalty.
    """

    basis: Basis
    coordinates: Array  # R · coef
    variance: Array
    n: Array
    spread: Array  # the unit in which rules see each shrunken column
    residuals: Array  # for a robust fit, Huber's pseudo-residuals
    trust: Array  # how much each row's X counts toward the precision
    counts: Array | None
    covariance: tuple[Array, Array] | None = None  # the fit's, with its dof, if a rule reads it

    def without_rows(self) -> "Frame":
        """The part whose shapes do not depend on n."""
        absent: Any = None
        basis = self.basis._replace(q=absent)
        return self._replace(basis=basis, residuals=absent, trust=absent, counts=None)


class Sources(NamedTuple):
    """Where a covariance comes from, if single rows' residuals inform it."""

    influence: Any  # (n, p): how far a typical error in each row moves the coefficients
    noise: Any  # (n,): 1 over the degrees of freedom of the estimate of each row's variance

    def roughness(self, shares: Any) -> Any:
        """Satterthwaite's 1 / dof of variances, from each row's share (..., n) in them."""
        return shares**2 @ self.noise


class BaseResult(NamedTuple):
    """All that a base found. The compiler drops the work for whatever nobody reads."""

    fit: MFit
    frame: Frame
    mse: Array  # the plug-in MSE of the fit itself
    k: Array  # the penalty inside it, as one number
    penalties: Array  # the diagonal of K
    kinked: Array  # whether it lacks a derivative in the data
    sources: Sources | None = None
    has_nan: Array | None = None  # inside `coef`'s derivative, for a fit in which y can cause none

    @property
    def coef_dof(self) -> Array:
        """The degrees of freedom of each coefficient's own variance."""
        if self.sources is None:
            return jnp.full_like(self.fit.coef, self.fit.dof)
        squares = self.sources.influence**2
        return jnp.fmin(self.fit.dof, 1 / self.sources.roughness((squares / squares.sum(0)).T))


class Base:
    """A fit that rules can shrink. Nothing outside a base asks which one it is."""

    penalises: ClassVar[bool] = False  # if so, columns may be dependent or outnumber the rows
    sees_columns: ClassVar[bool] = False  # if so, `fit` gives it each level's, and rotates none
    is_likelihood: ClassVar[bool] = False  # if so, it has an AIC, and takes the tails on trust
    is_linear: ClassVar[bool] = True  # if so, any offset is taken from y before it fits
    allows_any_variance: ClassVar[bool] = False  # in the errors of its unshrunk fit
    is_light: ClassVar[bool] = True  # if so, a small fit is quick even in unoptimised code
    takes_weights: ClassVar[bool] = True  # if not, the runner repeats rows wherever it can

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Fit one data set, in whose rows of weight zero everything is zero."""
        raise NotImplementedError

    def pinned(self, rows: Rows) -> "Base":
        """The base as a pytree, with any user's code as it computes now on rows of this shape."""
        return self

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """Refuse a shape that no values could make work."""
        if n <= p:
            raise ValueError(
                f"this estimator needs more rows than columns, but n = {n} and p = {p}; "
                "the estimators 'adaptive' and 'penalised' work for p >= n"
            )

    def under(self, distribution: Distribution) -> "Base":
        """What the base becomes for a response whose model is not linear."""
        raise ValueError(
            f"the base {type(self).__name__} has no counterpart for the distribution "
            f"{distribution.name!r}; the estimators on least squares or Huber's fit have one, as "
            "do 'adaptive' and 'penalised'"
        )

    def ridge(self, k: Any) -> "Base | None":
        """A base that is ridge at k on this one, and needs no fit of this one; if there is any."""
        return None

    def unshrunk(self) -> "Base | None":
        """The fit without a penalty, from which intervals come; if there is any."""
        return None if self.penalises else self

    def after(self, weights: Any) -> "Base":
        """An `unshrunk` base, spared any work that the shrunken fit's robust weights can spare."""
        return self


def base_under(base: Base, distribution: Any) -> Base:
    """The base that fits a response with this distribution."""
    distribution = as_distribution(distribution)
    return base if distribution.is_linear else base.under(distribution)


def status_of(rows: Rows, dof: Any, singular: Any, numbers: Array, *more: Any) -> Array:
    """The first trouble that any base can have, or else the first of `more` that holds."""
    return first_status(
        (Status.NON_FINITE, ~jnp.isfinite(jnp.sum(rows.X))),
        (Status.TOO_FEW_ROWS, dof <= 0),
        (Status.SINGULAR, singular),
        (Status.NON_FINITE, ~jnp.isfinite(total(numbers))),
        *more,
    )


def conclude(
    rows: Rows,
    options: Options,
    fit: MFit,
    basis: Basis,
    coordinates: Array,
    residuals: Array,
    trust: Array | None = None,
    kinked: Any = False,
    spread: Array | None = None,
) -> BaseResult:
    """The result of a fit without a penalty, on a basis that is orthonormal under `trust`."""
    first, dtype = options.unpenalized, rows.y.dtype
    trust = jnp.ones(len(rows.y), dtype) if trust is None else trust
    if not options.standardize:
        spread = jnp.ones(len(coordinates) - first, dtype)
    elif spread is None:
        squares = jnp.sum(basis.r[first:, first:] ** 2, axis=0)
        spread = root_or_zero(squares / (rows.sum(trust) - 1))
    fit = fit._replace(
        coef=jnp.where(has_estimate(fit.status), fit.coef, jnp.nan),
        weights=fit.weights if rows.counts is None else jnp.where(rows.counts > 0, fit.weights, 0),
        dof=jnp.asarray(fit.dof, dtype),
    )
    n = jnp.asarray(rows.n, dtype)
    frame = Frame(basis, coordinates, fit.variance, n, spread, residuals, trust, rows.counts)
    mse = fit.variance * jnp.sum((basis.r_inverse[first:, first:] * spread[:, None]) ** 2)
    nothing = jnp.zeros(len(coordinates), dtype)
    return BaseResult(fit, frame, mse, nothing[0], nothing, jnp.asarray(kinked))


def covariance_of(basis: Basis, variance: Array) -> Array:
    """v (R'R)⁻¹."""
    return variance * dot(basis.r_inverse, basis.r_inverse.T)
