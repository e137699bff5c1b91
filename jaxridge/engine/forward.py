"""Reverse derivatives of elementwise loops whose length depends on the data."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxridge.engine.derivatives import is_perturbed, spoiled


def by_forward_slopes(function: Callable[..., Any], settings: Any, *arrays: Any) -> Any:
    """`function(settings, *arrays)`, elementwise in the arrays, with a slope found for each.

    The derivative in the settings is NaN.
    """
    return _evaluate(function, settings, arrays)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate(function: Callable[..., Any], settings: Any, arrays: Any) -> Any:
    return function(settings, *arrays)


@functools.partial(_evaluate.defjvp, symbolic_zeros=True)
def _evaluate_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    settings, arrays = primals
    value = _evaluate(function, *primals)
    change = jax.tree.map(jnp.zeros_like, value)
    for place, tangent in enumerate(tangents[1]):
        if is_perturbed(tangent):

            def moved(x: Any, place: int = place) -> Any:
                return function(settings, *arrays[:place], x, *arrays[place + 1 :])

            slopes = jax.jvp(moved, (arrays[place],), (jnp.ones_like(arrays[place]),))[1]
            change = jax.tree.map(lambda sum, slope, t=tangent: sum + slope * t, change, slopes)
    return value, spoiled(change, tangents[0], jax.tree.map(lambda _: jnp.array(True), value))
