"""Two things to measure estimators against, which are no estimators one could use."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import LeastSquares
from jaxridge.bases.losses import Huber
from jaxridge.bases.status import Status
from jaxridge.estimators.canonical import Canonical
from jaxridge.estimators.catalogue import is_built_in, resolve
from jaxridge.estimators.estimator import Estimator, ridge
from jaxridge.estimators.search import minimising_k
from jaxridge.estimators.solve import solve

MAX_ESTIMATORS = 1000


@dataclasses.dataclass(frozen=True)
class Oracle:
    """Ridge with the k that, in each replication, brings the estimate nearest to the true β."""

    name: str
    base: Any
    about: str = "ridge with the k nearest the true β in each replication"

    def knowing(self, beta: Array) -> Estimator:
        """The estimator that has been told β."""

        def rule(c: Canonical) -> Array:
            return minimising_k(c, lambda k: jnp.sum((c.estimate(ridge(c, k)) - beta) ** 2))

        return Estimator(self.name, k=rule, base=self.base)


ZERO = Estimator("zero", q=0.0, base=LeastSquares(), about="guesses β = 0, whatever the data")
YARDSTICKS: dict[str, Any] = {
    "zero": ZERO,
    "oracle": Oracle("oracle", LeastSquares()),
    "oracle-m": Oracle("oracle-M", Huber()),
}


def fit_knowing(X: Array, y: Array, beta: Array, estimators: Sequence[Any]) -> tuple[Array, Array]:
    """The coefficients and the status of each estimator. Only an oracle is told β."""
    told = [e.knowing(beta) if isinstance(e, Oracle) else e for e in estimators]
    fitted = [e for e in told if e.name != ZERO.name]  # zero needs no fit, nor fails with one
    coef, status = jnp.zeros((0, len(beta))), jnp.zeros(0, int)
    if fitted:
        coef, _, _, _, status = solve(X, y, fitted)
    if len(fitted) < len(told):
        place = [e.name for e in told].index(ZERO.name)
        coef, status = jnp.insert(coef, place, 0, 0), jnp.insert(status, place, Status.OK.value)
    return coef, status


def entrants(estimators: Any) -> tuple[Any, ...]:
    """The estimators and yardsticks of a sweep, from one or several names or objects."""
    single = isinstance(estimators, str) or not isinstance(estimators, Iterable)
    found = tuple(map(_entrant, [estimators] if single else estimators))
    if not 1 <= len(found) <= MAX_ESTIMATORS:
        raise ValueError(f"a sweep takes 1 to {MAX_ESTIMATORS:,} estimators, not {len(found):,}")
    names = [entrant.name for entrant in found]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"each estimator needs a name of its own; repeated: {', '.join(repeated)}")
    return found


def is_fixed(entrant: Any) -> bool:
    """Whether this is one of the package's own, whose rule cannot change while a program runs."""
    return is_built_in(entrant) or entrant.name.lower() in YARDSTICKS


def _entrant(given: Any) -> Any:
    if any(given is yardstick for yardstick in YARDSTICKS.values()):
        return given
    if isinstance(given, str) and given.lower() in YARDSTICKS:
        return YARDSTICKS[given.lower()]
    (estimator,) = resolve(given)
    if estimator.name.lower() in YARDSTICKS:
        raise ValueError(f"{estimator.name!r} is the name of a yardstick; choose another")
    return estimator
