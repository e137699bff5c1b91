"""Damped Newton steps that stay on the path of the plain reweighting that they speed up.

Reweighting moves the coordinates by s·G⁻¹g, where g are the equations and s is their scale.
Newton's method moves them by s·J⁻¹g, with J the Jacobian, scale included. It is far quicker, but
where there are several roots it may jump to another one. So we solve with θG + (1 − θ)J. That is an
implicit Euler step of about 1/θ plain steps. The damping θ starts at 1, and falls only while the
equations look linear.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxridge.engine.linalg import stored, total
from jaxridge.engine.products import Products
from jaxridge.solvers.newton import Border, direction, newton

TOLERANCE = 1e-8  # on the root-mean-square move of the fitted values, in scales
ZERO_SCALE = 8  # in units of the residuals' rounding error

# Chosen on simulated hard cells, for the fewest steps that still reach the plain iteration's root.
PLAIN_STEPS = 2
FIRST_RADIUS = 0.035  # the share by which a step may plan to move the scale
CROWDED = 2.5  # rows per column below which several roots are common
STRAIGHT = 0.003  # 1 − cos of the turn between two steps that still counts as a straight path
PATIENCE = 100  # steps after which a fit that might be cycling takes only plain steps


class Linearisation(NamedTuple):
    """The equations near one point, on a basis that is orthonormal over `n` rows."""

    scale: Array
    score: Array  # g
    border: Border  # the slope of s·g in s, and minus the gradient of s in the coordinates
    information: Callable[[Array], Array]  # θG + (1 − θ)J at a fixed scale, for a damping θ
    noise: Array  # the rounding error of a residual
    n: Any


class Root(NamedTuple):
    """Where the iteration ended."""

    coordinates: Array
    scale: Array
    steps: Array
    converged: Array


class _State(NamedTuple):
    coordinates: Array
    scale: Array
    steps: Array
    damping: Array
    radius: Array
    heading: Array  # the direction of g at the last step
    imbalance: Array  # the size of s·g there
    pattern: Array  # a sum over its Jacobian, which changes when a row crosses a corner of the loss


Linearise = Callable[[Any, Products, Array, Array], Linearisation]


def damped_root(linearise: Linearise, design: Array, data: Any, start: Array, guess: Array) -> Root:
    """The root reached from `start`, with a `guess` of its scale. Derivatives do not pass through.

    `linearise(data, products, coordinates, last_scale)` gets the design's products, and arrays that
    may have lanes on an extra last axis.
    """

    def step(data: Any, products: Products, last: _State) -> tuple[_State, Array]:
        return _step(last, linearise(data, products, last.coordinates, last.scale))

    one = jnp.ones_like(guess)
    state = _State(start, guess, 0 * one, one, FIRST_RADIUS * one, 0 * start, one, one)
    state, steps, converged = newton(step, design, data, state)
    return Root(state.coordinates, state.scale, steps, converged)


def _step(last: _State, here: Linearisation) -> tuple[_State, Array]:
    scale, score, border, information, noise, n = here
    imbalance = jnp.sqrt(total(score**2) / n)
    now = last._replace(
        heading=score * (1 / (imbalance * n**0.5)),
        imbalance=scale * imbalance,
        pattern=total(border.score_slope / n**0.5 + border.gradient * n**0.5),
    )
    caution = jnp.minimum(1, CROWDED * len(score) / n) ** 2
    damping, radius = _control(last, now, caution, imbalance < 1e-4)

    found = direction(information(damping), score, border)
    stability = jnp.maximum(1 + (1 - damping) * found.feedback, damping)
    rescaling = jnp.clip(-found.effect / stability, -radius, radius)
    move = stored(found.at_fixed_scale + found.per_scale * stored((1 - damping) * rescaling))

    length, noise = jnp.sqrt(total(move**2) / n), noise / scale
    scale_settled = jnp.abs(scale / last.scale - 1) <= jnp.maximum(1e-4, 10 * noise)
    # Equations that hold to rounding leave only noise to follow, however flat they are.
    balanced = imbalance <= noise + jnp.finfo(scale.dtype).eps
    at_rounding = balanced & (length <= jnp.maximum(1e-3, noise))
    degenerate = ~(ZERO_SCALE * noise < 1)
    usable = jnp.isfinite(length) & ~degenerate
    stride = stored(jnp.where(usable & ~at_rounding, scale, 0))
    state = now._replace(
        coordinates=last.coordinates + jnp.where(stride > 0, stride * move, 0),
        scale=scale * jnp.where(usable, jnp.maximum(1 - total(border.gradient * move), 0.1), 1),
        steps=jnp.where(usable, last.steps + 1, 0),  # an indefinite matrix: back to plain steps
        damping=jnp.where(usable, damping, 1),
        radius=radius,
    )
    return state, degenerate | (scale_settled & ((length <= TOLERANCE) | at_rounding))


def _control(last: _State, now: _State, caution: Array, near: Array) -> tuple[Array, Array]:
    """The next damping and radius, from what the last step did to the equations.

    While rows still cross the loss's corners, the damping stays above `caution`. Between corners
    it halves, and falls faster on a straight path or `near` the root, where a leap cannot stray.
    """
    growth, cosine = now.imbalance / last.imbalance, total(now.heading * last.heading)
    linear = jnp.abs(now.pattern - last.pattern) < 1e-4
    straight = near | (1 - cosine < STRAIGHT / caution**2)
    overshot = ((cosine < 0) & (growth > 0.4)) | (growth > 4)
    eased = last.damping * jnp.where(growth < 1, growth, 1)
    bending = jnp.where(overshot, 1, jnp.maximum(eased, caution + (last.steps / PATIENCE) ** 2))
    damping = jnp.where(linear, jnp.where(straight, eased, last.damping) / 2, bending)
    damping = jnp.where(last.steps < PLAIN_STEPS, 1, damping)
    radius = jnp.where(linear, jnp.minimum(1.2 * last.radius, 0.9), FIRST_RADIUS)
    return stored(jnp.clip(damping, jnp.finfo(damping.dtype).eps ** 0.4, 1)), stored(radius)
