"""Comparing the tuned engine, on the default device, with the plain one on a CPU."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxridge.bases.status import succeeded
from jaxridge.engine.platform import using_form
from jaxridge.estimators.shrink import Solution
from jaxridge.running.batch import solve_batch
from jaxridge.running.workers import devices

TOLERANCE = 1e-6  # on a coefficient, or its share if it is above 1
ROWS, COLUMNS = 40, 3


class Case(NamedTuple):
    """A batch of made-up data sets with outliers, and an estimator to fit to them."""

    estimator: str
    distribution: Any = "normal"
    support: str = "real"
    designs: str = "shared"  # or "each"
    weights: str = "none"  # or "ragged", "fractional"

    def data(self, members: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """X, Y and the weights. X's first column is an intercept."""
        rng, shape = np.random.default_rng(0), (members, ROWS)
        rows = shape[self.designs == "shared" :]
        X = rng.normal(size=(*rows, COLUMNS)) + rng.normal(size=(*rows, 1))
        X[..., 0] = 1
        eta = np.broadcast_to(X @ np.linspace(0.4, -0.3, COLUMNS), shape)
        noisy = eta + rng.standard_t(3, shape).clip(-20, 20) / 3
        responses = {
            "real": noisy,
            "binary": eta > rng.logistic(size=shape),
            "counts": rng.poisson(np.exp(1 + noisy.clip(max=3))),
            "positive": np.exp(noisy),
            "unit": 1 / (1 + np.exp(-noisy)),
        }
        weights = {
            "none": None,
            "ragged": np.arange(ROWS) < rng.integers(ROWS - 8, ROWS + 1, (members, 1)),
            "fractional": rng.uniform(0.5, 2, shape),
        }
        return X, responses[self.support].astype(float), weights[self.weights]

    def fit(self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None) -> Solution:
        """`solve_batch` on such data."""
        how = {"unpenalized": 1, "distribution": self.distribution}
        return solve_batch(X, Y, self.estimator, weights=weights, **how)


CASES = (
    Case("HKB", designs="each", weights="fractional"),
    Case("MTPM1"),
    Case("MM"),
    Case("penalised"),
    Case("adaptive", weights="ragged"),
    Case("ML", "binomial", "binary", designs="each"),
    Case("M", "poisson", "counts"),
)


class Outcome(NamedTuple):
    """How far the two engines are apart on a case, and the tuned one's times in seconds."""

    difference: float
    first_call: float
    each_fit: float

    @property
    def agrees(self) -> bool:
        """False for NaN too."""
        return self.difference <= TOLERANCE


def check(case: Case, members: int = 1000, compared: int = 64) -> Outcome:
    """Fit the members twice on the default device, and some of them with the plain engine."""
    X, Y, weights = case.data(members)
    clock = [time.perf_counter()]
    with jax.default_device(devices()[0]):  # named, so that a GPU takes even so little work
        for _ in range(2):
            found = case.fit(X, Y, weights)
            clock.append(time.perf_counter())
    some = np.linspace(0, members - 1, compared).astype(int)
    with jax.default_device(devices(work=0)[0]), using_form("plain"):
        weights = None if weights is None else weights[some]
        expected = case.fit(X if X.ndim == 2 else X[some], Y[some], weights)
    first_call, later_call = np.diff(clock)
    gap = difference(Solution(*(field[some] for field in found)), expected)
    return Outcome(gap, first_call, later_call / members)


def difference(found: Solution, expected: Solution) -> float:
    """The largest between two batches' coefficients; infinite if the fits did not end alike."""
    good = np.asarray(succeeded(expected.status))
    if (found.status != expected.status).any() or good.mean() < 0.5:
        return np.inf
    return float(np.max((abs(found.coef - expected.coef) / np.fmax(1, abs(expected.coef)))[good]))
