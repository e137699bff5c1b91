"""Two things to measure estimators against, which are no estimators one could use."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.least_squares import LeastSquares
from jaxridge.bases.losses import Huber
from jaxridge.estimators.canonical import Canonical
from jaxridge.estimators.estimator import Estimator, ridge
from jaxridge.estimators.search import minimising_k


@dataclasses.dataclass(frozen=True)
class Oracle:
    """Ridge with the k that, in each replication, brings the estimate nearest to the true β."""

    name: str
    base: Any
    about: str = "ridge with the k nearest the true β in each replication"

    def knowing(self, beta: Array, lengths: Array) -> Estimator:
        """The estimator that has been told β, and what X's columns were divided by."""

        def rule(c: Canonical) -> Array:
            def loss(k: Array) -> Array:
                return jnp.sum((c.estimate(ridge(c, k)) / lengths - beta) ** 2)

            return minimising_k(c, loss)

        return Estimator(self.name, k=rule, base=self.base)


ZERO = Estimator("zero", q=0.0, base=LeastSquares(), about="guesses β = 0, whatever the data")
YARDSTICKS: dict[str, Any] = {
    "zero": ZERO,
    "oracle": Oracle("oracle", LeastSquares()),
    "oracle-m": Oracle("oracle-M", Huber()),
}
