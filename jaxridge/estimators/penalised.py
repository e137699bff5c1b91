"""The solution of penalised M-ridge, which has no canonical form to shrink."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import MFit, cast, summarise
from jaxridge.bases.basis import factorise
from jaxridge.bases.penalised import Penalised, penalised_fit
from jaxridge.engine.linalg import dot
from jaxridge.estimators.shrink import Options, Solution


@functools.partial(jax.jit, static_argnames="options")
def solve_penalised(X: Array, y: Array, base: Penalised, options: Options) -> tuple[Solution, MFit]:
    """The solution and its fit. `mse` and `variance` are NaN: there is no base fit to plug in."""
    first = options.unpenalized
    free, columns = X[:, :first], X[:, first:]
    if first:
        free, _, r_inverse = factorise(free)
    overlap = dot(free.T, columns)
    centred = columns - dot(free, overlap)
    # Centring leaves only rounding of a constant column, which must not be scaled up.
    varies = jnp.sum(centred**2, 0) > (100 * jnp.finfo(X.dtype).eps) ** 2 * jnp.sum(columns**2, 0)
    variance = jnp.sum(centred**2, axis=0) / (len(X) - 1) if options.standardize else 1
    per_unit = varies / jnp.sqrt(jnp.where(varies, variance, 1).astype(X.dtype))

    design = jnp.append(free, centred * per_unit, axis=1)
    problem, root, k = penalised_fit(design, y, cast(base, X.dtype), first)
    coef = root.coordinates[first:] * per_unit
    if first:
        coef = jnp.append(dot(r_inverse, root.coordinates[:first] - dot(overlap, coef)), coef)
    fit, _ = summarise(X, problem, root, coef, ~jnp.all(jnp.isfinite(free)), parameters=first)
    nan = jnp.full_like(k, jnp.nan)
    return Solution(fit.coef, k, jnp.ones_like(k), nan, fit.status), fit._replace(variance=nan)
