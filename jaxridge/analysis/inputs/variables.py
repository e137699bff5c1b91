"""One variable of a model: its values in a table, and the columns that stand for them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from jaxridge.analysis.inputs import columns
from jaxridge.spelling import listed


@dataclass(frozen=True)
class Declaration:
    """What `C(...)` says of a variable, besides that it holds categories."""

    order: Any = None  # of the levels
    contrasts: Callable[[pd.Index], pd.DataFrame] | None = None  # a row for each level


@dataclass(frozen=True)
class Values:
    """A variable in the rows of one table."""

    name: Hashable
    data: pd.Series | pd.DataFrame
    gaps: np.ndarray
    declaration: Declaration | None = None
    inputs: "tuple[Values, ...] | None" = None  # the columns that an expression read

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        """A column as it stands."""
        return cls(column.name, column, np.asarray(pd.isna(column.array)))

    def at(self, rows: np.ndarray) -> Self:
        """The same in the rows of a mask."""
        return self if rows.all() else replace(self, data=self.data[rows], gaps=self.gaps[rows])

    def describe_gap(self, row: int) -> str:
        """Why the row at this position has no value."""
        for source in (self,) if self.inputs is None else self.inputs:
            if source.gaps[row]:
                return f"column {source.name!r} is missing (NaN)"
        return f"column {self.name!r} is nan"

    def numbers(self) -> np.ndarray:
        """A matrix in float64, with a column for each of the variable's own."""
        if isinstance(self.data, pd.Series):
            return columns.numbers(self.data)[:, None]
        return self.data.to_numpy(dtype=float)

    def vector(self) -> np.ndarray:
        """A response, weight or offset: a new array of finite numbers."""
        matrix = self.numbers()
        if matrix.shape[1] != 1 or self.declaration is not None:
            raise ValueError(f"{self.name!r} must be one column of numbers")
        return columns.require_finite(matrix, self.data.index, [self.name]).flatten()


class Variable(Protocol):
    """A column, or an expression in columns."""

    @property
    def name(self) -> Hashable:
        """As the user would write it."""

    @property
    def row_wise(self) -> bool:
        """False if a row's value depends on the rest of its table."""

    def read(self, frame: pd.DataFrame) -> Values:
        """The variable in each row of a table."""


@dataclass(frozen=True)
class Column:
    """A variable that is simply a column."""

    name: Hashable
    row_wise = True

    def read(self, frame: pd.DataFrame) -> Values:
        """The column."""
        return Values.of(frame[self.name])


@dataclass(frozen=True)
class Trials:
    """The response `cbind(successes, failures)`, which is read as the share of successes."""

    name: Hashable
    parts: tuple[Variable, ...]
    row_wise = True

    def read(self, frame: pd.DataFrame) -> Values:
        """The share, which is 0 where there are no trials."""
        totals = self.totals(frame, whole=False)
        shares = self.parts[0].read(frame).numbers()[:, 0] / totals.data.replace(0, 1)
        return replace(totals, data=shares)

    def totals(self, frame: pd.DataFrame, whole: bool) -> Values:
        """The number of trials."""
        parts = tuple(part.read(frame) for part in self.parts)
        numbers = [part.numbers()[:, 0] for part in parts]
        for part, own in zip(parts, numbers, strict=True):
            if (wrong := (own < 0) | (whole & (np.abs(own - own.round()) > 1e-6))).any():
                raise ValueError(
                    f"row {frame.index[wrong][0]}, column {part.name!r} is {own[wrong][0]:g}, but "
                    "cbind takes the numbers of successes and of failures"
                )
        totals = pd.Series(np.sum(numbers, axis=0), frame.index, name=self.name)
        return Values(self.name, totals, totals.isna().to_numpy(), inputs=parts)


@dataclass(frozen=True)
class Coding:
    """How a variable becomes columns.

    Where its full columns sum to 1, as a factor's do, one of them may be redundant. Multiplying
    by `contrasts` then gives the reduced columns, which are one fewer.
    """

    full_names: list[Hashable]
    reduced_names: list[Hashable] | None = None
    contrasts: np.ndarray | None = None
    levels: pd.Index | None = None
    is_factor: bool = False  # not for booleans and splines, though they have contrasts

    def names(self, reduced: bool) -> list[Hashable]:
        """The name of each column."""
        return (self.reduced_names or []) if reduced else self.full_names

    def columns(self, values: Values, reduced: bool) -> np.ndarray:
        """The columns for values that have no gaps."""
        contrasts = self.contrasts if reduced else None
        if self.levels is None:
            return values.numbers() if contrasts is None else values.numbers() @ contrasts
        by_level = np.eye(len(self.levels)) if contrasts is None else contrasts
        return by_level[_codes(values, self.levels, "the fit never saw")]


def learn_coding(values: Values, in_formula: bool) -> Coding:
    """The coding for values that have no gaps."""
    name, data = values.name, values.data
    if isinstance(data, pd.DataFrame):
        names: list[Hashable] = [f"{name}[{label}]" for label in data.columns]
        if len(names) > 1 and np.allclose(values.numbers().sum(axis=1), 1, rtol=1e-12, atol=0):
            return Coding(names, names[1:], np.eye(len(names))[:, 1:])
        return Coding(names)
    if values.declaration is not None or not columns.holds_numbers(data):
        return _factor(values)
    if in_formula and columns.holds_booleans(data):  # as in R, x:flag has a slope for each value
        both = pd.Index([False, True])
        return Coding([f"{name}[{level}]" for level in both], [name], np.eye(2)[:, 1:], both)
    return Coding([name])


def _factor(values: Values) -> Coding:
    name, declaration = values.name, values.declaration or Declaration()
    levels = columns.levels(values.data, declared=values.declaration is not None)
    if declaration.order is not None:
        order = pd.Index(declaration.order)
        levels = order[np.unique(_codes(values, order, "is not among the given levels"))]
    if declaration.contrasts is None or len(levels) == 1:
        contrasts, suffixes = np.eye(len(levels))[:, 1:], [f"[T.{level}]" for level in levels[1:]]
    else:
        table = declaration.contrasts(levels)
        contrasts, suffixes = table.to_numpy(dtype=float), table.columns
    return Coding(
        full_names=[f"{name}[{level}]" for level in levels],
        reduced_names=[f"{name}{suffix}" for suffix in suffixes],
        contrasts=contrasts,
        levels=levels,
        is_factor=True,
    )


def _codes(values: Values, levels: pd.Index, complaint: str) -> np.ndarray:
    codes = columns.level_codes(values.data, levels)
    if (codes < 0).any():
        unknown = values.data[codes < 0].astype(object)
        raise ValueError(
            f"row {unknown.index[0]}, column {values.name!r} has {unknown.iloc[0]!r}, which "
            f"{complaint}; its categories are {listed(levels)}"
        )
    return codes
