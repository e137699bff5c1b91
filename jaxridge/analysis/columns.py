"""A table's columns as numbers: which are categories, and which only look as if they were."""

import unicodedata
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxridge.files.cells import is_number
from jaxridge.spelling import suggestion

MAX_LEVELS = 1_000
MAX_DESIGN_CELLS = 200_000_000
_NUMBER_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_DECLARE = "if they are categories, write C(name) in a formula or give the column that dtype"


def as_frame(X: Any) -> pd.DataFrame:
    """X as a DataFrame. An array's columns are named x1, x2 and so on."""
    if isinstance(X, pd.Series):
        return X.to_frame("x1" if X.name is None else X.name)
    if isinstance(X, pd.DataFrame | dict):
        frame = pd.DataFrame(X)
        if not frame.columns.is_unique:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"two columns are named {twice!r}: rename one")
        return frame
    values = np.asanyarray(X)
    if values.ndim not in (1, 2):
        raise ValueError(f"X must be a dense table of rows and columns, not shape {values.shape}")
    values = values[:, None] if values.ndim == 1 else values
    return pd.DataFrame(values, columns=[f"x{j + 1}" for j in range(values.shape[1])], copy=False)


def as_row(new: Any) -> Any:
    """A vector as a table of one row. A table stays as it is."""
    if isinstance(new, pd.Series):
        return new.to_frame().T.infer_objects()
    return [new] if np.ndim(new) == 1 else new


def has_names(X: Any) -> bool:
    """True if the user named X's columns."""
    return isinstance(X, pd.DataFrame | dict) or getattr(X, "name", None) is not None


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Raise ValueError for a name that is no column, with the nearest one."""
    for name in names:
        if name not in frame.columns:
            hint = suggestion(name, frame.columns, f"the columns are {listed(frame.columns)}")
            raise ValueError(f"there is no column {name!r}; {hint}")


def listed(names: Iterable[Any], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def require_finite(values: np.ndarray, rows: pd.Index, names: Any) -> np.ndarray:
    """The matrix itself, or ValueError with the place of its first NaN or infinity."""
    if not np.isfinite(values).all():
        i, j = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"row {rows[i]}, column {names[j]!r} is {values[i, j]}, not a finite number"
        )
    return values


def require_size(rows: int, columns: int) -> None:
    """Refuse a design that categories or frequency weights have made too large."""
    if rows * columns > MAX_DESIGN_CELLS:
        raise ValueError(
            f"{rows:,} rows by {columns:,} columns is over the limit of {MAX_DESIGN_CELLS:,} cells"
        )


def holds_numbers(column: pd.Series) -> bool:
    """True for real numbers and booleans, whatever dtype holds them."""
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) in _NUMBER_OBJECTS
    return column.dtype.kind in "biuf"


def numbers(column: pd.Series) -> np.ndarray:
    """The column in float64, or ValueError with the place of a value that is no number."""
    if not holds_numbers(column):
        words = column[~is_number(column.astype("str")) & column.notna()]
        odd = words if len(words) else column
        raise ValueError(
            f"column {column.name!r} must hold numbers, but row {odd.index[0]} has {odd.iloc[0]!r}"
        )
    return column.to_numpy(dtype=float, na_value=np.nan)


def reject_stray_words(column: pd.Series) -> None:
    """Raise ValueError if a column of text is really one of numbers."""
    if column.dtype.kind in "cmM":
        raise ValueError(f"column {column.name!r} holds {column.dtype}: convert it to real numbers")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    numeric = is_number(column.astype("str").str.strip())
    if numeric.all():
        raise ValueError(f"column {column.name!r} holds numbers as text: convert them; {_DECLARE}")
    if numeric.mean() >= 0.5:
        words = column[~numeric]
        raise ValueError(
            f"column {column.name!r} is mostly numbers, but row {words.index[0]} has "
            f"{words.iloc[0]!r}: correct it, or leave the cell empty"
        )


def levels(column: pd.Series) -> pd.Index:
    """A categorical column's levels. Text must look like categories to be taken for them."""
    reject_stray_words(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        found = column.cat.remove_unused_categories().cat.categories
    else:
        found = pd.Index(sorted(column.unique(), key=str))
        if len(found) > max(2, len(column) / 2):
            raise ValueError(
                f"column {column.name!r} has {len(found)} different texts in {len(column)} rows, "
                f"such as {found[0]!r}, so it looks like row labels: leave it out (--exclude); "
                f"{_DECLARE}"
            )
        _reject_respellings(column, found)
    if len(found) > MAX_LEVELS:
        raise ValueError(f"column {column.name!r} is over the limit of {MAX_LEVELS:,} categories")
    return found


def _reject_respellings(column: pd.Series, found: pd.Index) -> None:
    seen: dict[str, Any] = {}
    for level in found:
        first = seen.setdefault(
            unicodedata.normalize("NFKC", str(level)).casefold().strip(" ."), level
        )
        if first != level:
            raise ValueError(
                f"column {column.name!r} has {first!r} in row {column.eq(first).idxmax()} and "
                f"{level!r} in row {column.eq(level).idxmax()}: spell them alike; {_DECLARE}"
            )


@dataclass(frozen=True)
class ColumnEncoder:
    """Turns a table into a design: numbers as they are, and a 0/1 column for each category."""

    columns: pd.Index
    categories: dict[Hashable, pd.Index]
    baselines: dict[Hashable, int]  # how many leading levels get no column: 1, or 0
    named: bool

    @classmethod
    def learn(cls, frame: pd.DataFrame, *, intercept: bool, named: bool) -> "ColumnEncoder":
        """Find the categories. Without an intercept, the first keeps all its levels."""
        categories = {
            name: levels(frame[name])
            for name, dtype in frame.dtypes.items()
            if dtype.kind not in "biuf" and not holds_numbers(frame[name])
        }
        baselines = {name: int(intercept or i > 0) for i, name in enumerate(categories)}
        for name, found in categories.items():
            if len(found) == baselines[name]:
                warnings.warn(f"column {name!r} is constant, and is left out", stacklevel=5)
        return cls(frame.columns, categories, baselines, named)

    @property
    def names(self) -> pd.Index:
        """The design's column names, spelt as a formula would spell them."""
        if not self.categories:
            return self.columns
        return pd.Index([label for name in self.columns for label in self._labels(name)])

    def _labels(self, name: Hashable) -> list[Hashable]:
        if name not in self.categories:
            return [name]
        skip = self.baselines[name]
        return [f"{name}[{'T.' * skip}{level}]" for level in self.categories[name][skip:]]

    def select(self, new: Any) -> pd.DataFrame:
        """The columns of new data: by name if both sides have names, else by position."""
        width = len(self.columns)
        new = as_row(new) if width > 1 else new
        frame = as_frame(new)
        if has_names(new) and (self.named or self.columns.isin(frame.columns).all()):
            require_columns(frame, self.columns)
            return frame[self.columns]
        if frame.shape[1] != width:
            raise ValueError(f"the fit has {width} columns, but the new data have {frame.shape[1]}")
        return frame.set_axis(self.columns, axis=1)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The design for a table that has exactly these columns."""
        names = self.names
        require_size(len(frame), len(names))
        if not self.categories and all(dtype.kind in "biuf" for dtype in frame.dtypes):
            values = frame.to_numpy(dtype=float, na_value=np.nan)
        else:
            values = np.column_stack([self._encode(column) for _, column in frame.items()])
        return require_finite(values, frame.index, names)

    def _encode(self, column: pd.Series) -> np.ndarray:
        if column.name not in self.categories:
            return numbers(column)
        found = self.categories[column.name]
        codes = found.get_indexer(column)
        if (codes < 0).any():
            unknown = column[codes < 0]
            raise ValueError(
                f"row {unknown.index[0]}, column {column.name!r} has {unknown.iloc[0]!r}, which "
                f"the fit never saw; its categories are {listed(found)}"
            )
        return np.eye(len(found))[codes, self.baselines[column.name] :]
