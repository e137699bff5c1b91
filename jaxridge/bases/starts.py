"""A start that resists wild responses within every group, and wild predictors too."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.engine.batching import lanes_last
from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.engine.folds import row_sum
from jaxridge.engine.products import products_of

ABSOLUTE_STEPS = 20


class _Descent(NamedTuple):
    coordinates: Array
    steps: Array


def centrality(rows: Rows) -> Array:
    """For each row, 1/(1 + (z/3)⁸), where z is its largest robust z-score.

    A column that is mostly one value, as a category's is, has no spread and gives no score.
    """
    distances = jnp.abs(rows.X - rows.median(rows.X))
    spread = rows.median_size(distances) / NORMAL_MAD
    z = jnp.max(distances / jnp.where(spread > 0, spread, jnp.inf), axis=1)
    return 1 / (1 + jnp.minimum(z / 3, 1e4) ** 8)


def least_absolute(q: Array, y: Array, weights: Array) -> Array:
    """Coordinates near those with the least Σ weights·|r|, by reweighting. No derivatives."""

    def prepare(members: Any, lanes: int) -> Step:
        design, (y, weights) = products_of(members[0], lanes), lanes_last(members[1:])

        def step(last: _Descent) -> tuple[_Descent, Array]:
            residuals = y - design.combine(last.coordinates)
            # The first step is least squares. A floor keeps a row on the fit from holding it there.
            floor = 0.01 * row_sum(lambda w, r: w * jnp.abs(r), weights, residuals)
            pull = weights * jnp.where(last.steps == 0, 1, floor / (jnp.abs(residuals) + floor))
            (move,) = solve_definite(design.gram(pull), *design.project(pull * residuals))
            moved = last.coordinates + jnp.where(jnp.isfinite(move), move, 0)
            return _Descent(moved, last.steps + 1), last.steps + 1 >= ABSOLUTE_STEPS

        return step

    (n, p), zero = q.shape, jnp.zeros_like(q[0])
    data = lax.stop_gradient((q, y, weights / jnp.sum(weights)))
    return iterate(prepare, _Descent(zero, zero[0]), data, n + p * p).state.coordinates
