"""Fixed points of a map on a long vector: Anderson's acceleration."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.engine.folds import row_sum
from jaxridge.engine.linalg import stored

NEAR = 0.03  # the move below which the map is taken for linear
LONGEST_LEAP = 20  # moves
PATIENCE = 100  # steps after which an iteration that might be cycling is damped ever more


class Course(NamedTuple):
    """A point, and what the last step knew."""

    point: Array
    last_target: Array
    last_move: Array
    steps: Array


def course_from(point: Array) -> Course:
    """At the start."""
    return Course(point, point, jnp.zeros_like(point), jnp.zeros_like(point[0]))


def advance(course: Course, target: Array, metric: Array) -> tuple[Course, Array]:
    """The next point, given the map's value at this one; and how far they were apart in `metric`.

    Near the limit, the last two moves show the slowest rate, and the step leaps to where that would
    end. It never leaps toward a point that the plain iteration runs away from.
    """
    point, last_target, last_move, steps = course
    target = stored(target)
    move = target - point

    def inner(a: Array, b: Array) -> Array:
        return row_sum(lambda m, a, b: m * a * b, metric, a, b)

    square, overlap, last = inner(move, move), inner(move, last_move), inner(last_move, last_move)
    back = (square - overlap) / (square - 2 * overlap + last)
    is_linear = (square < NEAR**2) & (square < last) & (back < 0.5) & (steps < PATIENCE)
    back = stored(jnp.where(is_linear, jnp.maximum(back, -LONGEST_LEAP), 0))
    held_back = jnp.where(overlap < 0, 0.5, 0.2) + 0.4 * jnp.clip(steps / PATIENCE - 1, 0, 1)
    held_back = stored(jnp.where(is_linear | (steps == 0), 0, held_back))
    point = target - back * (target - last_target) - held_back * move
    return Course(point, target, move, steps + 1), jnp.sqrt(square)
