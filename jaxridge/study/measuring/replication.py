"""What a measure sees: one replication of one estimator."""

import types
from collections.abc import Mapping
from typing import Any

import jax

from jaxridge.spelling import suggestion
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.data import test_row_count

LEVEL = 0.05  # of the built-in tests, and so the intervals are at 95%

OF_BASE = frozenset({"base_coef", "std_error", "dof", "margin"})
OF_TEST = frozenset({"X_test", "y_test"})


class Replication:
    """One estimator's fit to one data set, as JAX arrays. What it lacks, such as a k, is NaN.

    Attributes:
        coef, beta: The p estimated and true slopes, in the units of X.
        intercept: The estimated intercept, or 0 if none is fitted.
        k, q, d, status: As in a `Fit`.
        fell_back: Whether a rule gave up its own k for 0, or for Hoerl, Kennard and Baldwin's.
        base_coef, std_error, dof, margin: The unshrunk fit's slopes, and for each its standard
            error, degrees of freedom, and the half-width of its 95% interval.
        X, y, gram: The data, and X'X / n.
        X_test, y_test: New rows from the same model, with no outliers added.
        cell: The numeric levels of the cell, as in `r.cell.sigma`.
        distribution: That of y, so that `r.distribution.mean(eta)` is the mean.
    """

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        self._read: set[str] = set()  # only what some measure reads is ever computed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            advice = suggestion(name, self._fields, f"it has {', '.join(self._fields)}")
            raise AttributeError(f"a replication has no {name!r}; {advice}")
        self._read.add(name)
        value = self._fields[name]
        return types.SimpleNamespace(**value) if name == "cell" else value


def numeric_levels(cell: Cell) -> dict[str, float]:
    """The levels that `Replication.cell` holds."""
    return {name: float(x) for name, x in cell.levels.items() if isinstance(x, int | float)}


def field_shapes(cell: Cell) -> dict[str, Any]:
    """The shape and type of each field in this cell."""

    def array(*shape: int, dtype: Any = float) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype)

    n, p, rows = cell.n, cell.p, test_row_count(cell)
    return {
        **dict.fromkeys(("coef", "beta", "base_coef", "std_error", "dof", "margin"), array(p)),
        **dict.fromkeys(("intercept", "k", "q", "d"), array()),
        "status": array(dtype="int32"),
        "fell_back": array(dtype=bool),
        "X": array(n, p),
        "y": array(n),
        "gram": array(p, p),
        "X_test": array(rows, p),
        "y_test": array(rows),
        "cell": dict.fromkeys(numeric_levels(cell), array()),
        "distribution": cell.response.pinned(float),
    }


def kind_of(cell: Cell) -> tuple[Any, ...]:
    """A key that is equal for cells whose fits and fields have the same shapes."""
    return (
        cell.n,
        cell.p,
        cell.columns,
        cell.response,
        test_row_count(cell),
        *numeric_levels(cell),
    )
