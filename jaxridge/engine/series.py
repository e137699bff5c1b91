"""Elementwise work whose length differs from number to number, such as summing a series."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.batching import all_at_once
from jaxridge.engine.folds import is_folded, row_max
from jaxridge.engine.kernels import repeat
from jaxridge.engine.platform import on_gpu

CPU_TERMS, GPU_TERMS = 4, 16  # between two checks, at each of which the host waits for a GPU

Pair = tuple[Array, Array]


def row_by_row(function: Callable[[Array, Array], Pair], *arrays: Array) -> Pair:
    """An elementwise function, for one row at a time, so that a few slow rows hold up no others.

    Derivatives do not pass through.
    """

    def for_all(members: Any, _: tuple[()]) -> Pair:
        shape = members[0].shape
        if not is_folded(shape[-1]):
            return function(*members)
        tables = tuple(x.reshape(-1, shape[-1]) for x in members)

        def one_row(row: Array, found: Any) -> Any:
            results = function(*(lax.dynamic_index_in_dim(x, row, 0, False) for x in tables))
            return jax.tree.map(
                lambda table, x: lax.dynamic_update_index_in_dim(table, x, row, 0), found, results
            )

        found = repeat(len(tables[0]), one_row, tuple(map(jnp.zeros_like, tables)))
        return jax.tree.map(lambda x: x.reshape(shape), found)

    return all_at_once(for_all, arrays)


def truncated_exponential(x: Array, terms: Array) -> Pair:
    """Σ xᵏ/k! over k < terms, and the last of them, by Horner's rule."""
    at_once = GPU_TERMS if on_gpu() else CPU_TERMS

    def absorb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, total, last = state
        for k in (top - i for i in range(at_once)):
            ratio = x * (1 / k)
            total = jnp.where(k < terms, 1 + total * ratio, 1)
            last = jnp.where(k < terms, last * ratio, 1)
        return top - at_once, total, last

    top = jnp.ceil((row_max(lambda v: v, terms.ravel()) - 1) / at_once) * at_once
    start = top, jnp.ones_like(x), jnp.ones_like(x)
    return lax.while_loop(lambda state: state[0] > 0, absorb, start)[1:]
