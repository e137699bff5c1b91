"""The responses of a model that is not linear, and their outliers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.distributions.checks import checked
from jaxridge.engine.tracing import trace
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.levels import blaming
from jaxridge.study.designs.predictors import Span
from jaxridge.study.designs.programs import compiled
from jaxridge.study.designs.streams import Stream, keys


def draw_responses(
    cell: Cell, stream: Stream, span: Span, X: Any, beta: Any, outlier: Any = False
) -> tuple[Array, Array]:
    """y and β for each replication. A row that will be moved in X keeps the y that it has here."""
    shift = cell.shift if cell.contamination == "shifted" else 0
    inflation = cell.inflation if cell.contamination == "inflated" else 0
    numbers = np.array([cell.intercept or 0, cell.dispersion or 1, shift, inflation], float)
    outlier = outlier & (cell.contamination != "leverage")
    source, one = (cell.seed, stream.value, span[0]), traced_draw(cell, X.shape[-2])
    y, beta = _draw(one, X, beta, outlier, numbers, source, count=span[1])
    if cell.response.is_constrained and np.isnan(y).any():
        raise ValueError(
            f"under the {cell.response.link.name} link, some true means lie outside the range of "
            f"{cell.response.name!r}; change the design's intercept or the length of its beta"
        )
    return y, beta


def traced_draw(cell: Cell, n: int) -> Any:
    """`_draw_one` under the cell's distribution, as that computes now."""
    rows, numbers = (jax.ShapeDtypeStruct((size,), float) for size in (n, 4))
    with blaming(f"drawing from the distribution {cell.response.name!r}"):
        one = functools.partial(_draw_one, cell.response)
        return trace(one, jax.random.key(0), rows, rows, numbers)


def _draw_one(response: Any, key: Array, eta: Array, outlier: Array, numbers: Array) -> Array:
    """The responses of one replication."""
    (_, dispersion, shift, inflation), support = numbers, response.support
    mean = support.inflated(checked(response, eta.dtype).mean(eta), outlier, inflation)
    y = jnp.asarray(response.draw(key, mean, dispersion), eta.dtype)
    if y.shape != mean.shape:
        raise ValueError(f"draw must give a y for each mean, but {response.name!r} gives {y.shape}")
    return jnp.where(jnp.isnan(mean), mean, support.contaminated(y, outlier > 0, shift))


@compiled
def _draw(
    one: Any, X: Array, beta: Array, outlier: Array, numbers: Array, source: Any, count: int
) -> tuple[Array, Array]:
    (n, p), (seed, stream, start) = X.shape[-2:], source
    eta = jnp.broadcast_to(numbers[0] + jnp.matvec(X, beta), (count, n))
    outlier = jnp.broadcast_to(outlier, eta.shape).astype(eta.dtype)
    y = jax.vmap(one, (0, 0, 0, None))(keys(seed, stream, n, start, count), eta, outlier, numbers)
    return y, jnp.broadcast_to(beta, (count, p))
