"""Sums and integrals over a support, from a log density alone.

All is elementwise in the mean. The loops have forward derivatives only.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.distributions.links import largest_exponent
from jaxridge.distributions.supports import Support
from jaxridge.engine.folds import anywhere
from jaxridge.engine.kernels import repeat_while

NODES, EVEN = 161, 2.8  # an integral's nodes are evenly spaced within so many spreads of the mean
MOST_SPREAD = 2.0  # on a log or logit scale; a wider density has a steep side, which needs nodes
COUNTS_IN_SPREAD = 100  # a sum skips counts where a spread holds twice as many
MOST_COUNTS = 20_000

LogDensity = Callable[[Array], Array]
Visit = Callable[[Any, Array, Array], Any]  # of a state, a y and its probability


def expectation(
    support: Support, log_density: LogDensity, mean: Array, terms: Callable[[Array], list[Array]]
) -> tuple[Array, list[Array]]:
    """The total probability, and the expectation of each of `terms(y)`."""

    def add(sums: list[Array], y: Array, chance: Array) -> list[Array]:
        found = [jnp.where(chance > 0, chance * term, 0) for term in [jnp.ones_like(y), *terms(y)]]
        return jax.tree.map(jnp.add, sums, found)

    zeros = [jnp.zeros_like(mean)] * (1 + len(jax.eval_shape(terms, mean)))
    total, *sums = _visit(support, log_density, mean, add, zeros)
    return total, [x / total for x in sums]


def quantile(support: Support, log_density: LogDensity, mean: Array, share: Array) -> Array:
    """The least y that has this share of the probability at or below it."""

    def climb(state: tuple[Array, ...], y: Array, chance: Array) -> tuple[Array, ...]:
        found, below, last_y, last_chance = state
        if support.is_discrete:
            return jnp.where(below < share, y, found), below + chance, y, chance
        # Half of a node's probability lies on each side of it.
        step = (last_chance + chance) / 2
        between = last_y + (y - last_y) * jnp.minimum((share - below) / step, 1)
        between = jnp.where(below > 0, between, y)
        return jnp.where((below < share) & (chance > 0), between, found), below + step, y, chance

    zero = jnp.zeros_like(mean + share)
    return _visit(support, log_density, mean + zero, climb, (zero + jnp.nan, zero, zero, zero))[0]


def _visit(support: Support, log_density: LogDensity, mean: Array, visit: Visit, state: Any) -> Any:
    """Visit the values of y in ascending order."""
    if not support.is_discrete:
        return _visit_nodes(support, log_density, mean, visit, state)
    for y in (jnp.full_like(mean, end) for end in support.ends):
        state = visit(state, y, jnp.exp(log_density(y)))
    return state if support.is_share else _visit_counts(log_density, mean, visit, state)


def _visit_nodes(
    support: Support, log_density: LogDensity, mean: Array, visit: Visit, state: Any
) -> Any:
    """The trapezoid rule in z, where the support's link takes y to centre + spread · t(z).

    t(z) = z + (z / 2.8)⁷ runs to 134, so heavy tails are reached.
    """
    link, step = support.link, 4 * EVEN / (NODES - 1)
    centre = link.predictor(mean)
    spread = _spread(jnp.exp(log_density(mean)) * link.slope(centre))
    is_bounded = np.isfinite(link.limits[0])
    spread = jnp.minimum(spread, MOST_SPREAD) if is_bounded else spread

    def at_node(number: Array, state: Any) -> Any:
        z = number.astype(mean.dtype) * step - 2 * EVEN
        place = centre + spread * (z + (z / EVEN) ** 7)
        y, width = link.mean(place), link.slope(place) * spread * step
        width *= 1 + 7 / EVEN * (z / EVEN) ** 6
        chance = jnp.exp(log_density(y)) * width
        is_usable = jnp.isfinite(chance) & support.contains(y)
        is_usable &= (jnp.abs(place) < largest_exponent(place)) | (not is_bounded)
        return visit(state, y, jnp.where(is_usable, chance, 0))

    return lax.fori_loop(0, NODES, at_node, state)


def _visit_counts(log_density: LogDensity, mean: Array, visit: Visit, state: Any) -> Any:
    """The counts above 0, from far below the mean until their probabilities vanish."""
    fixed = lax.stop_gradient(mean)
    spread = lax.stop_gradient(_spread(jnp.exp(log_density(jnp.round(fixed)))))

    def stride(y: Array) -> Array:
        return jnp.maximum(1, jnp.floor(jnp.minimum(y, spread) / COUNTS_IN_SPREAD))

    def at_count(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, y, last_stride, is_due, visited = carry
        chance = jnp.exp(log_density(y)) * (last_stride + stride(y)) / 2
        # A density may be tabulated, or overflow, only where it has long been negligible.
        chance = jnp.where(is_due & jnp.isfinite(chance), chance, 0)
        is_due &= (y <= fixed + 1) | (chance > jnp.finfo(mean.dtype).eps)
        return visit(state, y, chance), y + stride(y), stride(y), is_due, visited + 1

    first = jnp.maximum(1, jnp.floor(fixed - 12 * spread))
    start = state, first, stride(first), fixed > 0, 0
    return repeat_while(lambda c: anywhere(c[3]) & (c[4] < MOST_COUNTS), at_count, start)[0]


def _spread(height: Array) -> Array:
    """The standard deviation of a normal density that is this high."""
    return 1 / ((2 * np.pi) ** 0.5 * height)
