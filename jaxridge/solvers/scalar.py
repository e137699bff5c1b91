"""The fixed point of a map on one positive number."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.engine.batching import lanes_last
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.solvers.implicit import implicit


def scalar_fixed_point(update: Callable[[Array, Any], Array], start: Array, data: Any) -> Array:
    """The limit of a positive x ← update(x, data), or NaN if there is none. Differentiable.

    `update` must also accept arrays with lanes on an extra last axis. Newton's method speeds the
    iteration up, within a radius that keeps it from passing the nearest fixed point.
    """

    def prepare(members: Any, _: int) -> Step:
        data = lanes_last(members)

        def step(state: tuple[Array, Array]) -> tuple[Any, Array]:
            x, radius = state  # the radius has the sign of the last move
            target, slope = jax.jvp(lambda x: update(x, data), (x,), (jnp.ones_like(x),))
            gap, eps = target / x - 1, jnp.finfo(x.dtype).eps
            radius = jnp.where(gap * radius < 0, -radius / 2, radius)
            limit = jnp.maximum(jnp.abs(gap), jnp.abs(radius))
            move = jnp.clip(gap / jnp.maximum(1 - slope, eps), -limit, limit)
            moving = (jnp.abs(gap) > 16 * eps) & (jnp.abs(move) > eps**0.6)
            return (jnp.where(jnp.abs(gap) > 16 * eps, x + x * move, x), radius), ~moving

        return step

    size = sum(x.size for x in jax.tree.leaves(data))
    (x, _), _, converged = iterate(prepare, (start, jnp.full_like(start, 0.25)), data, size)
    return implicit(lambda x, data: update(x, data) - x, jnp.where(converged, x, jnp.nan), data)
