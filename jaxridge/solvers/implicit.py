"""Derivatives of a root, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxridge.engine.decompositions import inverse
from jaxridge.engine.linalg import dot
from jaxridge.solvers.krylov import krylov_solve


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(equations: Callable[[Array, Any], Array], root: Array, data: Any) -> Array:
    """Return `root`, with the derivative that `equations(root, data) = 0` implies."""
    return root


@implicit.defjvp
def _implicit_jvp(
    equations: Callable[[Array, Any], Array], primals: Any, tangents: Any
) -> tuple[Array, Array]:
    root, data = implicit(equations, *primals), primals[1]
    jacobian = jax.jacfwd(equations)(root, data)
    _, push = jax.jvp(lambda data: equations(root, data), (data,), (tangents[1],))
    return root, -(push / jacobian if root.ndim == 0 else dot(inverse(jacobian), push))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit_point(update: Callable[[Array, Any], Array], point: Array, data: Any) -> Array:
    """Return `point`, with the derivative that `update(point, data) = point` implies.

    The Jacobian is never written out, so memory grows only with the vector's length. An entry
    that `update` merely hands on makes it singular, so stop the gradient of such entries.
    """
    return point


@implicit_point.defjvp
def _implicit_point_jvp(update: Callable[..., Array], primals: Any, tangents: Any) -> Any:
    point, data = implicit_point(update, *primals), primals[1]
    _, push = jax.jvp(lambda data: update(point, data), (data,), (tangents[1],))
    _, slope = jax.linearize(lambda point: update(point, data), point)

    return point, lax.custom_linear_solve(lambda x: x - slope(x), push, krylov_solve, krylov_solve)


def preconditioned_root(move: Callable[[Array], Array], root: Array) -> Array:
    """`implicit_point` for a closure that gives the move toward the root."""

    def solve(jacobian: Callable[[Array], Array], side: Array) -> Array:
        return lax.custom_linear_solve(jacobian, side, krylov_solve, krylov_solve)

    return lax.custom_root(move, root, lambda _, root: root, solve)
