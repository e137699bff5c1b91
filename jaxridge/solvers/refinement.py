"""Iterative refinement: an inverse that has lost digits still leads to a solution that has not."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.sharding import varying_with

Map = Callable[[Array], Array]

# Powers of the precision. A correction below the first leaves an error near its square.
ACCURATE, USABLE = 0.4, 0.25


def refine(equations: Map, inverse: Map, start: Array, importance: Any = 1) -> tuple[Array, Array]:
    """A root, and the relative size of the last correction, which bounds its error.

    `inverse` is near that of minus the Jacobian. Corrections go on while each halves the last.
    """
    limits = jnp.finfo(start.dtype)

    def size(x: Array) -> Array:
        return jnp.max(jnp.abs(importance * x))

    def correct(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        root, error, _ = state
        correction = inverse(equations(root))
        root += correction
        return root, size(correction) / (size(root) + limits.tiny), error

    def is_due(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] > limits.eps**ACCURATE) & (state[1] <= state[2] / 2)

    unknown = jnp.full_like(start[0], jnp.inf)
    return lax.while_loop(is_due, correct, varying_with((start, unknown, unknown)))[:2]


def refined_root(
    equations: Map, inverse: Map, start: Array, importance: Array
) -> tuple[Array, Array]:
    """`refine`, with the root's implicit derivative, which is refined in the same way.

    So a derivative costs a few products, and no factorisation. It is NaN if refinement fails.
    A root that is not finite is given as zeros, which cannot spoil a gradient that a batch shares.
    """

    def transposed(side: Array) -> Array:
        return jax.linear_transpose(inverse, side)(side)[0]

    def solve(inverse: Map, importance: Any, jacobian: Map, side: Array) -> Array:
        found, error = refine(lambda x: jacobian(x) - side, inverse, -inverse(side), importance)
        found = jnp.where(error <= jnp.finfo(error.dtype).eps ** USABLE, found, jnp.nan)
        return jnp.where(jnp.all(side == 0), 0, found)

    def solve_tangent(jacobian: Map, side: Array) -> Array:
        forward = functools.partial(solve, inverse, importance)
        backward = functools.partial(solve, transposed, 1)
        return lax.custom_linear_solve(jacobian, side, forward, backward)

    def find(equations: Map, start: Array) -> tuple[Array, Array]:
        root, error = refine(equations, inverse, start, importance)
        return jnp.where(jnp.isfinite(error), root, 0), error

    return lax.custom_root(equations, start, find, solve_tangent, has_aux=True)
