"""Finding the k that minimises a criterion."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.sharding import varying_with
from jaxridge.engine.tracing import trace
from jaxridge.estimators.canonical import Canonical
from jaxridge.estimators.paper import hoerl_kennard
from jaxridge.solvers.implicit import implicit

GRID_POINTS = 64
NEWTON_STEPS = 6
MARGIN = 1e4  # this far beyond the eigenvalues, the ridge factors are within 1e-4 of their limits


def minimising_k(c: Canonical, criterion: Callable[[Array], Array]) -> Array:
    """The k with the smallest `criterion(k)`, and with the derivative of that exact minimum.

    The search runs from min(λ_p, v / max c²) / 10⁴ to 10⁴ λ_1, and ends at one of those limits if
    the criterion is smallest there.
    """
    lowest = jnp.log(jnp.fmin(c.eigenvalues[-1], hoerl_kennard(c)) / MARGIN)
    highest = jnp.log(c.eigenvalues[0] * MARGIN)
    grid = lax.stop_gradient(jnp.linspace(lowest, highest, GRID_POINTS))

    def value(log_k: Array) -> Array:
        return criterion(jnp.exp(log_k))

    slope = jax.grad(value)
    best = jnp.argmin(lax.stop_gradient(lax.map(value, grid)))
    left, right = grid[jnp.maximum(best - 1, 0)], grid[jnp.minimum(best + 1, GRID_POINTS - 1)]
    found = lax.stop_gradient(_zero_between(slope, left, grid[best], right))
    inside = (grid[0] < found) & (found < grid[-1])
    limit = jnp.where(best == 0, lowest, highest)

    def condition(log_k: Array) -> Array:
        return jnp.where(inside, slope(log_k), log_k - limit)

    return jnp.exp(implicit(lambda root, traced: traced(root), found, trace(condition, found)))


def _zero_between(
    slope: Callable[[Array], Array], left: Array, start: Array, right: Array
) -> Array:
    """Newton's iteration toward a minimum, which bisects when a step would leave the bracket."""

    def step(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, point, right = state
        rise, curvature = jax.jvp(slope, (point,), (jnp.ones_like(point),))
        left, right = jnp.where(rise < 0, point, left), jnp.where(rise < 0, right, point)
        newton = point - rise / curvature
        usable = (curvature > 0) & (left <= newton) & (newton <= right)
        return left, jnp.where(usable, newton, (left + right) / 2), right

    return lax.fori_loop(0, NEWTON_STEPS, step, varying_with((left, start, right), slope(start)))[1]
