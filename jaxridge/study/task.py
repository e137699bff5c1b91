"""Entrants and measures made ready for cells of one shape, and the pure functions that fit them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.base import Options
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.external import External
from jaxridge.estimators.paper import RME
from jaxridge.estimators.plan import Plan, fingerprint, make_plan
from jaxridge.running.batch import plan_for
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.levels import blaming
from jaxridge.study.entrants import options, refusal
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.meter import Fits, meter
from jaxridge.study.yardsticks import ZERO, Oracle

Detail = frozenset[str]  # the fields of `Fits` that are wanted

_SAME_K = 1e-9


class Task:
    """What to fit and to measure in cells like this one. Make it under `fixed_settings`."""

    def __init__(self, entrants: Sequence[Any], measures: Sequence[Measure], cell: Cell) -> None:
        self.recipe = entrants, measures, cell
        self.names = tuple(entrant.name for entrant in entrants)
        self.refusals = {e.name: words for e in entrants if (words := refusal(e, cell))}
        able = [e for e in entrants if e.name not in self.refusals]
        ruled = [e for e in able if isinstance(e, Estimator) and e is not ZERO]
        self.oracles = tuple(e for e in able if isinstance(e, Oracle))
        self.on_host = [e for e in entrants if e not in (*ruled, *self.oracles)]
        fitted = [*ruled, *self.oracles, *self.on_host]
        self.order = [fitted.index(entrant) for entrant in entrants]
        self.meters = {m.source: meter(m, cell) for m in measures if m.source == m.name}
        self.reads = frozenset().union(*(each.reads for each in self.meters.values()))
        self.detail = self.reads & set(Fits._fields) | {"coef", "status"}
        planned, self.usual = _with_usual_rules(ruled, "fell_back" in self.reads)
        self.plan = _plan(planned, cell) if ruled else None

    def __reduce__(self) -> Any:
        return Task, self.recipe


def as_seen(X: Any, cell: Cell) -> tuple[Any, np.ndarray | None]:
    """The columns that estimators see, and what the predictors among them were divided by."""
    lengths = None
    if cell.scaling == "unit":
        X = np.asarray(X)
        centre = 0 if cell.intercept is None else X.mean(axis=-2, keepdims=True)
        lengths = np.linalg.norm(X - centre, axis=-2)
        lengths = np.where(lengths > 0, lengths, 1)
        X = X / lengths[..., None, :]
    if cell.intercept is not None:
        X = np.concatenate([np.ones((*X.shape[:-1], 1)), X], axis=-1)
    return X, lengths


def fit_plan(plan: Plan, X: Array, Y: Array, usual: Array, detail: Detail) -> Fits:
    """Fit each row of Y, with one X or an X each."""
    return jax.vmap(functools.partial(_fit, plan, usual, detail), (_axis(X, 2), 0))(X, Y)


def fit_oracles(
    X: Array, Y: Array, beta: Array, lengths: Array, oracles: Any, how: Options, detail: Detail
) -> Fits:
    """As `fit_plan`, for the estimators that are told each replication's β."""

    def fit(X: Array, y: Array, beta: Array, lengths: Array) -> Fits:
        told = [oracle.knowing(beta, lengths) for oracle in oracles]
        return _fit(make_plan(told, Rows(X, y), how), np.full(len(told), -1), detail, X, y)

    return jax.vmap(fit, (_axis(X, 2), 0, 0, _axis(lengths, 1)))(X, Y, beta, lengths)


def fit_on_host(
    task: Task, X: Any, Y: Any, cell: Cell, rows: np.ndarray
) -> tuple[Fits, dict[str, str]]:
    """Fit these rows of Y with the entrants that need no program. Also say why any failed."""
    X, Y, first = np.asarray(X), np.asarray(Y), cell.columns - cell.p
    coef = np.full((len(Y), len(task.on_host), cell.columns), np.nan)
    troubles = dict(task.refusals)
    for column, entrant in enumerate(task.on_host):
        if entrant is ZERO:
            coef[:, column] = 0
            coef[:, column, :first] = Y.mean(axis=1, keepdims=True)
        elif isinstance(entrant, External):
            shared = X[..., first:]
            data = [(shared if X.ndim == 2 else shared[row], Y[row]) for row in rows]
            found, trouble = entrant.fit_each(data, intercept=bool(first))
            coef[rows, column] = found[:, 1 - first :]
            troubles |= {entrant.name: trouble} if trouble else {}
    status = np.where(np.isnan(coef[..., -1]), Status.NON_FINITE, Status.OK).astype(np.int32)
    one, each = np.full(status.shape, np.nan), np.broadcast_to(np.nan, coef.shape)
    fits = Fits(coef, status, one, one, np.zeros(status.shape, bool), each, each, each)
    return _cut(fits, task.detail), troubles


def _fit(plan: Plan, usual: Any, detail: Detail, X: Array, y: Array) -> Fits:
    solution, _ = plan(Rows(X, y))
    k = solution.k.reshape(len(solution.k), -1).mean(axis=1)
    own = k[: len(usual)]
    fell_back = (usual >= 0) & ((own == 0) | (jnp.abs(own - k[usual]) <= _SAME_K * own))
    fits = _cut(Fits(solution.coef, solution.status, k, solution.q, fell_back), detail)
    return jax.tree.map(lambda x: x[: len(usual)], fits)


def _cut(fits: Fits, detail: Detail) -> Fits:
    return Fits(**{name: getattr(fits, name) for name in detail})


def _with_usual_rules(ruled: list[Estimator], wanted: bool) -> tuple[list[Estimator], np.ndarray]:
    """Add the rule that others fall back on, for each base. Give each one's place, or else -1."""
    planned, usual = list(ruled), np.full(len(ruled), -1)
    places = {repr(e.base): i for i, e in enumerate(ruled) if e.k is RME.k}
    for i, estimator in enumerate(ruled):
        if wanted and callable(estimator.k) and estimator.k is not RME.k:
            usual[i] = places.setdefault(repr(estimator.base), len(planned))
            planned += [dataclasses.replace(RME, base=estimator.base)] * int(
                usual[i] == len(planned)
            )
    return planned, usual


def _plan(estimators: Sequence[Estimator], cell: Cell) -> Plan:
    try:
        return plan_for(estimators, cell.n, cell.columns, options(cell))
    except Exception:
        for estimator in estimators:  # find whose rule it was
            with blaming(f"the estimator {estimator.name!r}"):
                fingerprint(estimator, cell.n, cell.p)
        raise


def _axis(values: Array, rank: int) -> int | None:
    return 0 if values.ndim > rank else None
