"""Newton's steps for equations that are the slope of a function, which need not be concave.

The function itself is never evaluated: a step was too long if the slope at its end points well
back. The logarithm of a dispersion may have an equation of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.linalg import stored, total
from jaxridge.engine.products import Products
from jaxridge.solvers.newton import Border, direction, newton

OVERSHOT = 0.6  # the share of a step's first slope by which its last may point back
LONGEST_RADIUS = 3.0  # the longest step of the log dispersion
MOST_STEPS = 200  # a root takes about ten, and a flat end about thirty
FLAT = 0.7  # a curvature is nil below this power of the precision, relative to the mean one


class DispersionEquation(NamedTuple):
    """Its value falls as the log dispersion rises."""

    value: Array
    information: Array  # minus its slope in the log dispersion
    border: Border
    limits: tuple[Array, Array]


class Linearisation(NamedTuple):
    """The equations near one point, on a basis that is orthonormal over `n` rows."""

    score: Array
    information: Array  # minus the Jacobian at a damping of 0, and surely positive definite at 1
    unit: Any  # in which a move of the fitted values is judged
    n: Any
    dispersion: DispersionEquation | None


class Root(NamedTuple):
    """Where the iteration ended."""

    coordinates: Array
    log_dispersion: Array
    steps: Array
    converged: Array
    flat: Array  # it was still moving where the function has no curvature left


class _State(NamedTuple):
    coordinates: Array
    log_dispersion: Array
    move: Array
    slope: Array  # of the function along `move`, at its start
    progress: Array  # the size of the last full step, or 0 after a step back
    damping: Array
    radius: Array  # how far the log dispersion may move, with the sign of its last move
    steps: Array
    flat: Array


Linearise = Callable[[Any, Products, Array, Array, Array], Linearisation]


def ascend(linearise: Linearise, design: Array, data: Any, start: Array, guess: Array) -> Root:
    """The root reached from `start` and a `guess` of the log dispersion. NaN ends at once.

    `linearise` takes the data, the design's products, the coordinates, the log dispersion and the
    damping.
    """

    def step(data: Any, products: Products, at: _State) -> tuple[_State, Array]:
        return _step(at, linearise(data, products, at.coordinates, at.log_dispersion, at.damping))

    zero = jnp.zeros_like(start[0])
    state = _State(start, guess + zero, 0 * start, zero, zero, zero + 1, zero + 0.5, zero, zero > 0)
    state, steps, _ = newton(step, design, data, state)
    return Root(state.coordinates, state.log_dispersion, steps, steps < MOST_STEPS, state.flat)


def _proposal(last: _State, here: Linearisation) -> tuple[Array, Array, Array, Array]:
    """Newton's move, the slope along it, and the next log dispersion and radius."""
    if here.dispersion is None:
        (move,) = solve_definite(here.information, here.score)
        return move, total(here.score * move), last.log_dispersion, last.radius
    value, information, border, limits = here.dispersion
    found, coupling = direction(here.information, here.score, border), 1 - last.damping
    value += coupling * found.effect
    information -= coupling * found.feedback
    # The radius turns and shrinks when the equation changes sign, and grows otherwise.
    radius = last.radius * jnp.where(value * last.radius < 0, -0.4, 1.4)
    radius = jnp.clip(radius, -LONGEST_RADIUS, LONGEST_RADIUS)
    least = jnp.abs(value / radius) + jnp.finfo(value.dtype).tiny
    moved = jnp.clip(last.log_dispersion + value / jnp.maximum(information, least), *limits)
    shift = stored(coupling * (moved - last.log_dispersion))
    move = stored(found.at_fixed_scale + found.per_scale * shift)
    return move, total((here.score + border.score_slope * shift) * move), moved, radius


def _step(last: _State, here: Linearisation) -> tuple[_State, Array]:
    score, information, unit, n, dispersion = here
    eps = jnp.finfo(score.dtype).eps
    move, slope, log_dispersion, radius = _proposal(last, here)
    vectors = move, last.move, last.coordinates
    length, last_length, size = (jnp.sqrt(total(x**2) / n) for x in vectors)
    usable = jnp.isfinite(length)

    # The dispersion has moved too, which may be all that a short step's slope shows.
    overshot = ~(total(score * last.move) >= -OVERSHOT * last.slope)
    may_go_back = (last.progress > 0) | (last_length > (0 if dispersion is None else 0.01) * unit)
    goes_back = overshot & may_go_back & (last_length > 0)
    stride = jnp.minimum(1, jnp.maximum(2, size / 2) / length)
    move = jnp.where(goes_back, last.move / 2, jnp.where(usable, stride * move, 0))

    progress = length / (unit + eps**0.25 * size) + jnp.abs(log_dispersion - last.log_dispersion)
    # What is left after this step is about its size times the rate at which steps shrink.
    settled = (progress < eps**0.3) & (progress**2 <= eps**0.6 * last.progress + eps**1.2)
    diagonal = total(jnp.stack([information[j, j] for j in range(len(score))])) / len(score)
    level = slope < eps**FLAT * (diagonal + 0.1) * n * length**2
    flat = ~goes_back & jnp.where(usable, level, last.damping == 1)
    eased = last.damping * jnp.where(
        progress < last.progress / 3, progress / last.progress / 2, 0.25
    )
    raised = jnp.minimum(
        1, 3 * last.damping + jnp.where(usable | goes_back, 0, jnp.sqrt(last.damping) + eps)
    )
    stalled = goes_back | ~usable
    state = _State(
        last.coordinates + jnp.where(goes_back, -move, move),
        jnp.where(stalled, last.log_dispersion, log_dispersion),
        move,
        jnp.where(goes_back, last.slope / 2, jnp.where(usable, stride * slope, 0)),
        jnp.where(stalled, 0, progress),
        jnp.where(stalled, raised, eased),
        jnp.where(stalled, last.radius, radius),
        last.steps + 1,
        flat,
    )
    diverged = dispersion is not None and (
        jnp.minimum(last.log_dispersion, state.log_dispersion) >= dispersion.limits[1]
    )
    return state, flat | (settled & ~goes_back) | diverged | (state.steps >= MOST_STEPS)
