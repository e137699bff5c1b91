"""A linear solve that needs only products with the matrix, and checks its own answer."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.linalg import dot
from jaxridge.engine.sharding import varying_with

MEMORY, MOST_RESTARTS = 40, 20
WANTED, ACCEPTED = 0.7, 0.4  # relative residuals, as powers of the precision


class _Cycle(NamedTuple):
    solution: Array
    residual: Array
    directions: Array
    images: Array  # of the directions under the operator, orthonormal
    checked: Array  # the true residual of the cycle before
    steps: Array


def krylov_solve(operator: Callable[[Array], Array], side: Array) -> Array:
    """The x with operator(x) = side, or NaN if its residual is not small.

    The generalised conjugate residual method (Eisenstat, Elman and Schultz, 1983) has the iterates
    of GMRES. Each restart's first direction is the last answer, which gives that answer's true
    residual. So the operator is compiled only once.
    """
    eps, size = jnp.finfo(side.dtype).eps, jnp.max(jnp.abs(side))
    target = jnp.where(size == 0, 0, side / size)
    wanted, memory = eps**WANTED * jnp.linalg.norm(target), min(MEMORY, len(side) + 1)

    def restart(state: tuple[_Cycle, Array]) -> tuple[_Cycle, Array]:
        last, restarts = state

        def step(now: _Cycle) -> _Cycle:
            direction = jnp.where(now.steps == 0, last.solution, now.residual)
            image = operator(direction)
            for _ in range(2):  # one pass of Gram and Schmidt leaves rounding that builds up
                overlaps = dot(now.images, image)
                image -= dot(overlaps, now.images)
                direction -= dot(overlaps, now.directions)
            length = jnp.linalg.norm(image)
            direction, image = (jnp.where(length == 0, 0, x / length) for x in (direction, image))
            share = dot(image, now.residual)
            residual = now.residual - share * image
            is_new = jnp.arange(memory)[:, None] == now.steps
            return _Cycle(
                now.solution + share * direction,
                residual,
                jnp.where(is_new, direction, now.directions),
                jnp.where(is_new, image, now.images),
                jnp.where(now.steps == 0, jnp.linalg.norm(residual), now.checked),
                now.steps + 1,
            )

        def is_due(now: _Cycle) -> Array:
            # After the last restart, and once rounding allows no gain, only the check is left.
            is_stalled = (restarts > 1) & (now.checked > 0.9 * last.checked)
            may_go_on = (now.steps < memory) & (restarts < MOST_RESTARTS) & ~is_stalled
            return (now.steps == 0) | may_go_on & (jnp.linalg.norm(now.residual) > wanted)

        return lax.while_loop(is_due, step, empty), restarts + 1

    blank, count = jnp.zeros_like(side, shape=(memory, len(side))), jnp.zeros_like(size, jnp.int32)
    empty = varying_with(_Cycle(0 * target, target, blank, blank, size, count))
    first = empty._replace(solution=target), empty.steps
    found = lax.while_loop(lambda state: state[0].steps != 1, restart, first)[0]
    is_right = found.checked <= eps**ACCEPTED * jnp.linalg.norm(target)
    return jnp.where(is_right, size * found.solution, jnp.nan)
