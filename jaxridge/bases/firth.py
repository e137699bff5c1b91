"""Maximum likelihood where it exists, and Firth's (1993) finite estimate under separation."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.base import BaseResult, Options, conclude, covariance_of
from jaxridge.bases.likelihood import Likelihood
from jaxridge.bases.response import screened, units_of
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.distributions.distribution import Distribution, slope_of
from jaxridge.engine.basis import Basis, weighted_basis
from jaxridge.engine.linalg import dot
from jaxridge.engine.sharding import varying_with
from jaxridge.solvers.implicit import implicit

MOST_STEPS = 500


def finite_likelihood(rows: Rows, options: Options, distribution: Distribution) -> BaseResult:
    """Firth's fit maximises the likelihood times Jeffreys' prior, √det X'WX."""
    likeliest = Likelihood(distribution=distribution).fit(rows, options)
    if not distribution.support.ends:
        return likeliest
    is_separated = likeliest.fit.status == Status.SEPARATED.value
    units, basis = units_of(rows, distribution), weighted_basis(rows.X, rows.counts)
    rows = screened(rows, distribution, units)[0]._replace(X=basis.q)
    # A perfect fit leaves no dispersion to go by.
    dispersion = jnp.where(
        likeliest.fit.scale**2 > 1e-3 * units.dispersion, likeliest.fit.scale**2, 1
    )
    level = units.typical - rows.mean(rows.plus_offset(0 * rows.y))
    data = rows, distribution, dispersion
    start = dot(rows.times(level + 0 * rows.y), basis.q)
    root, converged = _iterate(*lax.stop_gradient((start, data)), is_separated)
    coordinates = implicit(lambda x, data: _scoring(x, data)[0], root, data)

    _, weighted, weights = _scoring(coordinates, data)
    weighted = Basis(weighted.q, dot(weighted.r, basis.r), dot(basis.r_inverse, weighted.r_inverse))
    coef, variance = dot(basis.r_inverse, coordinates), distribution.factor(dispersion) + 0 * level
    fit = likeliest.fit._replace(
        coef=coef,
        scale=jnp.sqrt(dispersion),
        status=jnp.where(converged, Status.OK.value, likeliest.fit.status),
        variance=variance,
        covariance=covariance_of(weighted, variance),
    )
    result = conclude(rows, options, fit, weighted, dot(weighted.r, coef), 0 * rows.y, weights)
    # The prior is a penalty, though not a quadratic one: the least one marks that.
    marked = result.penalties + jnp.finfo(coef.dtype).tiny ** 0.5
    result = result._replace(frame=result.frame._replace(counts=None), penalties=marked)
    likeliest = likeliest._replace(frame=likeliest.frame._replace(counts=None))
    chosen = jax.tree.map(lambda *x: jnp.where(is_separated, *x), result, likeliest)
    return chosen._replace(frame=chosen.frame._replace(counts=rows.counts))


def _scoring(
    coordinates: Array, data: tuple[Rows, Distribution, Array]
) -> tuple[Array, Basis, Array]:
    """The move of Fisher scoring, the basis that is orthonormal under W, and W."""
    rows, distribution, dispersion = data
    eta, by_row = rows.plus_offset(dot(rows.X, coordinates)), rows.per_precision(dispersion)
    factor, identity = distribution.factor(dispersion), jnp.eye(len(coordinates), dtype=eta.dtype)
    weights = distribution.curvature(eta, by_row) * factor
    weighted = Basis(rows.X, identity, identity).reweighted(rows.times(weights))[0]
    prior = (
        slope_of(lambda eta: distribution.curvature(eta, by_row), eta)
        * jnp.sum(weighted.q**2, 1)
        / 2
    )
    score = rows.times((distribution.score(rows.y, eta, by_row) + prior * factor) * factor)
    return dot(weighted.r_inverse, dot(score, weighted.q)), weighted, weights


def _iterate(
    start: Array, data: tuple[Rows, Distribution, Array], is_due: Array
) -> tuple[Array, Array]:
    """Short steps, since the prior can double the curvature."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        coordinates, _, steps = state
        move = _scoring(coordinates, data)[0]
        size = jnp.sqrt(data[0].mean(dot(data[0].X, move) ** 2))
        return coordinates + move / jnp.maximum(1.5, size), size, steps + 1

    tolerance = jnp.finfo(start.dtype).eps ** 0.6
    first = varying_with((start, jnp.where(is_due, 1, 0 * start[0]), jnp.int32(0)))
    root, size, _ = lax.while_loop(lambda x: (x[1] > tolerance) & (x[2] < MOST_STEPS), step, first)
    return root, size <= tolerance
