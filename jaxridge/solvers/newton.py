"""Newton's method for p coefficients and one scale, whose equation borders the Jacobian.

It has two step controls. `reweighting` keeps to the path of IRLS, for equations with several roots.
`backtracking` serves equations that are the slope of a function, such as a likelihood.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxridge.engine.batching import lanes_last
from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.fixed_point import Progress, Step, iterate
from jaxridge.engine.linalg import total
from jaxridge.engine.products import Products, products_of


class Border(NamedTuple):
    """The Jacobian's entries that tie the scale to the coefficients."""

    score_slope: Array  # of the coefficients' equations, in the scale
    gradient: Array  # of the scale's equation, in the coefficients


class Direction(NamedTuple):
    """Newton's move of the coefficients, with the scale eliminated by hand."""

    at_fixed_scale: Array
    per_scale: Array  # the further move for each unit that the scale moves
    effect: Array  # of the first on the scale's equation
    feedback: Array  # of the second on it


def direction(information: Array, score: Array, border: Border) -> Direction:
    """Both moves, from one factorisation."""
    moves = solve_definite(information, score, border.score_slope)
    return Direction(*moves, *(total(border.gradient * move) for move in moves))


def newton(
    step: Callable[[Any, Products, Any], tuple[Any, Array]], design: Array, data: Any, start: Any
) -> Progress:
    """Repeat `step(data, the design's products, state)`. Derivatives do not pass through.

    The step gets arrays with a data set for each entry of an extra last axis.
    """

    def prepare(members: tuple[Array, Any], lanes: int) -> Step:
        products, data = products_of(members[0], lanes), lanes_last(members[1])
        return lambda state: step(data, products, state)

    n, p = design.shape
    return iterate(prepare, start, (design, data), size=n + p * p)
