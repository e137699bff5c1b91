"""Comparing estimators and formulas on the user's data by robust cross-validation."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxridge.analysis.contrasts import INTERCEPT
from jaxridge.analysis.externals import CELLS_AT_ONCE, fit_external, resolve_with_externals
from jaxridge.analysis.observations import Observations, observe
from jaxridge.analysis.runs import DEFAULT_ESTIMATOR, run_estimator, suited
from jaxridge.analysis.scaling import Scaling, YScale, chosen_y_scale
from jaxridge.analysis.shrunken import NOTE, shrunken_errors
from jaxridge.analysis.standardised import Standardised, standardise
from jaxridge.bases.base import base_under
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.bases.status import succeeded
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.external import External
from jaxridge.estimators.shrink import Outcome
from jaxridge.running.batch import run

USUAL_ESTIMATORS = ("OLS", "RR", "M", "MTPM1", DEFAULT_ESTIMATOR)
CAP = 3.0  # in robust standard deviations of the held-out errors
_TIE = 1e-6  # of the range of most of y


def compare(
    X: Any,
    y: Any = None,
    estimators: Any = USUAL_ESTIMATORS,
    *,
    folds: int = 10,
    seed: int = 0,
    scaling: Scaling = "z",
    y_scale: YScale | None = None,
    std_errors: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Rank estimators by their error on rows they were not fitted to, best first.

    X, y and the other options are those of `fit`. Each fold is standardised and shrunk afresh.
    X may also be a list of formulas with one response, which are then ranked on the same rows and
    folds. The table has a row for each estimator, or for each formula and estimator:

    - `cv_error`: the root mean square of the held-out errors, in y's units. Each error is capped,
      at one level for all the estimators, so that outliers do not decide the ranking.
      Under another `distribution`, the errors are deviance residuals.
    - `gap_se`: the standard error of the gap between this `cv_error` and the best.
    - `plug_in_mse`, `k` and `q`: of the fit to all rows, in standardised units; NaN if it failed.
    - `d`: likewise, if some estimator's family has one.
    - `failed_folds`: fits that failed. Their rows count as errors at the cap.
    - a column for each term: the coefficients of the fit to all rows, in the data's units.
    - with `std_errors`, `TERM (se)`: their standard errors at that k, which ignore the bias.
    """
    y_scale = chosen_y_scale(scaling, y_scale)
    is_list = isinstance(X, list | tuple) and len(X) > 0 and all(isinstance(f, str) for f in X)
    models = _on_shared_rows([observe(one, y, **options) for one in (X if is_list else [X])])
    data, estimators = models[0], resolve_with_externals(estimators)
    if not any(model.X.shape[1] for model in models):
        raise ValueError("there are no predictors, and so no shrinkage to compare")
    if folds < 2:
        raise ValueError(f"cross-validation needs at least 2 folds, not {folds}")
    assignment = _assign_folds(data, folds, seed)
    dispersion = 1.0  # one for all, or their deviances could not be compared
    if data.distribution.dispersed and not data.distribution.dispersion_is_factor:
        dispersion = run_estimator(data, None, y_scale).scale ** 2
    errors, facts, coefficients = zip(
        *(
            _cross_validate(model, estimators, assignment, scaling, y_scale, dispersion)
            for model in models
        ),
        strict=True,
    )
    rows, shares, _ = assignment
    cv_error, gap_se = _capped_error(
        np.vstack(errors), shares, data.y[rows], data.precisions[rows], data.distribution
    )
    table = pd.DataFrame({"cv_error": cv_error, "gap_se": gap_se})
    blocks = [facts, coefficients]
    if std_errors:
        blocks.append(tuple(_std_errors(model, estimators, scaling, y_scale) for model in models))
    for parts in blocks:
        part = pd.concat(parts, ignore_index=True)
        taken = {name: f"{name} (term)" for name in table.columns}
        table = pd.concat([table, part.rename(columns=taken)], axis=1)
    table.attrs = {"note": NOTE} if std_errors else {}
    names = pd.Index([estimator.name for estimator in estimators], name="estimator")
    index = pd.MultiIndex.from_product([pd.Index(X, name="formula"), names]) if is_list else names
    return table.set_axis(index).sort_values("cv_error", kind="stable")


def _on_shared_rows(models: list[Observations]) -> list[Observations]:
    """Each model without the rows that any of them dropped."""
    if not all(model.dropped.equals(models[0].dropped) for model in models):
        dropped = models[0].dropped.append([model.dropped for model in models[1:]])
        models = [_at(model, ~model.index.isin(dropped)) for model in models]
    for model in models[1:]:
        if not np.array_equal(model.y, models[0].y):
            raise ValueError(
                f"errors in {models[0].response} and in {model.response} cannot be compared: "
                "give every formula the same response"
            )
    return models


def _at(data: Observations, rows: np.ndarray) -> Observations:
    by_row = ("X", "y", "counts", "precisions", "index", "offset")
    return dataclasses.replace(data, **{name: getattr(data, name)[rows] for name in by_row})


def _cross_validate(
    data: Observations,
    estimators: tuple[Estimator | External, ...],
    assignment: tuple[np.ndarray, np.ndarray, np.ndarray],
    scaling: Scaling,
    y_scale: YScale,
    dispersion: float,
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """For each estimator: its held-out errors, and the facts and coefficients of its whole fit."""
    rows, shares, fold_of = assignment
    tests = (
        np.bincount(rows[fold_of == f], shares[fold_of == f], len(data.y))
        for f in range(fold_of.max() + 1)
    )
    training = [data.counts, *(np.maximum(data.counts - test, 0) for test in tests)]
    fits = _fit_each(data, estimators, training, scaling, y_scale)
    fitted = succeeded(fits.status)
    whole, *by_fold = np.where(fitted[..., None], fits.coef, np.nan)
    errors = np.empty((len(estimators), len(rows)))
    for fold, coef in enumerate(by_fold):
        errors[:, fold_of == fold] = _errors(data, rows[fold_of == fold], coef, dispersion)
    facts = {
        "plug_in_mse": np.where(fitted[0], fits.mse[0], np.nan),
        "k": np.where(fitted[0], fits.k[0], np.nan),
        "q": np.where(fitted[0], fits.q[0], np.nan),
        **({} if np.isnan(fits.d).all() else {"d": np.where(fitted[0], fits.d[0], np.nan)}),
        "failed_folds": np.sum(~fitted[1:], axis=0),
    }
    terms = pd.DataFrame(whole, columns=[INTERCEPT, *data.encoder.names])
    return errors, pd.DataFrame(facts), terms.iloc[:, 1 - data.intercept :]


def _std_errors(
    data: Observations,
    estimators: tuple[Estimator | External, ...],
    scaling: Scaling,
    y_scale: YScale,
) -> pd.DataFrame:
    errors = np.full((len(estimators), 1 + data.X.shape[1]), np.nan)
    for row, estimator in enumerate(estimators):
        with contextlib.suppress(ValueError):  # an External has none, nor has a fit that fails
            errors[row] = shrunken_errors(run_estimator(data, estimator, y_scale, scaling=scaling))
    names = [f"{name} (se)" for name in (INTERCEPT, *data.encoder.names)]
    return pd.DataFrame(errors, columns=names).iloc[:, 1 - data.intercept :]


def _assign_folds(
    data: Observations, folds: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each copy of a row: the row, the copy's weight, which is at most 1, and its fold."""
    counts, copies = data.counts, data.copies
    rows = np.repeat(np.arange(len(counts)), copies)
    order, fold_of = np.random.default_rng(seed).permutation(len(rows)), np.empty_like(rows)
    for fold, members in enumerate(np.array_split(order, min(folds, len(rows)))):
        fold_of[members] = fold
    return rows, (counts / copies)[rows], fold_of


def _fit_each(
    data: Observations,
    estimators: tuple[Estimator | External, ...],
    training: list[np.ndarray],
    scaling: Scaling,
    y_scale: YScale,
) -> Any:
    """An `Outcome` by set of row weights and estimator, with `coef` in the user's units."""
    found: dict[tuple[int, ...], Any] = {}
    own = {}
    for column, estimator in enumerate(estimators):
        if isinstance(estimator, External):
            fits: Any = fit_external(data, estimator, training)
            found |= {(i, column): fits._make(one) for i, one in enumerate(zip(*fits, strict=True))}
        else:
            own[column] = suited(estimator, data, scaling, y_scale)
    sees = {i: base_under(e.base, data.distribution).sees_columns for i, e in own.items()}
    for as_they_are in set(sees.values()):
        folds = (standardise(data, counts, y_scale, as_they_are, scaling) for counts in training)
        for alike in _batches(folds):
            first, columns = next(iter(alike.values())), [i for i in own if sees[i] == as_they_are]
            if 0 in alike:  # all the rows; in a fold, it is only a failed fit
                for column in columns:
                    first.require_suited(own[column])
            if not (columns := [i for i in columns if first.suits(own[i])]):
                continue
            parts = zip(
                *((f.design, f.response.values, f.counts) for f in alike.values()), strict=True
            )
            batch = Rows._make([*map(np.stack, parts), *first.batch[3:]])
            solutions = run([own[i] for i in columns], batch, first.options)[0]
            for (member, (number, fold)), (row, column) in itertools.product(
                enumerate(alike.items()), enumerate(columns)
            ):
                one = solutions._make(field[member, row] for field in solutions)
                found[number, column] = one._replace(coef=fold.restore(one.coef))
    shape, failed = (
        (len(training), len(estimators)),
        Outcome.of(np.full(1 + data.X.shape[1], np.nan)),
    )
    in_order = [found.get(place, failed) for place in itertools.product(*map(range, shape))]
    return jax.tree.map(lambda *x: np.reshape(x, (*shape, *np.shape(x[0]))), *in_order)


def _batches(folds: Iterable[Standardised]) -> Iterator[dict[int, Standardised]]:
    """Folds by number, in batches of one shape. A fold that lacks a category has fewer columns."""
    waiting: dict[Any, dict[int, Standardised]] = defaultdict(dict)
    for number, fold in enumerate(folds):
        kind = fold.design.shape, fold.options, fold.keeps_columns
        waiting[kind][number] = fold
        if len(waiting[kind]) * fold.design.size > CELLS_AT_ONCE:
            yield waiting.pop(kind)
    yield from waiting.values()


def _errors(
    data: Observations, rows: np.ndarray, coef: np.ndarray, dispersion: float
) -> np.ndarray:
    predicted = coef[:, :1] + coef[:, 1:] @ data.X[rows].T
    if not data.distribution.is_linear:
        return np.sqrt(data.deviances(predicted + data.offset[rows], dispersion, rows))
    return np.abs(data.target[rows] - predicted) * np.sqrt(data.precisions[rows])


def _capped_error(
    errors: np.ndarray, shares: np.ndarray, y: np.ndarray, precisions: np.ndarray, distribution: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Each estimator's capped root mean square error, and the standard error of its gap."""
    errors = np.where(np.isnan(errors), np.inf, errors)
    # The cap rests on medians, so it takes a systematic sample in proportion to the rows' shares.
    taken = np.diff(np.floor(np.cumsum(shares / shares.max()) + 0.5), prepend=0) > 0
    if distribution.is_linear:
        sizes = y[taken] * np.sqrt(np.median(precisions[taken]))
        cap = CAP * _typical_error(errors[:, taken], sizes) / NORMAL_MAD
    else:  # Labels and counts have a scale of at least 1, however many are hit nearly exactly.
        typical = np.median(errors[:, taken], axis=1).min()
        cap = CAP * max(typical / NORMAL_MAD, distribution.support.is_discrete)
    if np.isinf(cap):
        raise ValueError("every estimator failed on most folds; use more folds or fewer columns")
    losses = np.minimum(errors, cap) ** 2
    shares = shares / shares.sum()
    roots = np.sqrt(losses @ shares)
    best = roots.argmin()
    gaps, concentration = losses - losses[best], shares @ shares  # 1 / n for equal shares
    spread = (gaps - (gaps @ shares)[:, None]) ** 2 @ shares
    loss_se = np.sqrt(spread * concentration / (1 - concentration))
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
