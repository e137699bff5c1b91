"""What a study measures: functions of one replication, and how each is summed up."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxridge.engine.linalg import total
from jaxridge.study.designs.cell import label
from jaxridge.study.designs.levels import KEY_COLUMNS, one_of
from jaxridge.study.measuring.replication import LEVEL, Replication

MAX_MEASURES = 100
OTHER_COLUMNS = ("mcse", "replications", "failures", "bias2", "variance", "reliable")


@dataclasses.dataclass(frozen=True)
class Measure:
    """A number for each replication of each estimator, of which a study reports the mean.

    Attributes:
        name: Its column in `Study.table`.
        function: A JAX function of a `Replication`.
        best: "low", "high", a value to come near, or None if no value is better than another.
        median: Whether to report the median in place of the mean.
        title: For captions and axes.
        root: Whether to report the square root of that mean or median.
    """

    name: str
    function: Callable[[Replication], Any]
    best: str | float | None = "low"
    median: bool = False
    title: str = ""
    root: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and callable(self.function)):
            raise TypeError("a Measure takes a name, and then a function of one replication")
        if not isinstance(self.best, int | float | None) and self.best not in ("low", "high"):
            raise ValueError(f"best must be 'low', 'high', a number or None, not {self.best!r}")

    @property
    def source(self) -> str:
        """The name under which its values are computed and kept."""
        return "mse" if self.name == "median_se" else self.name


def squared_error(r: Replication) -> Array:
    """‖β̂ − β‖²."""
    return total((r.coef - r.beta) ** 2)


def absolute_error(r: Replication) -> Array:
    """Σ|β̂ − β|."""
    return total(jnp.abs(r.coef - r.beta))


def prediction_error(r: Replication) -> Array:
    """‖X(β̂ − β)‖² / n."""
    error = r.coef - r.beta
    return total(error * (error @ r.gram))


def error_on_test_rows(r: Replication) -> Array:
    """The mean squared error in predicting new rows."""
    eta = r.intercept + r.X_test @ r.coef
    return total((r.y_test - r.distribution.mean(eta)) ** 2) / len(r.y_test)


def coverage(r: Replication) -> Array:
    """The share of the slopes that their intervals cover."""
    return 1 - _share_rejected(r, r.beta, jnp.ones_like(r.beta))


def size(r: Replication) -> Array:
    """The share of the slopes that are truly zero which the test finds not to be."""
    return _share_rejected(r, 0, r.beta == 0)


def power(r: Replication) -> Array:
    """The share of the other slopes which it finds."""
    return _share_rejected(r, 0, r.beta != 0)


def _share_rejected(r: Replication, null: Any, among: Array) -> Array:
    excess = jnp.abs(r.coef - null) - r.margin
    return total(among * jnp.where(jnp.isnan(excess), jnp.nan, excess > 0)) / jnp.sum(among)


def _chosen_k(r: Replication) -> Array:
    return r.k


def _chosen_d(r: Replication) -> Array:
    return r.d


def _fell_back(r: Replication) -> Array:
    return r.fell_back


ALWAYS = (
    Measure("mse", squared_error, title="MSE"),
    Measure("prediction", prediction_error, title="Prediction error"),
    Measure("median_se", squared_error, median=True, title="Median squared error"),
)
BUILT_IN = {
    measure.name: measure
    for measure in (
        *ALWAYS,
        Measure("rmse", squared_error, title="RMSE", root=True),
        Measure("mae", absolute_error, title="MAE"),
        Measure("test_error", error_on_test_rows, title="Squared error on new rows"),
        Measure("k", _chosen_k, None, title="Mean k"),
        Measure("median_k", _chosen_k, None, median=True, title="Median k"),
        Measure("d", _chosen_d, None, title="Mean d"),
        Measure("fallback", _fell_back, None, title="Share of rules that fell back"),
        Measure("coverage", coverage, 1 - LEVEL, title="Coverage of 95% intervals"),
        Measure("size", size, LEVEL, title="Size of the 5% test"),
        Measure("power", power, "high", title="Power of the 5% test"),
    )
}


def chosen_measures(given: Any, factors: Collection[str]) -> tuple[Measure, ...]:
    """The three that every study has, and then those given by name, function or `Measure`."""
    if isinstance(given, Mapping):
        given = [Measure(name, function) for name, function in given.items()]
    elif isinstance(given, str) or not isinstance(given, Iterable):
        given = [] if given is None else [given]
    measures = tuple(dict.fromkeys([*ALWAYS, *map(_measure, given)]))
    if len(measures) > MAX_MEASURES:
        raise ValueError(f"a sweep takes up to {MAX_MEASURES} measures, not {len(measures):,}")
    own = [measure.name + ending for measure in measures for ending in ("", "_mcse")]
    columns = [*factors, *KEY_COLUMNS, *OTHER_COLUMNS, *own]
    if repeated := [name for name in own + list(factors) if columns.count(name) > 1]:
        raise ValueError(f"two columns would be called {repeated[0]!r}; rename a measure or factor")
    return measures


def _measure(given: Any) -> Measure:
    if isinstance(given, Measure):
        return given
    if not callable(given):
        return BUILT_IN[one_of("measure", given, BUILT_IN)]
    return Measure(str(label(getattr(given, "func", given))), given)
