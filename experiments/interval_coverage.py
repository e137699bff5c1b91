"""How honest the intervals and tests are, with each setting's data sets fitted in one batch.

    python experiments/interval_coverage.py [--estimator NAME] [--replications R] [--only TEXT]
    python experiments/interval_coverage.py --real    # needs the extra `benchmark`

Every replication draws its own X and slopes. The slopes have length 3 in a random direction, but
for the tested ones, which are zero: the last three columns, or the factor.
"""

import argparse
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxridge import Estimator, MFit, fit, succeeded
from jaxridge.analysis.inference import Inference
from jaxridge.analysis.observations import observe
from jaxridge.analysis.prediction import observation_bounds
from jaxridge.analysis.runs import Run
from jaxridge.analysis.standardised import standardise
from jaxridge.bases.rows import Rows
from jaxridge.estimators.catalogue import resolve
from jaxridge.running.batch import run


class Layout(NamedTuple):
    n: int
    p: int
    correlation: float = 0.0
    levels: tuple[int, ...] = ()  # the sizes of a factor's, which comes after the p columns

    def draw(self, rng):
        own, shared = rng.normal(size=(self.n, self.p)), rng.normal(size=(self.n, 1))
        X = np.sqrt(1 - self.correlation) * own + np.sqrt(self.correlation) * shared
        dummies = np.eye(len(self.levels)).repeat(self.levels, axis=0)[:, 1:]
        return np.column_stack([X, dummies]) if self.levels else X

    @property
    def tested(self):
        return len(self.levels) - 1 if self.levels else min(3, self.p - 1)


LAYOUTS = {
    "20 × 2": Layout(20, 2),
    "50 × 5": Layout(50, 5),
    "500 × 5": Layout(500, 5),
    "40 × 4, correlation 0.99": Layout(40, 4, 0.99),
    "100 × 50": Layout(100, 50),
    "30 × 20": Layout(30, 20),
    "60 × 50": Layout(60, 50),
    "levels of 22, 10, 22": Layout(54, 1, levels=(22, 10, 22)),
    "levels of 30, 5, 3, 2, 20": Layout(60, 1, levels=(30, 5, 3, 2, 20)),
    "15 levels of 4": Layout(60, 1, levels=(4,) * 15),
}
ERRORS = ("normal", "t, 3 df", "unequal spread", "10% outliers")


def good_errors(kind, layout, X, rng):
    """An unequal spread is triple in the second level, or else exp(x / 2) in the last column."""
    if kind == "t, 3 df":
        return rng.standard_t(3, len(X))
    spread = 1 + 2 * X[:, layout.p] if layout.levels else np.exp(X[:, -1] / 2)
    return rng.normal(size=len(X)) * (spread if kind == "unequal spread" else 1)


def draw(layout, kind, rng):
    """A data set, its slopes, and good new rows."""
    X, new = layout.draw(rng), layout.draw(rng)
    beta = np.pad(rng.normal(size=X.shape[1] - layout.tested), (0, layout.tested))
    beta *= 3 / np.linalg.norm(beta)
    y, new_y = (x @ beta + good_errors(kind, layout, x, rng) for x in (X, new))
    if kind == "10% outliers":
        y[rng.permutation(len(y))[: len(y) // 10]] += rng.uniform(8, 30, len(y) // 10)
    return observe(X, y), beta, new, new_y


def unshrunk_runs(estimator, data_sets):
    """As `fit` makes them, but in one batch. None stands for a failure."""
    estimator = Estimator("unshrunk", base=resolve(estimator)[0].base.unshrunk())
    seen = [standardise(data, data.counts, "robust") for data in data_sets]
    batch = Rows(np.stack([s.design for s in seen]), np.stack([s.response.values for s in seen]))
    found = run(estimator, batch, seen[0].options, (*MFit._fields, "trust", "penalties", "sources"))
    for i, (data, standardised) in enumerate(zip(data_sets, seen, strict=True)):
        solution, details = jax.tree.map(lambda x, i=i: x[i], found)
        base = MFit(*(details.pop(name) for name in MFit._fields))
        one = Run(data, standardised, estimator, solution, base, **details)
        yield one if succeeded(base.status) else None


def score(unshrunk, plain, beta, new, new_y, tested):
    inference, slopes = Inference(unshrunk), np.eye(len(beta) + 1)[1:]
    lower, upper = inference.estimates(slopes).bounds()
    plain_lower, plain_upper = Inference(plain).estimates(slopes).bounds()
    covered = (lower <= beta) & (beta <= upper)
    means = inference.estimates(np.column_stack([np.ones(len(new)), new]))
    low, high = observation_bounds(unshrunk, means, 0.95, np.ones(()))
    rejected = inference.test(np.arange(len(beta) + 1)[-tested:]).p_value < 0.05
    width = np.mean((upper - lower) / (plain_upper - plain_lower))
    return np.mean((low <= new_y) & (new_y <= high)), rejected, width, *covered


def measure(layout, kind, estimator, replications, seed=0):
    """Coverage of the slopes, of the worst one and of new rows; size; width; failures."""
    rng = np.random.default_rng([seed, layout.n, layout.p, ERRORS.index(kind)])
    data_sets, *truths = zip(*(draw(layout, kind, rng) for _ in range(replications)), strict=True)
    runs = (unshrunk_runs(name, data_sets) for name in (estimator, "OLS"))
    scores = [score(*one, layout.tested) for one in zip(*runs, *truths, strict=True) if one[0]]
    new_rows, size, width, *slopes = np.mean(scores, axis=0)
    return np.mean(slopes), min(slopes), new_rows, size, width, replications - len(scores)


def on_real_data(estimator):
    """For each data set, the share of held-out rows inside their prediction intervals."""
    from benchmarks.real_data import SETS, data_sets, splits

    def covered(X, y, train, test, estimator):
        bounds = fit(X[train], y[train], estimator).predict_interval(X[test])
        return np.mean((bounds.lower <= y[test]) & (y[test] <= bounds.upper))

    shares = {
        name: np.mean(
            [[covered(X, y, *s, e) for e in (estimator, "OLS")] for s in splits(name, X)], 0
        )
        for name, X, y in data_sets(SETS)
    }
    table = 100 * pd.DataFrame(shares, [estimator, "OLS"]).T.sort_values(estimator)
    print(table.round(1).to_string(), table.mean().round(1).to_string(), sep="\n\n")


def on_simulated_data(options):
    print("| X | Errors | Slopes | Worst slope | New rows | Test | Width | Failed |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, layout in LAYOUTS.items():
        for kind in ERRORS if options.only in name else ():
            *shares, width, failed = measure(layout, kind, options.estimator, options.replications)
            percents = " | ".join(f"{100 * share:.1f}" for share in shares)
            label = name if kind == ERRORS[0] else ""
            print(f"| {label} | {kind} | {percents} | {width:.2f} | {failed} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimator", default="adaptive")
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--only", default="", help="the layouts whose name has this text")
    parser.add_argument("--real", action="store_true", help="predict held-out real rows instead")
    options = parser.parse_args()
    on_real_data(options.estimator) if options.real else on_simulated_data(options)
