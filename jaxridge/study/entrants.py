"""Who takes part in a sweep: estimators, external competitors and yardsticks."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxridge.bases.base import Options
from jaxridge.engine.identity import digest
from jaxridge.estimators.catalogue import is_single, require_distinct, resolve
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.external import External
from jaxridge.running.batch import plan_for
from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.designs.levels import blaming
from jaxridge.study.yardsticks import YARDSTICKS, ZERO

MAX_ESTIMATORS = 1000


def resolve_entrants(estimators: Any) -> tuple[Any, ...]:
    """The entrants of a sweep, from one or several names, objects or functions of a cell."""
    found = tuple(map(_entrant, [estimators] if is_single(estimators) else estimators))
    if not 1 <= len(found) <= MAX_ESTIMATORS:
        raise ValueError(f"a sweep takes 1 to {MAX_ESTIMATORS:,} estimators, not {len(found):,}")
    require_distinct([entrant.name for entrant in found if hasattr(entrant, "name")])
    return found


class Entrants:
    """The entrants of one sweep as they stand in each cell."""

    def __init__(self, estimators: Any, first: Cell) -> None:
        self._entrants = resolve_entrants(estimators)
        self._resolved = functools.cache(self._make)
        self._fingerprints: dict[Any, str] = {}
        self.names = tuple(entrant.name for entrant in self._resolved(first))
        require_distinct(self.names)

    def in_cell(self, cell: Cell) -> dict[str, Any]:
        """The cell's entrants, by name."""
        found = {entrant.name: entrant for entrant in self._resolved(cell)}
        if changed := [name for name in self.names if name not in found]:
            raise ValueError(
                f"an estimator needs one name in every cell, but {changed[0]!r} changes"
            )
        return found

    def fingerprint(self, entrant: Any, cell: Cell) -> str:
        """A digest that changes when the entrant's results in the cell could."""
        key = id(entrant), cell.n, cell.columns, options(cell)
        if key not in self._fingerprints:
            with blaming(f"the estimator {entrant.name!r}"):
                self._fingerprints[key] = _fingerprint(entrant, cell)
        return self._fingerprints[key]

    def _make(self, cell: Cell) -> list[Any]:
        found = [e if hasattr(e, "name") else _for_cell(e, cell) for e in self._entrants]
        for entrant in found:
            if isinstance(entrant, Estimator) and cell.scaling == "unit":
                entrant.refuse_rescaling("scaling='z', which leaves the columns as they are drawn")
        return found


def options(cell: Cell) -> Options:
    """How the estimators treat the cell's columns."""
    return Options(cell.columns - cell.p, distribution=cell.response)


def refusal(entrant: Any, cell: Cell) -> str:
    """Why the entrant cannot be fitted to so few rows as the cell has. Empty if it can."""
    if cell.n > cell.columns or entrant is ZERO or isinstance(entrant, External):
        return ""
    estimator = entrant.knowing(0.0, 1.0) if is_yardstick(entrant.name) else entrant
    try:
        plan_for(estimator, cell.n, cell.columns, options(cell))
    except ValueError as error:
        return str(error)
    return ""


def is_yardstick(name: str) -> bool:
    """Whether an entrant of this name is measured, but takes no part in the contest."""
    return name.lower() in YARDSTICKS


def _fingerprint(entrant: Any, cell: Cell) -> str:
    if isinstance(entrant, External):
        return entrant.fingerprint(cell.n, cell.p, cell.response.is_linear)
    if is_yardstick(entrant.name) or refusal(entrant, cell):
        return entrant.name
    return digest(jax.tree.flatten(plan_for(entrant, cell.n, cell.columns, options(cell))))


def _for_cell(function: Callable[[Cell], Any], cell: Cell) -> Any:
    words = f"{label(function)!r}, taken for a function from a cell to an estimator,"
    with blaming(f"{words} as it is no Estimator(name, k=rule) or External(name, f),"):
        return _estimator(function(cell))


def _entrant(given: Any) -> Any:
    if any(given is yardstick for yardstick in YARDSTICKS.values()):
        return given
    if isinstance(given, str) and is_yardstick(given):
        return YARDSTICKS[given.lower()]
    if hasattr(given, "fit"):
        raise TypeError(f"give a regressor a name, as in External('mine', {given!r})")
    return given if callable(given) else _estimator(given)


def _estimator(given: Any) -> Any:
    (estimator,) = [given] if isinstance(given, External) else resolve([given])
    if is_yardstick(estimator.name):
        raise ValueError(f"{estimator.name!r} is the name of a yardstick; choose another")
    return estimator
