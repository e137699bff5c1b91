"""What a column holds: numbers, categories, or numbers that only look like categories."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from jaxridge.files.cells import is_number

MAX_LEVELS = 1_000
_FEW_LEVELS = 10
_NUMBER_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIME_OBJECTS = {"date", "datetime", "time", "timedelta", "period"}


def holds_numbers(column: pd.Series | pd.Index) -> bool:
    """True for real numbers and booleans, whatever dtype holds them. Categories are no numbers."""
    if column.dtype == object:
        return pd.api.types.infer_dtype(column.dropna()) in _NUMBER_OBJECTS
    return column.dtype.kind in "biuf"


def holds_booleans(column: pd.Series) -> bool:
    """True for booleans, with or without gaps."""
    return holds_numbers(column) and pd.api.types.infer_dtype(column.dropna()) == "boolean"


def all_numeric(frame: pd.DataFrame) -> bool:
    """True if the dtypes alone show that every column holds numbers."""
    return all(dtype.kind in "biuf" for dtype in set(frame.dtypes.tolist()))


def numbers(column: pd.Series) -> np.ndarray:
    """The column in float64, or ValueError with the place of a value that is no number."""
    if column.dtype.kind not in "biuf":
        column = column.astype(object)
        if not holds_numbers(column):
            present = column.dropna()
            words = present[~is_number(present.astype("str"))]
            odd = words if len(words) else present
            raise ValueError(
                f"column {column.name!r} must hold numbers, but row {odd.index[0]} has "
                f"{odd.iloc[0]!r}"
            )
        column = column.where(column.notna(), np.nan)
    return column.to_numpy(dtype=float, na_value=np.nan)


def require_finite(values: np.ndarray, rows: pd.Index, names: Any) -> np.ndarray:
    """The matrix itself, or ValueError with the place of its first NaN or infinity."""
    if not np.isfinite(values).all():
        i, j = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"row {rows[i]}, column {names[j]!r} is {values[i, j]}, not a finite number"
        )
    return values


def levels(column: pd.Series, declared: bool) -> pd.Index:
    """The levels of a column without gaps. Unless `declared`, text must look like categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        found = column.cat.remove_unused_categories().cat.categories
    elif not pd.api.types.is_hashable(column.iloc[0]):
        raise ValueError(f"column {column.name!r} holds lists or records: give each cell one value")
    else:
        found = pd.Index(sorted(column.unique(), key=None if holds_numbers(column) else str))
        if not declared:
            _reject_lookalikes(column, found)
    if len(found) > MAX_LEVELS:
        raise ValueError(f"column {column.name!r} is over the limit of {MAX_LEVELS:,} categories")
    return found


def level_codes(column: pd.Series, known: pd.Index) -> np.ndarray:
    """Each value's place among the known levels, or -1. 2, 2.0 and "2" are one level."""
    places = {_spelling(level): i for i, level in enumerate(known)}
    places |= {level: i for i, level in enumerate(known)}
    codes, found = pd.factorize(column)
    return np.array([*(places.get(v, places.get(_spelling(v), -1)) for v in found), -1])[codes]


def _spelling(level: Any) -> str:
    if not isinstance(level, float | np.floating):
        return str(level)
    if level.is_integer():
        return str(int(level))
    return str(np.float32(level) if float(np.float32(level)) == level else level)  # 0.1 in 32 bits


def reject_stray_words(column: pd.Series) -> None:
    """Raise ValueError if a column of text is really one of numbers."""
    column = column.dropna()
    codes, found = pd.factorize(column)
    numeric = is_number(pd.Series(found).astype("str").str.strip()).to_numpy(dtype=bool)[codes]
    if numeric.all():
        raise ValueError(
            f"column {column.name!r} holds numbers as text: convert them; {_declare(column)}"
        )
    if numeric.mean() >= 0.5:
        words = column[~numeric]
        raise ValueError(
            f"column {column.name!r} is mostly numbers, but row {words.index[0]} has "
            f"{words.iloc[0]!r}: correct it, or leave the cell empty; {_declare(column)}"
        )


def _reject_lookalikes(column: pd.Series, found: pd.Index) -> None:
    if column.dtype.kind in "cmM" or found.inferred_type in _TIME_OBJECTS:
        raise ValueError(
            f"column {column.name!r} holds {found.inferred_type} values: convert it to real "
            f"numbers; {_declare(column)}"
        )
    reject_stray_words(column)
    if len(found) > max(_FEW_LEVELS, len(column) / 2) or len(found) == len(column) > 2:
        raise ValueError(
            f"column {column.name!r} has {len(found)} different texts in {len(column)} rows, "
            f"such as {found[0]!r}, so it looks like row labels: leave it out (--exclude); "
            f"{_declare(column)}"
        )
    seen: dict[str, Any] = {}
    for level in found:
        spelling = unicodedata.normalize("NFKC", str(level)).casefold().strip(" .")
        if (first := seen.setdefault(spelling, level)) != level:
            raise ValueError(
                f"column {column.name!r} has {first!r} in row {column.eq(first).idxmax()} and "
                f"{level!r} in row {column.eq(level).idxmax()}: spell them alike; "
                f"{_declare(column)}"
            )


def _declare(column: pd.Series) -> str:
    name = column.name if str(column.name).isidentifier() else f"`{column.name}`"
    return f"if they are categories, write C({name}) in a formula or give the column that dtype"
