"""Comparing estimators on the user's data by robust cross-validation."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from jaxridge.analysis.observations import Observations, observe
from jaxridge.analysis.problem import Problem, pose
from jaxridge.analysis.scaling import YScale
from jaxridge.analysis.solving import DEFAULT_ESTIMATOR, compiled, run_plan
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.bases.status import succeeded
from jaxridge.estimators.catalogue import resolve
from jaxridge.estimators.plan import Plan
from jaxridge.estimators.shrink import Solution

USUAL_RIVALS = ("OLS", "RR", "M", "MTPM1", DEFAULT_ESTIMATOR)
CAP = 3.0  # in robust standard deviations of the held-out errors
_TIE = 1e-6  # of the range of most of y
_CELLS_AT_ONCE = 20_000_000
_SMALL_DESIGN = 10_000  # cells; a comparison has more to compile than a fit, and is seldom repeated

Splits = Iterator[tuple[np.ndarray, np.ndarray]]


def compare(
    X: Any,
    y: Any = None,
    estimators: Any = USUAL_RIVALS,
    *,
    folds: int = 10,
    seed: int = 0,
    y_scale: YScale = "robust",
    **options: Any,
) -> pd.DataFrame:
    """Rank estimators by their error on rows they were not fitted to, best first.

    X, y and the other options are those of `fit`. Each fold is standardised and shrunk afresh.
    The table has a row for each estimator:

    - `cv_error`: the root mean square of the held-out errors, in y's units. Each error is capped,
      at one level for all the estimators, so that outliers do not decide the ranking.
    - `gap_se`: the standard error of the gap between this `cv_error` and the best.
    - `plug_in_mse`, `k` and `q`: of the fit to all rows, in standardised units; NaN if it failed.
    - `failed_folds`: fits that failed. Their rows count as errors at the cap.
    """
    data, estimators = observe(X, y, **options), resolve(estimators)
    rows = data.rows
    if folds < 2:
        raise ValueError(f"cross-validation needs at least 2 folds, not {folds}")
    with ThreadPoolExecutor(1) as meanwhile:  # its shape differs, so it compiles beside the folds
        pending = meanwhile.submit(_solve_alike, [pose(data, rows, y_scale)], estimators)
        errors, failures = _held_out(data, estimators, _splits(len(rows), folds, seed), y_scale)
    whole = pending.result()
    cv_error, gap_se = _capped_error(errors, data.y[rows], data.precisions[rows])
    fitted = succeeded(whole.status[0])
    table = pd.DataFrame(
        {
            "cv_error": cv_error,
            "gap_se": gap_se,
            "plug_in_mse": np.where(fitted, whole.mse[0], np.nan),
            "k": np.where(fitted, whole.k[0], np.nan),
            "q": np.where(fitted, whole.q[0], np.nan),
            "failed_folds": failures,
        },
        index=pd.Index([estimator.name for estimator in estimators], name="estimator"),
    )
    return table.sort_values("cv_error", kind="stable")


def _held_out(
    data: Observations, estimators: tuple[Any, ...], splits: Splits, y_scale: YScale
) -> tuple[np.ndarray, np.ndarray]:
    """For each estimator, its error on every row, and how many of its fits failed."""
    rows = data.rows
    errors = np.empty((len(estimators), len(rows)))
    failures = np.zeros(len(estimators), dtype=int)
    for problems, tests in _batches(data, splits, y_scale):
        solutions = _solve_alike(problems, estimators)
        failed = ~succeeded(np.asarray(solutions.status))
        failures += failed.sum(axis=0)
        coefs = np.where(failed[..., None], np.nan, solutions.coef)
        for problem, test, coef in zip(problems, tests, coefs, strict=True):
            errors[:, test] = _errors(data, rows[test], problem.restore(coef))
    return errors, failures


def _splits(n: int, folds: int, seed: int) -> Splits:
    """Training and test positions. Training sets have one size, so they share one compilation."""
    order = np.random.default_rng(seed).permutation(n)
    tests = np.array_split(order, min(folds, n))
    start = 0
    for test in tests:
        yield np.sort(np.roll(order, -start)[len(tests[0]) :]), test
        start += len(test)


def _batches(
    data: Observations, splits: Splits, y_scale: YScale
) -> Iterator[tuple[list[Problem], list[np.ndarray]]]:
    """Folds in batches of one shape. A fold that lacks a rare category has fewer columns."""
    rows = data.rows
    waiting: dict[Any, tuple[list[Problem], list[np.ndarray]]] = defaultdict(lambda: ([], []))
    for train, test in splits:
        problem = pose(data, rows[train], y_scale)
        kind = (problem.design.shape, problem.standardize)
        problems, tests = waiting[kind]
        problems.append(problem)
        tests.append(test)
        if len(problems) * problem.design.size > _CELLS_AT_ONCE:
            yield waiting.pop(kind)
    yield from waiting.values()


def _solve_alike(problems: list[Problem], estimators: tuple[Any, ...]) -> Solution:
    designs = np.stack([problem.design for problem in problems])
    responses = np.stack([problem.response.values for problem in problems])
    each = compiled(Plan.each, designs[0].size <= _SMALL_DESIGN)
    return run_plan(each, estimators, problems[0], designs, responses)


def _errors(data: Observations, rows: np.ndarray, coef: np.ndarray) -> np.ndarray:
    predicted = coef[:, :1] + coef[:, 1:] @ data.X[rows].T
    return np.abs(data.target[rows] - predicted) * np.sqrt(data.precisions[rows])


def _capped_error(
    errors: np.ndarray, y: np.ndarray, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each estimator's capped root mean square error, and the standard error of its gap."""
    errors = np.where(np.isnan(errors), np.inf, errors)
    cap = CAP * _typical_error(errors, y * np.sqrt(np.median(precisions))) / NORMAL_MAD
    if np.isinf(cap):
        raise ValueError("every estimator failed on most folds; use more folds or fewer columns")
    losses = np.minimum(errors, cap) ** 2
    roots = np.sqrt(losses.mean(axis=1))
    best = roots.argmin()
    loss_se = (losses - losses[best]).std(axis=1, ddof=1) / np.sqrt(losses.shape[1])
    return roots, loss_se / np.maximum(roots + roots[best], np.finfo(float).tiny)


def _typical_error(errors: np.ndarray, y: np.ndarray) -> float:
    """The best estimator's median error, in a way that ties cannot bring near zero.

    Hitting y's commonest value, or any value exactly, says nothing about the size of the misses.
    """
    ordered = np.sort(y)
    tie = _TIE * (ordered[-1 - len(y) // 10] - ordered[len(y) // 10])
    starts = ordered[np.diff(ordered, prepend=-np.inf) > tie]
    value = np.searchsorted(starts, y, side="right")
    sizes = np.bincount(value)
    usual = (value == sizes.argmax()) & (len(y) / 4 < sizes.max() < len(y))
    misses = [row[row > tie] if np.median(row) <= tie else row for row in errors[:, ~usual]]
    typical = min(np.median(row) if len(row) else tie for row in misses)
    is_rounded = 1 < len(starts) <= len(y) / 2
    return max(typical, np.median(np.diff(starts)) / 4 if is_rounded else 0)
