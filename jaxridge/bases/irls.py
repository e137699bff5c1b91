"""Iteratively reweighted least squares, with several of its steps taken at once.

At residuals r with scale s, the estimating equations are g = Q'ψ(r/s). IRLS moves the coordinates
by s·G⁻¹g with G = Q'WQ, and Newton's method by s·J⁻¹g, with J the Jacobian of the equations, scale
included. Newton's method is far quicker, but where there are several roots it may jump to another
one. So we solve with θG + (1 − θ)J. That is an implicit Euler step along IRLS's own path, of about
1/θ IRLS steps. The damping θ starts at 1, and falls only while the equations look linear.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.bases.basis import Basis
from jaxridge.bases.losses import Loss
from jaxridge.bases.scales import Scale, standardise
from jaxridge.engine.decompositions import solve_definite
from jaxridge.engine.fixed_point import Step, implicit, iterate
from jaxridge.engine.linalg import dot, stored, total
from jaxridge.engine.products import products_of

TOLERANCE = 1e-8  # on the root-mean-square move of the fitted values, in scales
ZERO_SCALE = 8  # in units of the residuals' rounding error

# Chosen on simulated hard cells, for the fewest steps that still reach plain IRLS's root.
PLAIN_STEPS = 2
FIRST_RADIUS = 0.035  # the share by which a step may plan to move the scale
CROWDED = 2.5  # rows per column below which several roots are common
STRAIGHT = 0.003  # 1 − cos of the turn between two steps that still counts as a straight path
PATIENCE = 100  # steps after which a fit that might be cycling gets no benefit of the doubt


class Problem(NamedTuple):
    """One fit: the data on an orthonormal basis, and what to minimise."""

    q: Array
    y: Array
    loss: Loss
    scale: Scale
    rounding: Array  # the error that a unit of each coordinate puts into a residual
    least_rounding: Array
    penalty: Array | None = None  # added to the diagonal of Q'WQ

    def noise(self, coordinates: Array) -> Array:
        """The rounding error of a residual."""
        return total(self.rounding * jnp.abs(coordinates)) + self.least_rounding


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
    direction: Array  # of g at the last step
    imbalance: Array  # the size of s·g there
    pattern: Array  # a digest of its Jacobian


def pose(basis: Basis, y: Array, loss: Loss, scale: Scale) -> Problem:
    """The problem of fitting y on a basis."""
    rounding = jnp.finfo(y.dtype).eps * lax.stop_gradient(basis.amplification) / len(y) ** 0.5
    return Problem(basis.q, y, loss, scale, rounding, rounding_floor(y))


def rounding_floor(y: Array) -> Array:
    """A fit that runs to zero takes its own rounding with it, so the data must set a floor."""
    smallest = jnp.min(jnp.where(y == 0, jnp.inf, jnp.abs(lax.stop_gradient(y))))
    limits = jnp.finfo(y.dtype)
    return limits.eps * jnp.where(smallest == jnp.inf, limits.tiny**0.5, smallest)


def irls(problem: Problem, start: Array, scale_guess: Array) -> Root:
    """The root that IRLS reaches from `start`."""
    n, p = problem.q.shape
    one = jnp.ones_like(scale_guess)
    state = _State(start, scale_guess, 0 * one, one, FIRST_RADIUS * one, 0 * start, one, one)
    state, steps, converged = iterate(_prepare, state, problem, size=n + p * p)
    return Root(state.coordinates, state.scale, steps, converged)


def differentiable(problem: Problem, root: Root) -> Root:
    """The root, with the joint derivative of its coordinates and its scale in the problem."""
    joint = implicit(_equations, jnp.append(root.coordinates, root.scale), problem)
    return root._replace(coordinates=joint[:-1], scale=joint[-1])


def _equations(root: Array, problem: Problem) -> Array:
    coordinates, scale = root[:-1], root[-1]
    residuals = problem.y - dot(problem.q, coordinates)
    force = scale * dot(problem.loss.psi(standardise(residuals, scale)), problem.q)
    if problem.penalty is not None:
        force -= problem.penalty * coordinates
    return jnp.append(force, problem.scale.equation(residuals, scale))


def _prepare(lanes: Problem) -> Step:
    problem = jax.tree.map(jnp.transpose, lanes)
    _, n, p = lanes.q.shape
    products = products_of(lanes.q, len(lanes.y))

    def step(last: _State) -> tuple[_State, Array]:
        residuals = problem.y - products.combine(last.coordinates)
        scale, sensitivity = problem.scale.update(residuals, last.scale)
        scale = stored(scale)
        u = stored(standardise(residuals, scale))
        psi, slope = problem.loss.psi(u), problem.loss.slope(u)
        force, stretch, drag = products.project(psi, psi - u * slope, sensitivity)
        if problem.penalty is not None:
            force -= problem.penalty * last.coordinates / scale
        imbalance = jnp.sqrt(total(force**2) / n)
        pattern = total(stretch / n**0.5 + drag * n**0.5)
        now = last._replace(
            direction=force * (1 / (imbalance * n**0.5)),
            imbalance=scale * imbalance,
            pattern=pattern,
        )
        damping, radius = _control(last, now, min(1, CROWDED * p / n) ** 2, imbalance < 1e-4)

        matrix = products.gram(slope + damping * (problem.loss.weight(u) - slope))
        if problem.penalty is not None:
            matrix += jnp.eye(p, dtype=u.dtype)[:, :, None] * problem.penalty
        # The scale adds a rank-one term to J, so it is eliminated by hand.
        at_fixed_scale, per_scale = solve_definite(matrix, force, stretch)
        stability = jnp.maximum(1 + (1 - damping) * total(drag * per_scale), damping)
        rescaling = jnp.clip(-total(drag * at_fixed_scale) / stability, -radius, radius)
        move = stored(at_fixed_scale + per_scale * stored((1 - damping) * rescaling))

        length, noise = jnp.sqrt(total(move**2) / n), problem.noise(last.coordinates) / scale
        scale_settled = jnp.abs(scale / last.scale - 1) <= jnp.maximum(1e-4, 10 * noise)
        # Equations that hold to rounding leave only noise to follow, however flat they are.
        balanced = imbalance <= noise + jnp.finfo(u.dtype).eps
        at_rounding = balanced & (length <= jnp.maximum(1e-3, noise))
        degenerate = ~(ZERO_SCALE * noise < 1)
        usable = jnp.isfinite(length) & ~degenerate
        stride = stored(jnp.where(usable & ~at_rounding, scale, 0))
        state = now._replace(
            coordinates=last.coordinates + jnp.where(stride > 0, stride * move, 0),
            scale=scale * jnp.where(usable, jnp.maximum(1 - total(drag * move), 0.1), 1),
            steps=jnp.where(usable, last.steps + 1, 0),  # an indefinite matrix: back to plain steps
            damping=jnp.where(usable, damping, 1),
            radius=radius,
        )
        return state, degenerate | (scale_settled & ((length <= TOLERANCE) | at_rounding))

    return step


def _control(last: _State, now: _State, caution: float, near: Array) -> tuple[Array, Array]:
    """The next damping and radius, from what the last step did to the equations.

    While rows still cross the loss's corners, the damping stays above `caution`. Between corners
    it halves, and falls faster on a straight path or `near` the root, where a leap cannot stray.
    """
    growth, cosine = now.imbalance / last.imbalance, total(now.direction * last.direction)
    linear = jnp.abs(now.pattern - last.pattern) < 1e-4
    straight = near | (1 - cosine < STRAIGHT / caution**2)
    overshot = ((cosine < 0) & (growth > 0.4)) | (growth > 4)
    eased = last.damping * jnp.where(growth < 1, growth, 1)
    bending = jnp.where(overshot, 1, jnp.maximum(eased, caution + (last.steps / PATIENCE) ** 2))
    damping = jnp.where(linear, jnp.where(straight, eased, last.damping) / 2, bending)
    damping = jnp.where(last.steps < PLAIN_STEPS, 1, damping)
    radius = jnp.where(linear, jnp.minimum(1.2 * last.radius, 0.9), FIRST_RADIUS)
    return stored(jnp.clip(damping, jnp.finfo(damping.dtype).eps ** 0.4, 1)), stored(radius)
