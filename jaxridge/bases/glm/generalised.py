"""What the bases of generalised linear models share: their root, status and canonical form.

Each solves Σ score·x = 0 for the coefficients, and one more equation for any dispersion.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options, conclude, status_of
from jaxridge.bases.glm.distributions import Distribution, Gamma
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.engine.basis import Basis, weighted_basis
from jaxridge.engine.decompositions import own_root
from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import counted, dot, fitted, root_or_zero, stored
from jaxridge.engine.products import Products, weighted_gram
from jaxridge.solvers.backtracking import DispersionEquation, Linearisation, Root, ascend
from jaxridge.solvers.implicit import implicit
from jaxridge.solvers.newton import Border

MOST_DISPERSION = 1e8
AT_EDGE = 1e-4  # the dμ/dη below which a row's mean may be running to 0 or 1


class Terms(NamedTuple):
    """What each row adds to the equations."""

    score: Array
    curvature: Array  # positive, and near minus the score's slope in η
    dispersion: Array


class Precision(NamedTuple):
    """What a fit knows of its own errors."""

    variance: Array  # the v that rules see
    covariance: Array  # of the coordinates
    residuals: Array
    weights: Array


class _Equations(NamedTuple):
    base: "Generalised"
    y: Array
    offset: Any
    counts: Array | None  # times the weights on X
    n: Array
    share: Array  # (n − p) / n

    def terms(self, eta: Array, log_dispersion: Array) -> Terms:
        eta = eta if self.offset is None else eta + self.offset
        return self.base.terms(self.y, eta, jnp.exp(log_dispersion), self.share)


@dataclasses.dataclass(frozen=True)
class Generalised(Base):
    """A fit without a penalty. Its `scale` is the square root of the dispersion."""

    distribution: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    def terms(self, y: Array, eta: Array, dispersion: Array, share: Array) -> Terms:
        """The equations, row by row."""
        raise NotImplementedError

    def precision(
        self, rows: Rows, on: Basis, eta: Array, dispersion: Array, trust: Any
    ) -> Precision:
        """The errors of the fit at η, `on` the orthonormal Q and the R with R'R = Q'WQ."""
        raise NotImplementedError

    def trust(self, rows: Rows, basis: Basis) -> Array | None:
        """A weight for each row that depends on X alone, if any."""
        return None

    def under(self, distribution: Distribution) -> Base:
        """The same fit."""
        return dataclasses.replace(self, distribution=distribution)

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """As any fit without a penalty, once it has a distribution."""
        if self.distribution is None:
            raise ValueError(f"{type(self).__name__} needs a distribution other than 'normal'")
        super().require_shape(n, p, options)

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Solve the equations from least squares on the link's scale."""
        law, p = self.distribution, rows.X.shape[1]
        rows, troubles = screened(rows, law)
        basis, n = weighted_basis(rows.X, rows.counts), jnp.asarray(rows.n, rows.y.dtype)
        trust = self.trust(rows, basis)
        counts = rows.counts if trust is None else rows.times(trust)
        equations = _Equations(self, rows.y, rows.offset, counts, n, 1 - p / n)
        root = _solve(rows, basis.q, equations, troubles[0][1] | troubles[1][1])

        coef, dispersion = dot(basis.r_inverse, root.coordinates), jnp.exp(root.log_dispersion)
        eta = rows.plus_offset(fitted(basis.q, root.coordinates))
        is_exact = law.factor(dispersion) < 1.01 * jnp.exp(_limits(law, eta.dtype)[0])
        status = status_of(
            rows,
            n - p,
            basis.singular,
            jnp.sum(rows.plus_offset(rows.y), keepdims=True),
            *troubles,
            (Status.SEPARATED, root.flat & (jnp.min(law.slope(eta)) < AT_EDGE)),
            (Status.SINGULAR, root.flat),
            (Status.EXACT_FIT, is_exact),
            (Status.STEP_LIMIT, ~root.converged | (dispersion > MOST_DISPERSION / 2)),
        )
        working = law.weight(eta, dispersion) * (1 if trust is None else trust)
        r, r_inverse = own_root(weighted_gram(basis.q, rows.times(working)))
        weighted = basis.divided(r, r_inverse)
        errors = self.precision(rows, Basis(basis.q, r, r_inverse), eta, dispersion, trust)
        covariance = dot(dot(basis.r_inverse, errors.covariance), basis.r_inverse.T)
        scale, variance = jnp.sqrt(dispersion), errors.variance
        dof = n - p if isinstance(law, Gamma) else jnp.full_like(n, jnp.inf)  # v is known
        fit = MFit(coef, scale, root.steps, status, variance, errors.weights, covariance, dof)
        coordinates = dot(r, root.coordinates)
        return conclude(
            rows, options, fit, weighted, coordinates, errors.residuals, working, is_exact,
            _spread(rows, basis, options),
        )  # fmt: skip


def screened(rows: Rows, law: Distribution) -> tuple[Rows, list[tuple[Status, Array]]]:
    """The rows with a possible y in the absent ones, and the troubles that y alone can show."""
    present = rows.times(jnp.ones_like(rows.y)) > 0
    outside = jnp.any(present & ~law.contains(rows.y))
    constant = jnp.any(jnp.stack([~jnp.any(present & (x > 0)) for x in law.edges(rows.y)]))
    troubles = [(Status.OUT_OF_RANGE, outside), (Status.ALL_ZERO, constant)]
    return rows._replace(y=jnp.where(present, rows.y, 1)), troubles


def _spread(rows: Rows, basis: Basis, options: Options) -> Array | None:
    """Columns are z-scored over the rows, not under the working weights."""
    block = basis.r[options.unpenalized :, options.unpenalized :]
    return root_or_zero(jnp.sum(block**2, axis=0) / (rows.n - 1)) if options.standardize else None


def _limits(law: Distribution, dtype: Any) -> tuple[Array, Array]:
    """Of the dispersion's logarithm."""
    least = jnp.finfo(dtype).eps ** law.least_dispersion
    return jnp.log(jnp.asarray(least, dtype)), jnp.log(jnp.asarray(MOST_DISPERSION, dtype))


def _solve(rows: Rows, q: Array, at: _Equations, hopeless: Array) -> Root:
    """The root, with the joint derivative of its coordinates and its dispersion."""
    law = at.base.distribution
    target = lax.stop_gradient(law.start(at.y) - (0 if at.offset is None else at.offset))
    start, guess = dot(rows.times(target), q), jnp.zeros((), q.dtype)
    if law.dispersed:
        guess = jnp.clip(
            jnp.log(rows.mean((target - fitted(q, start)) ** 2)), *_limits(law, q.dtype)
        )
    root = ascend(_linearise, q, at, jnp.where(hopeless, jnp.nan, start), guess)
    joint = implicit(_imbalance, jnp.append(root.coordinates, root.log_dispersion), (q, at))
    return root._replace(coordinates=joint[:-1], log_dispersion=joint[-1])


def _imbalance(root: Array, data: tuple[Array, _Equations]) -> Array:
    (q, at), nuisance = data, root[-1]
    law, terms = at.base.distribution, at.terms(fitted(q, root[:-1]), nuisance)
    least, most = _limits(law, q.dtype)
    is_free = law.dispersed & (least < nuisance) & (nuisance < most)
    balance = jnp.where(is_free, jnp.sum(counted(at.counts, terms.dispersion)), nuisance)
    return jnp.append(dot(counted(at.counts, terms.score), q), balance)


def _linearise(
    at: _Equations, design: Products, theta: Array, nuisance: Array, damping: Array
) -> Linearisation:
    law, eta = at.base.distribution, design.combine(theta)
    terms, slopes = jax.jvp(lambda eta: at.terms(eta, nuisance), (eta,), (jnp.ones_like(eta),))
    # Damping only adds: far out, a row's own curvature can be many times the expected one.
    curvature = damping * jnp.maximum(terms.curvature + slopes.score, 0) - slopes.score
    score, curvature = [stored(counted(at.counts, x)) for x in (terms.score, curvature)]
    unit = jnp.minimum(1, jnp.sqrt(law.factor(jnp.exp(nuisance))))
    if not law.dispersed:
        return Linearisation(design.project(score)[0], design.gram(curvature), unit, at.n, None)
    _, moved = jax.jvp(lambda x: at.terms(eta, x), (nuisance,), (jnp.ones_like(nuisance),))
    by_row = terms.dispersion, -moved.dispersion, slopes.dispersion, moved.score
    excess, stiffness, drag, stretch = [stored(counted(at.counts, x)) for x in by_row]
    force, drag, stretch = design.project(score, drag, stretch)
    excess, stiffness = (row_sum(lambda x: x, x) for x in (excess, stiffness))
    border = DispersionEquation(excess, stiffness, Border(stretch, drag), _limits(law, eta.dtype))
    return Linearisation(force, design.gram(curvature), unit, at.n, border)
