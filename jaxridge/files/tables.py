"""Reading a table from a CSV, TSV, xlsx or Parquet file, as people really save them."""

import csv
import io
import itertools
import os
import warnings
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jaxridge.extras import require
from jaxridge.files.cells import MISSING, decimal_mark, is_number, parse_numbers, tidy_text

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
_HEAD_ROWS = 200
_HEAD_CHARACTERS = 2_000_000
_SEPARATORS = "\t;|,"  # the comma comes last, because it is also a decimal mark
_SUMMARY_LABEL = r"(?i)(?:(?:grand )?totals?|sum|mean|average):?"
# Before 3.1, pandas counts leading zeros among the 17 digits that it reads.
_EVERY_DIGIT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


@dataclass(frozen=True)
class Layout:
    """What a file may leave unclear. A field that is None is worked out from the file."""

    sep: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is '.' or ',', not {self.decimal!r}")
        if self.sep is not None and len(self.sep) != 1:
            raise ValueError(f"--sep is one character, not {self.sep!r}")


def read_table(path: str | os.PathLike[str], layout: Layout | None = None) -> pd.DataFrame:
    """The table in a file, indexed by the file's own row numbers.

    Titles, empty rows and empty columns are passed over. A word in a column of numbers stays
    there, for `fit` to report. An ambiguous file, or one over `MAX_BYTES` or `MAX_CELLS`, raises
    ValueError.
    """
    path, layout = Path(path), layout or Layout()
    _check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise ValueError(f"{path.name}: save this workbook as .xlsx or .csv")
    readers = {".xlsx": _read_workbook, ".xlsm": _read_workbook, ".parquet": _read_parquet}
    table = readers.get(suffix, _read_delimited)(path, layout)
    if table.empty:
        raise ValueError(f"{path.name} has no rows of data")
    return table


def _check_size(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"{path.name} is over the limit of {limit:,} {unit}")


def _read_parquet(path: Path, layout: Layout) -> pd.DataFrame:
    metadata = require("pyarrow.parquet", "files").read_metadata(path)
    _check_size(path, metadata.num_rows * metadata.num_columns, MAX_CELLS, "cells")
    table = pd.read_parquet(path)
    labels = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(labels) if labels else table
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
    declared = table.select_dtypes("category")
    parsed = parse_numbers(table.drop(columns=declared.columns), layout.decimal)
    return _name_columns(parsed.join(declared)[table.columns], table.columns.to_series())


def _read_workbook(path: Path, layout: Layout) -> pd.DataFrame:
    require("openpyxl", "files")
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _check_size(path, unpacked, MAX_BYTES, "bytes, once unpacked")
        with pd.ExcelFile(path, engine="openpyxl") as book:
            extents = [(page.max_row or 0) * (page.max_column or 0) for page in book.book]
            _check_size(path, max(extents), MAX_CELLS, "cells")
            grid = _parse_sheet(book, layout.sheet or _only_table(book))
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path.name} is not a readable xlsx workbook: {error}") from error
    head = _as_text(grid.head(_HEAD_ROWS))
    header, first = _locate_table(head, layout.header_row)
    return _finish(grid.loc[first:], head.loc[header], layout.decimal)


def _parse_sheet(book: pd.ExcelFile, sheet: str, rows: int | None = None) -> pd.DataFrame:
    grid = pd.read_excel(book, sheet, header=None, dtype=object, nrows=rows, keep_default_na=False)
    return grid.set_axis(grid.index + 1)


def _only_table(book: pd.ExcelFile) -> str:
    def holds_table(sheet: str) -> bool:
        head = _as_text(_parse_sheet(book, sheet, _HEAD_ROWS))
        return (_count_numbers(head) >= 2).sum() >= 2

    tables = [sheet for sheet in book.sheet_names if holds_table(sheet)] or book.sheet_names[:1]
    if len(tables) > 1:
        raise ValueError(f"the sheets {tables} each hold a table: choose one with --sheet")
    return tables[0]


def _read_delimited(path: Path, layout: Layout) -> pd.DataFrame:
    try:
        with path.open(encoding=layout.encoding) as file:
            lines = io.StringIO(file.read(_HEAD_CHARACTERS)).readlines()[:_HEAD_ROWS]
            sep = layout.sep or _separator(lines)
            head = _as_text(_padded(_split(lines, sep)))
            header, first = _locate_table(head, layout.header_row)
            decimal = layout.decimal or decimal_mark(head.loc[first:].stack().droplevel(1))
            file.seek(0)
            body = pd.read_csv(
                file,
                sep=sep,
                names=head.columns,
                skiprows=first - 1,
                nrows=MAX_CELLS // head.shape[1] + 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                na_values=MISSING,
                keep_default_na=False,
                decimal=decimal or ".",
                # Beside another separator, 1.234 must stay text until the mark is known.
                dtype=None if decimal or sep == "," else "str",
                low_memory=False,
                **_EVERY_DIGIT,
            )
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path.name} is not {layout.encoding.removesuffix('-sig')} text: name its encoding "
            "with --encoding, such as cp1252 or utf-16"
        ) from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path.name} is not a regular table: {error}") from error
    _check_size(path, body.size, MAX_CELLS, "cells")
    return _finish(body.set_axis(body.index + first), head.loc[header], decimal)


def _split(lines: list[str], sep: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=sep, skipinitialspace=True))


def _padded(rows: list[list[str]]) -> pd.DataFrame:
    columns = np.array(list(itertools.zip_longest(*rows)), dtype=object, ndmin=2)
    return pd.DataFrame(columns.T, index=range(1, columns.shape[1] + 1), dtype=object)


def _separator(lines: list[str]) -> str:
    def rows_that_agree(sep: str) -> int:
        widths = Counter(len(row) for row in _split(lines, sep) if len(row) > 1)
        return max(widths.values(), default=0)

    return max(_SEPARATORS, key=rows_that_agree)


def _as_text(grid: pd.DataFrame) -> pd.DataFrame:
    text = tidy_text(pd.Series(grid.to_numpy(dtype=object).ravel(), dtype=object))
    return pd.DataFrame(text.to_numpy().reshape(grid.shape), grid.index, grid.columns, dtype=object)


def _count_numbers(head: pd.DataFrame) -> pd.Series:
    numbers = is_number(pd.Series(head.to_numpy().ravel(), dtype="str"))
    return pd.Series(numbers.to_numpy().reshape(head.shape).sum(axis=1), head.index)


def _locate_table(head: pd.DataFrame, header: int | None) -> tuple[int, int]:
    """The numbers of the row of names and of the first row of data."""
    filled, numbers = head.notna().sum(axis=1), _count_numbers(head)
    if not filled.any():
        raise ValueError("the file is empty")
    if filled.max() < 2:
        raise ValueError("the file has a single column: name its separator with --sep")
    if header is None:
        header = _header_row(filled[filled > 1], numbers[filled > 1])
    elif not filled.get(header):
        raise ValueError(f"--header-row {header} is not a filled row among the first {len(head)}")
    below = numbers.loc[header + 1 :]
    if not below.any():
        raise ValueError(f"the file has no rows of numbers below the names in row {header}")
    first = int((below > 0).idxmax())
    for row in below.loc[: first - 1].index[filled.loc[header + 1 : first - 1] > 0]:
        warnings.warn(f"row {row} has no numbers, and is left out", stacklevel=2)
    return header, first


def _header_row(filled: pd.Series, numbers: pd.Series) -> int:
    width = filled.tail(len(filled) // 2 + 1).median()
    reached_data = ((filled >= width) & (numbers > 0)).cummax()
    words = filled[~reached_data & (numbers == 0) & (filled > width / 2)]
    if words.empty:  # names can be numbers, such as wavelengths
        row = int((filled > width / 2).idxmax())
        if numbers[row] == filled[row]:
            raise ValueError(
                f"row {row} holds only numbers: add a row of column names above it, or take it "
                f"as the names with --header-row {row}"
            )
        return row
    widest = words.index[words == words.max()]
    if len(widest) > 1:
        raise ValueError(
            f"rows {widest[0]} and {widest[1]} could each hold the column names: choose one with "
            "--header-row"
        )
    return int(widest[0])


def _finish(body: pd.DataFrame, names: pd.Series, decimal: str | None) -> pd.DataFrame:
    table = parse_numbers(body, decimal).dropna(how="all")
    return _name_columns(_without_footer(table), names)


def _without_footer(table: pd.DataFrame) -> pd.DataFrame:
    for _ in range(_HEAD_ROWS):
        if len(table) < 2 or not _ends_in_footer(table):
            break
        warnings.warn(f"row {table.index[-1]} is a total or a note, and is left out", stacklevel=2)
        table = table.iloc[:-1].infer_objects()
    return table


def _ends_in_footer(table: pd.DataFrame) -> bool:
    last, above = table.iloc[-1].dropna(), table.iloc[:-1]
    words = last[[isinstance(cell, str) for cell in last]].astype("str")
    if len(last) == len(words) == 1:
        return True
    labels = words[words.str.fullmatch(_SUMMARY_LABEL)]
    if any(not above[column].eq(label).any() for column, label in labels.items()):
        return True
    sums = above[last.index].select_dtypes("number").sum()
    enough_evidence = len(above) > 3 and np.count_nonzero(sums) > 1
    return bool(enough_evidence) and np.allclose(last[sums.index].astype(float), sums, atol=0)


def _name_columns(table: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    names = tidy_text(header).to_numpy()
    used = table.notna().any().to_numpy()
    positions, unnamed = np.flatnonzero(used), pd.isna(names)
    for position in np.flatnonzero(~used & ~unnamed):
        warnings.warn(f"column {names[position]!r} is empty, and is left out", stacklevel=2)
    if len(positions) and unnamed[positions[0]]:  # how pandas and R save their row labels
        warnings.warn("the first column has no name, and is left out as row labels", stacklevel=2)
        positions = positions[1:]
    for position in positions[unnamed[positions]]:
        raise ValueError(
            f"row {table.iloc[:, position].first_valid_index()} has a value in column "
            f"{position + 1}, which has no name: name it, or check --header-row and --sep"
        )
    return table.iloc[:, positions].set_axis(list(names[positions]), axis=1).rename_axis("row")
