"""Newton's method for equations that are the slope of a function, which need not be concave.

It never evaluates that function: a step was too long if the slope at its end points well back. A
second unknown, the *nuisance*, may have an equation of its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.engine.batching import lanes_last
from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.fixed_point import Step, iterate
from jaxridge.engine.linalg import stored, total
from jaxridge.engine.products import Products, products_of

OVERSHOT = 0.6  # the share of a step's first slope by which its last may point back
REACH = 3.0  # the longest step of the nuisance
PATIENCE = 200  # steps; a root takes about ten, and a flat end about thirty
FLAT = 0.7  # a curvature is nil below this power of the precision, relative to the mean one


class Border(NamedTuple):
    """The nuisance's equation, which falls as the nuisance rises, and its ties to the others."""

    excess: Array
    stiffness: Array  # minus its slope in the nuisance
    drag: Array  # its gradient in the coordinates
    stretch: Array  # the slope of the other equations in the nuisance
    limits: tuple[Array, Array]


class Slopes(NamedTuple):
    """The equations near one point, on a basis that is orthonormal over `n` rows."""

    force: Array
    curvature: Array  # Newton's at a damping of 0, and surely positive definite at 1
    unit: Any  # in which a move of the fitted values is judged
    n: Any
    border: Border | None


class Summit(NamedTuple):
    """Where the iteration ended."""

    coordinates: Array
    nuisance: Array
    steps: Array
    converged: Array
    flat: Array  # it was still moving where the function has no curvature left


class _State(NamedTuple):
    coordinates: Array
    nuisance: Array
    move: Array
    rise: Array  # the slope along `move` at its start
    progress: Array  # the size of the last full step, or 0 after a retreat
    damping: Array
    reach: Array  # how far the nuisance may move, with the sign of its last move
    steps: Array
    flat: Array


Linearise = Callable[[Any, Products, Array, Array, Array], Slopes]


def ascend(linearise: Linearise, design: Array, data: Any, start: Array, nuisance: Array) -> Summit:
    """The root reached from `start`. A start of NaN ends at once. Derivatives do not pass through.

    `linearise(data, products, coordinates, nuisance, damping)` gets arrays with lanes on an extra
    last axis.
    """

    def prepare(members: tuple[Array, Any], lanes: int) -> Step:
        products, data = products_of(members[0], lanes), lanes_last(members[1])
        return lambda at: _step(
            at, linearise(data, products, at.coordinates, at.nuisance, at.damping)
        )

    (n, p), zero = design.shape, jnp.zeros_like(start[0])
    state = _State(
        start, nuisance + zero, 0 * start, zero, zero, zero + 1, zero + 0.5, zero, zero > 0
    )
    state, steps, _ = iterate(prepare, state, (design, data), size=n + p * p)
    return Summit(state.coordinates, state.nuisance, steps, steps < PATIENCE, state.flat)


def once(values: Any) -> Any:
    """Arrays over the rows that several products read, each computed a single time."""
    return jax.tree.map(stored, values)


def _newton(last: _State, here: Slopes) -> tuple[Array, Array, Array, Array]:
    """The move, the slope along it, and the next nuisance and reach."""
    if here.border is None:
        (move,) = solve_definite(here.curvature, here.force)
        return move, total(here.force * move), last.nuisance, last.reach
    excess, stiffness, drag, stretch, limits = here.border
    move, per_nuisance = solve_definite(here.curvature, here.force, stretch)
    coupling = 1 - last.damping
    excess += coupling * total(drag * move)
    stiffness -= coupling * total(drag * per_nuisance)
    reach = jnp.clip(last.reach * jnp.where(excess * last.reach < 0, -0.4, 1.4), -REACH, REACH)
    least = jnp.abs(excess / reach) + jnp.finfo(excess.dtype).tiny
    moved = jnp.clip(last.nuisance + excess / jnp.maximum(stiffness, least), *limits)
    shift = stored(coupling * (moved - last.nuisance))
    move = stored(move + per_nuisance * shift)
    return move, total((here.force + stretch * shift) * move), moved, reach


def _step(last: _State, here: Slopes) -> tuple[_State, Array]:
    force, curvature, unit, n, border = here
    eps = jnp.finfo(force.dtype).eps
    move, rise, nuisance, reach = _newton(last, here)
    vectors = move, last.move, last.coordinates
    length, last_length, size = (jnp.sqrt(total(x**2) / n) for x in vectors)
    usable = jnp.isfinite(length)

    # The nuisance has moved too, which may be all that a short step's slope shows.
    overshot = ~(total(force * last.move) >= -OVERSHOT * last.rise)
    may_retreat = (last.progress > 0) | (last_length > (0 if border is None else 0.01) * unit)
    retreat = overshot & may_retreat & (last_length > 0)
    stride = jnp.minimum(1, jnp.maximum(2, size / 2) / length)
    move = jnp.where(retreat, last.move / 2, jnp.where(usable, stride * move, 0))

    progress = length / (unit + eps**0.25 * size) + jnp.abs(nuisance - last.nuisance)
    # What is left after this step is about its size times the rate at which steps shrink.
    settled = (progress < eps**0.3) & (progress**2 <= eps**0.6 * last.progress + eps**1.2)
    diagonal = total(jnp.stack([curvature[j, j] for j in range(len(force))])) / len(force)
    level = rise < eps**FLAT * (diagonal + 0.1) * n * length**2
    flat = ~retreat & jnp.where(usable, level, last.damping == 1)
    eased = last.damping * jnp.where(
        progress < last.progress / 3, progress / last.progress / 2, 0.25
    )
    raised = jnp.minimum(
        1, 3 * last.damping + jnp.where(usable | retreat, 0, jnp.sqrt(last.damping) + eps)
    )
    state = _State(
        last.coordinates + jnp.where(retreat, -move, move),
        jnp.where(retreat | ~usable, last.nuisance, nuisance),
        move,
        jnp.where(retreat, last.rise / 2, jnp.where(usable, stride * rise, 0)),
        jnp.where(retreat | ~usable, 0, progress),
        jnp.where(retreat | ~usable, raised, eased),
        jnp.where(retreat | ~usable, last.reach, reach),
        last.steps + 1,
        flat,
    )
    has_fled = border is not None and (
        jnp.minimum(last.nuisance, state.nuisance) >= border.limits[1]
    )
    return state, flat | (settled & ~retreat) | has_fled | (state.steps >= PATIENCE)
