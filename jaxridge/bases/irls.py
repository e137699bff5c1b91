"""The estimating equations of an M fit, which iteratively reweighted least squares solves.

With residuals r, their scale s and u = r/s, they are Q'ψ(u) = Kθ/s for the coordinates θ, together
with the scale's own equation. Each row enters as often as it counts.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import BaseResult, MFit, Options, conclude, covariance_of, status_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import Scale
from jaxridge.bases.status import Status
from jaxridge.engine.basis import Basis
from jaxridge.engine.linalg import counted, dot, fitted, standardise, total
from jaxridge.engine.products import Products, Single
from jaxridge.solvers.implicit import implicit
from jaxridge.solvers.newton import Border
from jaxridge.solvers.reweighting import ZERO_SCALE, Linearisation, Root, damped_root

EXACT_ROW = 100  # a row fits exactly within this many times its rounding error
NEAR = 100  # scales


class Influence(Protocol):
    """What the equations need of a loss."""

    def weight(self, u: Array) -> Array:
        """ψ(u) / u."""

    def psi(self, u: Array) -> Array:
        """ψ(u)."""

    def slope(self, u: Array) -> Array:
        """ψ'(u)."""


class Rounding(NamedTuple):
    """How exactly a residual can be known."""

    per_coordinate: Array
    least: Array

    def at(self, coordinates: Array) -> Array:
        """The rounding error of a residual."""
        return total(self.per_coordinate * jnp.abs(coordinates)) + self.least


class Equations(NamedTuple):
    """All that defines one fit, but its design Q."""

    y: Array
    counts: Array | None
    n: Array
    loss: Influence
    scale: Scale
    rounding: Rounding
    penalty: Array | None = None  # the diagonal of K


def rounding_of(rows: Rows, amplification: Array) -> Rounding:
    """For columns of unit length, whose making magnified X's rounding by so much."""
    limits, sizes = jnp.finfo(rows.y.dtype), jnp.abs(rows.y)
    # A fit that runs to zero takes its own rounding with it, so the data must set a floor.
    smallest = jnp.min(jnp.where(sizes == 0, jnp.inf, sizes))
    least = jnp.where(smallest == jnp.inf, limits.tiny**0.5, smallest)
    return lax.stop_gradient(Rounding(limits.eps * amplification / rows.n**0.5, limits.eps * least))


def equations_of(rows: Rows, amplification: Array, loss: Influence, scale: Scale) -> Equations:
    """Those of a fit without a penalty."""
    n = jnp.asarray(rows.n, rows.y.dtype)
    return Equations(rows.y, rows.counts, n, loss, scale, rounding_of(rows, amplification))


def irls(q: Array, equations: Equations, start: Array, scale_guess: Array) -> Root:
    """The root that IRLS reaches from `start`."""
    return damped_root(_linearise, q, equations, start, scale_guess)


def differentiable(q: Array, equations: Equations, root: Root) -> Root:
    """The root, with the joint derivative of its coordinates and its scale."""
    residuals = lax.stop_gradient(equations.y - fitted(q, root.coordinates))
    local = equations._replace(scale=equations.scale.near(residuals, root.scale, equations.counts))
    joint = implicit(_imbalance, jnp.append(root.coordinates, root.scale), (q, local))
    return root._replace(coordinates=joint[:-1], scale=joint[-1])


def _score(
    at: Equations, design: Products, theta: Array, scale: Array, u: Array, *more: Array
) -> Any:
    """Q'ψ(u) − Kθ/s, and Q' times each further vector, which costs less in one pass."""
    score, *projected = design.project(counted(at.counts, at.loss.psi(u)), *more)
    return score if at.penalty is None else score - at.penalty * theta / scale, *projected


def _imbalance(root: Array, data: tuple[Array, Equations]) -> Array:
    design, at, theta, scale = Single(data[0]), data[1], root[:-1], root[-1]
    residuals = at.y - design.combine(theta)
    (score,) = _score(at, design, theta, scale, standardise(residuals, scale))
    return jnp.append(scale * score, at.scale.equation(residuals, scale, at.counts))


def _linearise(at: Equations, design: Products, theta: Array, last_scale: Array) -> Linearisation:
    residuals = at.y - design.combine(theta)
    scale, gradient = at.scale.update(residuals, last_scale, at.counts)
    u = standardise(residuals, scale)
    slope = at.loss.slope(u)
    score_slope = counted(at.counts, at.loss.psi(u) - u * slope)

    def information(damping: Array) -> Array:  # from Newton's ψ' at 0, to IRLS's weights at 1
        gram = design.gram(counted(at.counts, slope + damping * (at.loss.weight(u) - slope)))
        identity = jnp.eye(len(theta), dtype=u.dtype)[..., None]
        return gram if at.penalty is None else gram + identity * at.penalty

    score, *border = _score(at, design, theta, scale, u, score_slope, gradient)
    return Linearisation(scale, score, Border(*border), information, at.rounding.at(theta), at.n)


class Judged(NamedTuple):
    """What a root says of each row, and how the fit ended."""

    status: Array
    weights: Array
    slopes: Array  # ψ'(u)
    pseudo_residuals: Array  # s·ψ(u) / mean ψ'(u), on which least squares gives the robust fit


def judge(
    rows: Rows, loss: Influence, residuals: Array, root: Any, noise: Array, singular: Array, p: int
) -> Judged:
    """Tell a proper root from an exact fit, a collapse and the other failures.

    `root` has the `scale`, and says if it `converged`. Any `p` rows can be fitted exactly.
    """
    is_zero = root.scale <= ZERO_SCALE * noise
    # At a zero scale, the rows that fit exactly keep their weight and the others lose it.
    scale = jnp.where(is_zero, EXACT_ROW * noise, root.scale)
    u = standardise(residuals, scale)
    slopes = loss.slope(u)
    inliers = rows.sum(slopes)
    # A slow collapse stalls above the rounding error, but by then only p rows are near the fit.
    is_near = rows.times(jnp.abs(u) < NEAR) > 0
    status = status_of(
        rows,
        rows.n - p,
        singular,
        jnp.stack([jnp.sum(residuals), root.scale]),
        (Status.EXACT_FIT, is_zero & (inliers > p + 0.5)),
        (Status.COLLAPSED, is_zero | (jnp.sum(is_near) <= p)),
        (Status.STEP_LIMIT, ~root.converged),
    )
    return Judged(status, loss.weight(u), slopes, root.scale * rows.n / inliers * loss.psi(u))


def conclude_m_fit(
    rows: Rows, options: Options, basis: Basis, at: Equations, root: Root, reliability: Any = None
) -> BaseResult:
    """The result at a root, with Huber's variance A² and the covariance of R's `summary.rlm`.

    Given a `reliability` for each row, its X counts by that times its robust weight.
    """
    p, coordinates, trust = len(basis.r), root.coordinates, None
    errors, noise = at.y - fitted(basis.q, coordinates), at.rounding.at(coordinates)
    status, weights, slopes, residuals = judge(
        rows, at.loss, errors, root, noise, basis.singular, p
    )
    coef, is_exact = dot(basis.r_inverse, coordinates), status == Status.EXACT_FIT.value
    if reliability is not None:
        trust, residuals = weights * reliability, residuals * jnp.sqrt(rows.mean(weights))
        basis, to_weighted = basis.reweighted(rows.times(trust))
        coordinates = dot(to_weighted, coordinates)
    variance, mean_slope = rows.sum(residuals**2) / (rows.n - p), rows.mean(slopes)
    unevenness = rows.sum((slopes / mean_slope - 1) ** 2) / (rows.n - 1)
    small_sample = jnp.where(is_exact, 1, 1 + p / rows.n * unevenness)  # Huber's K
    covariance = covariance_of(basis, variance * small_sample**2)
    fit = MFit(coef, root.scale, root.steps, status, variance, weights, covariance, rows.n - p)
    return conclude(rows, options, fit, basis, coordinates, residuals, trust, kinked=is_exact)
