"""The cells of a saved table: tidy text, and numbers in either decimal convention."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd

MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]

_THOUSANDS = {".": ", '", ",": ". '"}


def _number_pattern(decimal: str) -> str:
    mark = re.escape(decimal)
    grouped = f"[1-9][0-9]{{0,2}}(?:[{_THOUSANDS[decimal]}][0-9]{{3}})+"
    digits = f"(?:(?:{grouped}|[0-9]+)(?:{mark}[0-9]*)?|{mark}[0-9]+)"
    return f"(?:[-+]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?))"


_NUMBER = {decimal: _number_pattern(decimal) for decimal in _THOUSANDS}


def tidy_text(cells: pd.Series) -> pd.Series:
    """Cells as text without stray spaces or control characters; NaN where empty."""
    text = cells.astype("str").str.normalize("NFC").str.replace("\u2212", "-")
    text = text.str.replace("[\x00-\x20\x7f-\xa0\u202f]+", " ", regex=True).str.strip()
    return text.mask(text.eq("") | cells.isna())


def is_number(text: pd.Series) -> pd.Series:
    """True for each text that spells a number, with a decimal point or a decimal comma."""
    return text.str.fullmatch("|".join(_NUMBER.values()), na=False)


def decimal_mark(text: pd.Series) -> str | None:
    """The decimal mark that some cells prove, as 12,5 does and 1,234 does not."""
    point, comma = (text.str.fullmatch(_NUMBER[mark], na=False) for mark in ".,")
    only_point, only_comma = text[point & ~comma], text[comma & ~point]
    if len(only_point) and len(only_comma):
        raise ValueError(
            f"row {only_point.index[0]} has {only_point.iloc[0]!r} but row {only_comma.index[0]} "
            f"has {only_comma.iloc[0]!r}: name the decimal mark with --decimal"
        )
    return "." if len(only_point) else "," if len(only_comma) else None


def parse_numbers(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Turn the text that spells numbers into numbers. Words among numbers stay as they are."""
    written = {
        name: tidy_text(cells.mask(_is_stored_number(cells)))
        for name, cells in table.items()
        if not pd.api.types.is_numeric_dtype(cells)
    }
    if written and decimal is None:
        decimal = _settle_decimal_mark(pd.concat(written.values()))
    table = table.copy(deep=False)
    for name, text in written.items():
        table[name] = _parse_column(table[name], text, decimal or ".")
    return table


def _is_stored_number(cells: pd.Series) -> np.ndarray:
    # A file's own numbers say nothing about how its text cells are written.
    if cells.dtype != object:
        return np.zeros(len(cells), dtype=bool)
    return np.array([isinstance(cell, int | float | Decimal) for cell in cells], dtype=bool)


def _settle_decimal_mark(text: pd.Series) -> str | None:
    decimal = decimal_mark(text)
    if decimal is None:
        unclear = text[is_number(text) & text.str.contains("[.,]", na=False)]
        if len(unclear):
            raise ValueError(
                f"row {unclear.index[0]} has {unclear.iloc[0]!r}, where the mark could set off "
                "decimals or thousands: name the decimal mark with --decimal"
            )
    return decimal


def _parse_column(cells: pd.Series, text: pd.Series, decimal: str) -> pd.Series:
    spelled = text.str.fullmatch(_NUMBER[decimal], na=False)
    digits = text.where(spelled).str.replace(f"[{_THOUSANDS[decimal]}]", "", regex=True)
    numbers = digits.str.replace(decimal, ".").astype(float)
    stored = _is_stored_number(cells)
    numbers[stored] = cells[stored].to_numpy(dtype=float)
    words = text.mask(spelled | text.isin(MISSING))
    if words.isna().all():
        return numbers
    return words if numbers.isna().all() else words.astype(object).where(words.notna(), numbers)
