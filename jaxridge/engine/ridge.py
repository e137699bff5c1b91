"""Weighted ridge with a penalty for each column, and the leverages that go with it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.engine.decompositions import root_by_elimination, triangular_root, whitened
from jaxridge.engine.folds import is_folded
from jaxridge.engine.linalg import LARGEST_ELIMINATION, dot, stored, total
from jaxridge.engine.products import Folded


class RidgeFit(NamedTuple):
    """With S = (X'WX + K)⁻¹."""

    coef: Array  # S X'Wy
    fitted: Array
    freedom: Array  # 1 − k_j S_jj: the share of each coefficient that the data decide
    fitted_variance: Array  # x_i'S x_i: the variance of each fitted value, over that of an error


RidgeSolver = Callable[[Array, Array, Array], RidgeFit]


def ridge_fit(X: Array, weights: Array, penalties: Array, y: Array) -> RidgeFit:
    """For one data set, at a cost that is cubic only in the smaller of n and p. Differentiable."""
    n, p = X.shape
    if p <= n:
        _, r_inverse = root = triangular_root(dot(X.T * weights, X) + jnp.diag(penalties))
        basis = whitened(root, X.T).T
        coordinates = dot(weights * y, basis)
        freedom, fitted_variance = (
            1 - penalties * jnp.sum(r_inverse**2, axis=1),
            jnp.sum(basis**2, axis=1),
        )
        return RidgeFit(
            dot(r_inverse, coordinates), dot(basis, coordinates), freedom, fitted_variance
        )
    # By Woodbury's identity, from the n × n kernel X K⁻¹X'.
    kernel, scale = dot(X / penalties, X.T), jnp.sqrt(weights + jnp.finfo(y.dtype).tiny ** 0.5)
    _, r_inverse = root = triangular_root(jnp.eye(n, dtype=y.dtype) + (scale * kernel).T * scale)
    whiten = r_inverse.T * scale
    by_column, by_row = (jnp.sum(whitened(root, (scale * x.T).T) ** 2, 0) for x in (X, kernel))
    dual = dot(dot(whiten, y), whiten)  # each row's weight times its residual
    coef = dot(dual, X) / penalties
    # Of two forms of the same thing, each row takes the one that cancels fewer digits.
    light = weights * jnp.diag(kernel) < 1
    per_weight = 1 / jnp.where(light, 1, weights)
    fitted = jnp.where(light, dot(X, coef), y - dual * per_weight)
    through_rows = jnp.diag(kernel) - by_row
    fitted_variance = jnp.where(
        light, through_rows, (1 - jnp.sum(r_inverse**2, axis=1)) * per_weight
    )
    return RidgeFit(coef, fitted, by_column / penalties, fitted_variance)


def ridge_solver(designs: Array, lanes: int) -> RidgeSolver:
    """`ridge_fit` on designs (lanes or 1, n, p), for arguments with the lanes on the last axis."""
    count, n, p = designs.shape
    if lanes == 1:
        return lambda *args: jax.tree.map(
            lambda x: x[:, None], ridge_fit(designs[0], *(x[:, 0] for x in args))
        )
    if not is_folded(lanes) or p > min(n, LARGEST_ELIMINATION):
        each = jax.vmap(ridge_fit, (None if count == 1 else 0, -1, -1, -1), -1)
        return lambda *args: each(
            designs[0] if count == 1 else designs,
            *(jnp.broadcast_to(x, (len(x), lanes)) for x in args),
        )
    columns = stored(designs.transpose(1, 2, 0))
    products, identity = Folded(columns), jnp.eye(p, dtype=designs.dtype)[..., None]

    def solve(weights: Array, penalties: Array, y: Array) -> RidgeFit:
        weights = stored(weights)
        _, r_inverse = root_by_elimination(products.gram(weights) + identity * penalties)
        (moments,) = products.project(weights * y)
        coordinates = total(r_inverse * moments[:, None])
        coef = total((r_inverse * coordinates).swapaxes(0, 1))
        freedom = 1 - penalties * total((r_inverse**2).swapaxes(0, 1))
        # R⁻¹ is triangular, so the basis's column j needs only X's first j + 1.
        terms = ((columns[:, i] * r_inverse[i, j] for i in range(j + 1)) for j in range(p))
        basis = (functools.reduce(jnp.add, column) for column in terms)
        return RidgeFit(
            coef,
            products.combine(coef),
            freedom,
            stored(functools.reduce(jnp.add, (x * x for x in basis))),
        )

    return solve
