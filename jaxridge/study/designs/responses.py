"""Binary, count and gamma responses, and the outliers that suit them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.glm.distributions import Binomial, Distribution, Gamma, distribution_named
from jaxridge.study.designs.cell import Cell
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
    law, source = distribution_named(cell.distribution), (cell.seed, stream.value, span[0])
    return _draw(law, X, beta, outlier, numbers, source, count=span[1])


@compiled
def _draw(
    law: Distribution,
    X: Array,
    beta: Array,
    outlier: Array,
    numbers: Array,
    source: Any,
    count: int,
) -> tuple[Array, Array]:
    (intercept, dispersion, shift, inflation), (n, p) = numbers, X.shape[-2:]
    seed, stream, start = source
    eta = jnp.broadcast_to(intercept + jnp.matvec(X, beta), (count, n))
    if not isinstance(law, Binomial):
        eta += outlier * jnp.log1p(inflation)
    y = jax.vmap(law.draw, (0, 0, None))(keys(seed, stream, n, start, count), eta, dispersion)
    if isinstance(law, Binomial):
        y = jnp.where(outlier, 1 - y, y)
    else:
        y += outlier * (shift if isinstance(law, Gamma) else jnp.round(shift))
    return y, jnp.broadcast_to(beta, (count, p))
