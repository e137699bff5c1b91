"""What the bases of generalised linear models share: their root, status and canonical form.

Each solves Σ score·x = 0 for the coefficients, and one more equation for any dispersion.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options, conclude, status_of
from jaxridge.bases.penalised_glm import PenalisedGlm
from jaxridge.bases.response import Units, screened, units_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status, first_status
from jaxridge.distributions.checks import checked
from jaxridge.distributions.distribution import Distribution
from jaxridge.engine.basis import Basis, weighted_basis
from jaxridge.engine.decompositions import own_root
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import counted, divided, dot, fitted, root_or_zero, stored
from jaxridge.engine.products import Products, weighted_gram
from jaxridge.solvers.backtracking import DispersionEquation, Linearisation, Root, ascend
from jaxridge.solvers.implicit import implicit
from jaxridge.solvers.newton import Border

AT_END = 1e-4  # the share of the typical dμ/dη below which a mean may be running to 0 or 1


class Terms(NamedTuple):
    """What each row adds to the equations."""

    score: Array
    curvature: Array  # positive, and near minus the score's slope in η
    dispersion: Array  # falls as the dispersion rises


class Errors(NamedTuple):
    """What a fit knows of its own errors."""

    variance: Array  # the v that rules see
    covariance: Array  # of the coordinates
    residuals: Array
    weights: Array


class _Equations(NamedTuple):
    """In the response's units, where η and the typical information are both of size 1."""

    base: "Generalised"
    rows: Rows  # without X, and with the counts times the weights on X
    units: Units
    n: Array
    share: Array  # (n − p) / n

    def terms(self, predictor: Array, log_dispersion: Array) -> Terms:
        distribution, unit = self.base.distribution, self.units.predictor
        dispersion = jnp.exp(log_dispersion) if distribution.dispersed else 1.0
        eta, by_row = self.rows.plus_offset(unit * predictor), self.rows.per_precision(dispersion)
        score, curvature, balance = self.base.terms(self.rows.y, eta, by_row, self.share)
        typical = distribution.curvature(self.units.typical, dispersion)
        return Terms(divided(score, typical * unit), divided(curvature, typical), balance)

    @property
    def limits(self) -> tuple[Array, Array]:
        """Of the log dispersion."""
        return self.units.log_limits(self.base.distribution)


@dataclasses.dataclass(frozen=True)
class Generalised(Base):
    """A fit without a penalty. Its `scale` is the square root of the dispersion."""

    distribution: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    is_linear = False

    def terms(self, y: Array, eta: Array, dispersion: Any, share: Array) -> Terms:
        """The equations, row by row."""
        raise NotImplementedError

    def errors(
        self, rows: Rows, on: Basis, eta: Array, dispersion: Array, x_weights: Any
    ) -> Errors:
        """Those of the fit at η, `on` the orthonormal Q and the R with R'R = Q'WQ."""
        raise NotImplementedError

    def weights_on_x(self, basis: Basis) -> Array | None:
        """A weight for each row that depends on X alone, if any."""
        return None

    def robust_weights(self, y: Array, eta: Array, dispersion: Any) -> Array:
        """How far the fit trusts each y, from 0 to 1."""
        return jnp.ones_like(eta)

    def ridge(self, k: Any) -> Base | None:
        """The penalty inside the equations, which then have a root under separation too."""
        return PenalisedGlm(self, k)

    def under(self, distribution: Distribution) -> Base:
        """The same fit."""
        return dataclasses.replace(self, distribution=distribution)

    def pinned(self, rows: Rows) -> Base:
        """With a user's density and link traced."""
        return self.under(checked(self.distribution, rows.y.dtype))

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """As any fit without a penalty, once it has a distribution."""
        if self.distribution is None:
            raise ValueError(f"{type(self).__name__} needs a distribution other than 'normal'")
        super().require_shape(n, p, options)

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Solve the equations from least squares on the link's scale."""
        distribution, p = self.distribution, rows.X.shape[1]
        given = jnp.sum(rows.plus_offset(rows.y), keepdims=True)
        if not distribution.dispersed:  # a share of trials is then the trials written out
            rows = rows.written_out()
        units = units_of(lax.stop_gradient(rows), distribution)
        rows, troubles = screened(rows, distribution, units)
        basis, n = weighted_basis(rows.X, rows.counts), jnp.asarray(rows.n, rows.y.dtype)
        x_weights = self.weights_on_x(basis)
        counts = rows.counts if x_weights is None else rows.times(x_weights)
        equations = _Equations(self, rows._replace(X=None, counts=counts), units, n, 1 - p / n)
        root = _solve(rows, basis.q, equations, first_status(*troubles) != Status.OK.value)

        coordinates, dispersion = units.predictor * root.coordinates, jnp.exp(root.log_dispersion)
        eta, (least, most) = rows.plus_offset(fitted(basis.q, coordinates)), equations.limits
        is_exact = distribution.dispersion_is_factor & (root.log_dispersion < least + 0.01)
        slopes = distribution.link.slope(eta) / distribution.link.slope(units.typical)
        diverged = distribution.dispersed & (root.log_dispersion > most - 1)
        status = status_of(
            rows,
            n - p,
            basis.singular,
            given,
            *troubles,
            (Status.SEPARATED, (root.flat | is_exact) & _at_an_end(distribution, slopes)),
            (Status.STEP_LIMIT if distribution.is_own else Status.SINGULAR, root.flat),
            (Status.EXACT_FIT, is_exact),
            (Status.NO_MEAN, distribution.is_constrained & ~root.converged),
            (Status.STEP_LIMIT, ~root.converged | diverged),
        )
        working = distribution.information(eta, rows.per_precision(dispersion))
        working *= distribution.factor(dispersion) * (1 if x_weights is None else x_weights)
        r, r_inverse = own_root(weighted_gram(basis.q, rows.times(working)))
        errors = self.errors(rows, Basis(basis.q, r, r_inverse), eta, dispersion, x_weights)
        fit = MFit(
            coef=dot(basis.r_inverse, coordinates),
            scale=jnp.sqrt(dispersion),
            iterations=root.steps,
            status=status,
            variance=errors.variance,
            weights=errors.weights,
            covariance=dot(dot(basis.r_inverse, errors.covariance), basis.r_inverse.T),
            dof=n - p if distribution.dispersion_is_factor else jnp.full_like(n, jnp.inf),
        )
        weighted, spread = basis.divided(r, r_inverse), _spread(rows, basis, options)
        coordinates, residuals = dot(r, coordinates), errors.residuals
        return conclude(
            rows, options, fit, weighted, coordinates, residuals, working, is_exact, spread
        )


def _at_an_end(distribution: Distribution, slopes: Array) -> Array:
    return bool(distribution.support.ends) & (jnp.min(slopes) < AT_END)


def _spread(rows: Rows, basis: Basis, options: Options) -> Array | None:
    """Columns are z-scored over the rows, not under the working weights."""
    block = basis.r[options.unpenalized :, options.unpenalized :]
    return root_or_zero(jnp.sum(block**2, axis=0) / (rows.n - 1)) if options.standardize else None


def _solve(rows: Rows, q: Array, at: _Equations, hopeless: Array) -> Root:
    """The root, with the joint derivative of its coordinates and its dispersion."""
    start, guess = _start(*lax.stop_gradient((rows, q, at)))
    root = ascend(_linearise, q, at, jnp.where(hopeless, jnp.nan, start), guess)
    joint = implicit(_imbalance, jnp.append(root.coordinates, root.log_dispersion), (q, at))
    return root._replace(coordinates=joint[:-1], log_dispersion=joint[-1])


def _start(rows: Rows, q: Array, at: _Equations) -> tuple[Array, Array]:
    """Coordinates by least squares, and the log dispersion that their residuals suggest."""
    distribution, units = at.base.distribution, at.units
    offset = rows.plus_offset(jnp.zeros_like(rows.y))
    target = (units.start(rows.y, distribution) - offset) / units.predictor
    start = dot(rows.times(target), q)
    spread = rows.mean((target - fitted(q, start)) ** 2 / rows.per_precision(1.0))
    if distribution.is_constrained:  # equal means are safe, where a line may leave the support
        means = distribution.mean(offset + units.predictor * fitted(q, start))
        level = dot(rows.times(units.typical - offset), q) / units.predictor
        start = jnp.where(jnp.any(jnp.isnan(means)), level, start)
    guess = jnp.clip(jnp.log(spread * units.dispersion), *at.limits)
    return start, guess if distribution.dispersed else jnp.zeros_like(guess)


def _imbalance(root: Array, data: tuple[Array, _Equations]) -> Array:
    (q, at), log_dispersion = data, root[-1]
    terms, (least, most) = at.terms(fitted(q, root[:-1]), log_dispersion), at.limits
    is_free = at.base.distribution.dispersed & (least < log_dispersion) & (log_dispersion < most)
    balance = jnp.where(is_free, at.rows.sum(terms.dispersion), log_dispersion)
    return jnp.append(dot(at.rows.times(terms.score), q), balance)


def _linearise(
    at: _Equations, design: Products, theta: Array, log_dispersion: Array, damping: Array
) -> Linearisation:
    def weighted(*by_row: Array) -> list[Array]:
        return [stored(counted(at.rows.counts, x)) for x in by_row]

    def with_slopes(function: Any, x: Array) -> tuple[Terms, Terms]:
        return jax.jvp(function, (x,), (jnp.ones_like(x),))

    distribution, eta = at.base.distribution, design.combine(theta)
    terms, in_eta = with_slopes(lambda eta: at.terms(eta, log_dispersion), eta)
    # Damping only adds: far out, a row's own curvature can be many times the expected one.
    curvature = damping * jnp.maximum(terms.curvature + in_eta.score, 0) - in_eta.score
    score, curvature = weighted(terms.score, curvature)
    if not distribution.dispersed:
        return Linearisation(design.project(score)[0], design.gram(curvature), 1.0, at.n, None)
    _, in_dispersion = with_slopes(lambda x: at.terms(eta, x), log_dispersion)
    score, *border = design.project(score, *weighted(in_dispersion.score, in_eta.dispersion))
    sums = (row_sum(jnp.positive, x) for x in weighted(terms.dispersion, -in_dispersion.dispersion))
    equation = DispersionEquation(next(sums), next(sums), Border(*border), at.limits)
    typical = distribution.curvature(at.units.typical, jnp.exp(log_dispersion))
    unit = jnp.minimum(1, 1 / (jnp.sqrt(typical) * jnp.abs(at.units.predictor)))
    return Linearisation(score, design.gram(curvature), unit, at.n, equation)
