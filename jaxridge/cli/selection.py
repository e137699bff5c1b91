"""Picking a file's columns by names that were typed, in any letter case and spacing."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable

import pandas as pd

from jaxridge.analysis.inputs.frames import require_columns

_COUNTERS = {"#", "id", "index", "obs", "row", "unnamed:0"}
# 12 kg and $5 are numbers to mend, not labels; 31.01.2024 is a date.
_QUANTITY = r"\W*[0-9][0-9., ]*[^0-9]*"
_DATE = r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{2,4}"


def find_column(table: pd.DataFrame, typed: str) -> str:
    """The column that a typed name means, or ValueError."""
    matches = _matches(table, typed)
    if len(matches) > 1:
        raise ValueError(f"{typed!r} could be {matches[0]!r} or {matches[1]!r}: spell it exactly")
    require_columns(table, matches or [typed])
    return matches[0]


def spelt_as_in(formula: str, table: pd.DataFrame, keep: Collection[str]) -> pd.DataFrame:
    """The table with its columns, other than `keep`, renamed to a formula's spelling."""
    from jaxridge.analysis.inputs.formulas import mentioned  # formulaic is slow to import

    return spelt_like(mentioned(formula), table, keep)


def spelt_like(
    names: Iterable[str], table: pd.DataFrame, keep: Collection[str] = ()
) -> pd.DataFrame:
    """The table with its columns, other than `keep`, renamed to the names that they match."""
    spelling = {find_column(table, name): name for name in names if _matches(table, name)}
    return table.rename(columns={old: new for old, new in spelling.items() if old not in keep})


def without_labels(table: pd.DataFrame, keep: Collection[str]) -> pd.DataFrame:
    """The table without its columns of row labels, each of which gets a warning."""
    labels = [name for name, column in table.items() if name not in keep and _is_labels(column)]
    for name in labels:
        warnings.warn(f"column {name!r} holds row labels, and is left out", stacklevel=2)
    return table.drop(columns=labels)


def _is_labels(column: pd.Series) -> bool:
    text = column.dropna()
    if _key(str(column.name)).rstrip(".") in _COUNTERS and text.dtype.kind in "iuf":
        return text.is_unique and bool((text % 1 == 0).all())
    if pd.api.types.infer_dtype(text) != "string" or len(text) < 3:
        return False
    quantities = text.str.fullmatch(_QUANTITY) & ~text.str.fullmatch(_DATE)
    return text.is_unique and quantities.mean() < 0.5


def _matches(table: pd.DataFrame, typed: str) -> list[str]:
    if typed in table.columns:
        return [typed]
    return [name for name in table.columns if _key(name) == _key(typed)]


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()
