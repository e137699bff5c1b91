"""Entrants and measures made ready for cells of one shape, and the pure functions that fit them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxridge.bases.base import Options
from jaxridge.bases.rows import Rows
from jaxridge.engine.identity import digest
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.external import External
from jaxridge.estimators.paper import RME
from jaxridge.estimators.plan import Plan, make_plan
from jaxridge.estimators.shrink import Outcome
from jaxridge.running.batch import plan_for
from jaxridge.running.elementwise import evaluate
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.levels import blaming
from jaxridge.study.entrants import options, refusal
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.meter import BASE_DETAILS, Fits, meter
from jaxridge.study.measuring.replication import OF_BASE
from jaxridge.study.yardsticks import YARDSTICKS, ZERO, Oracle


class Task:
    """What to fit and to measure in cells like this one. Make it under `fixed_settings`."""

    def __init__(self, entrants: Sequence[Any], measures: Sequence[Measure], cell: Cell) -> None:
        self.recipe = entrants, measures, cell
        self.names = tuple(entrant.name for entrant in entrants)
        self.meters = {m.source: meter(m, cell) for m in measures if m.source == m.name}
        self.reads = frozenset().union(*(each.reads for each in self.meters.values()))
        self.details = BASE_DETAILS if self.reads & OF_BASE else ()

        # Entrants are fitted in three ways: by one plan, with the true β, or outside any program.
        self.refusals = {e.name: words for e in entrants if (words := refusal(e, cell))}
        able = [e for e in entrants if e.name not in self.refusals]
        ruled = [e for e in able if isinstance(e, Estimator) and e is not ZERO]
        self.oracles = [e for e in able if isinstance(e, Oracle)]
        self.on_host = [e for e in entrants if e not in (*ruled, *self.oracles)]
        self.order = list(map([*ruled, *self.oracles, *self.on_host].index, entrants))

        # Some measures set an estimator beside another fit, which then joins the plan.
        usual = _usual_rules(ruled) if "fell_back" in self.reads else {}
        unshrunk = {e: _unshrunk(e, cell) if self.details else e for e in ruled}
        planned = list(dict.fromkeys([*ruled, *usual.values(), *unshrunk.values()]))
        self.plan = _plan(planned, cell) if planned else None
        self.usual = np.array([planned.index(usual[e]) if e in usual else -1 for e in ruled], int)
        self.unshrunk = list(map(planned.index, unshrunk.values()))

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


def fit_oracles(
    X: Array,
    Y: Array,
    beta: Array,
    lengths: Array,
    names: tuple[str, ...],
    how: Options,
    details: Any,
) -> tuple[Outcome, list[dict[str, Array]]]:
    """As the runner's `launch`, for the yardsticks that are told each replication's β."""

    def fit(X: Array, y: Array, beta: Array, lengths: Array) -> Any:
        told = [YARDSTICKS[name.lower()].knowing(beta, lengths) for name in names]
        solution, bases = make_plan(told, Rows(X, y), how)(Rows(X, y), explained=bool(details))
        known = [base._asdict() | {"coef_dof": base.dof[None]} if base else {} for base in bases]
        return solution, [{name: base[name] for name in details} for base in known]

    return jax.vmap(fit, (_axis(X, 2), 0, 0, _axis(lengths, 1)))(X, Y, beta, lengths)


def as_fits(solution: Outcome, bases: list[dict[str, Array]], usual: np.ndarray) -> Fits:
    """What a launch found, with each base once."""
    distinct = {id(base): base for base in bases if base}
    places = [list(distinct).index(id(base)) for base in bases if base]
    return Fits(solution, usual, list(distinct.values()), np.array(places, int))


def fit_on_host(
    task: Task, X: Any, Y: Any, cell: Cell, rows: np.ndarray
) -> tuple[Fits, dict[str, str]]:
    """Fit these rows of Y with the entrants that need no program. Also say why any failed."""
    X, Y, first = np.asarray(X), np.asarray(Y), cell.columns - cell.p
    coef = np.full((len(Y), len(task.on_host), cell.columns), np.nan)
    reasons = dict(task.refusals)
    for column, entrant in enumerate(task.on_host):
        if entrant is ZERO:
            coef[:, column] = 0
            mean = Y.mean(axis=1, keepdims=True)
            coef[:, column, :first] = evaluate(cell.response, "predictor", mean)
        elif isinstance(entrant, External):
            shared = X[..., first:]
            data = [(shared if X.ndim == 2 else shared[row], Y[row]) for row in rows]
            found, reason = entrant.fit_each(data, bool(first), cell.response.is_linear)
            coef[rows, column] = found[:, 1 - first :]
            reasons |= {entrant.name: reason} if reason else {}
    return Fits(Outcome.of(coef), np.full(len(task.on_host), -1)), reasons


def _usual_rules(ruled: list[Estimator]) -> dict[Estimator, Estimator]:
    """For each estimator with a rule of its own, the one that rules fall back on, on its base."""
    on_base: dict[str, Estimator] = {}
    return {
        e: on_base.setdefault(digest(e.base), RME.on(e.base))
        for e in ruled
        if callable(e.k) and e.k is not RME.k
    }


def _unshrunk(estimator: Estimator, cell: Cell) -> Estimator:
    """The one whose base gives the standard errors: as in `Fit.tidy`, or else its own."""
    plain = estimator.unshrunk(options(cell).distribution)
    return estimator if plain is None or refusal(plain, cell) else plain


def _plan(estimators: Sequence[Estimator], cell: Cell) -> Plan:
    try:
        return plan_for(estimators, cell.n, cell.columns, options(cell))
    except Exception:
        for estimator in estimators:  # find whose rule it was
            with blaming(f"the estimator {estimator.name!r}"):
                plan_for(estimator, cell.n, cell.columns, options(cell))
        raise


def _axis(values: Array, rank: int) -> int | None:
    return 0 if values.ndim > rank else None
