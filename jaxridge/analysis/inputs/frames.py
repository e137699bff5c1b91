"""The one way in: any table, from any library, becomes a pandas DataFrame."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxridge.spelling import listed, suggestion

MAX_DESIGN_CELLS = 200_000_000
_ROW_LABELS = "__index_level_"  # the columns in which Arrow keeps a pandas index that has no name


class Table(NamedTuple):
    """A DataFrame, and which of its labels came from the user."""

    frame: pd.DataFrame
    has_names: bool
    has_index: bool = False


def as_table(data: Any) -> Table:
    """Any table or column. Columns without names are called x1, x2 and so on."""
    if isinstance(data, pd.DataFrame):
        return Table(_plain(data), has_names=True, has_index=True)
    if isinstance(data, pd.Series):
        name = "x1" if data.name is None else data.name
        return Table(_plain(data.to_frame(name)), data.name is not None, has_index=True)
    if isinstance(data, pd.Categorical):
        return Table(pd.DataFrame({"x1": data}), has_names=False)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if hasattr(data, "toarray"):  # SciPy's sparse matrices
        require_size(data.shape[0], data.shape[-1])
        return _from_array(data.toarray())
    if isinstance(data, list | tuple | range) or hasattr(data, "__array_namespace__"):
        return _from_array(data)
    return _from_other_library(data)


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"two columns are named {twice!r}: rename one")
    for name, dtype in zip(frame.columns, frame.dtypes.tolist(), strict=True):
        if isinstance(dtype, pd.ArrowDtype):  # which hides decimals and categories
            frame = frame.copy(deep=False)
            frame[name] = frame[name].array.__arrow_array__().to_pandas().array
    return frame


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    def column(values: Any) -> Any:
        if isinstance(values, pd.Series) or pd.api.types.is_scalar(values):
            return values
        if isinstance(values, Mapping):
            return pd.Series(values)
        frame = as_table(values).frame
        return frame.iloc[:, 0].array if frame.shape[1] == 1 else values

    columns = {name: column(values) for name, values in data.items()}
    one_row = all(map(pd.api.types.is_scalar, columns.values()))
    has_index = any(isinstance(values, pd.Series) for values in columns.values())
    return Table(_plain(pd.DataFrame([columns] if one_row else columns)), True, has_index)


def _from_array(data: Any) -> Table:
    values = np.asanyarray(data)
    if values.dtype.names or (values.ndim == 1 and len(values) and isinstance(values[0], dict)):
        return Table(pd.DataFrame(data), has_names=True)
    if values.dtype.kind in "US":  # or NumPy would spell out the numbers beside the words
        values = np.array(data, dtype=object)
    if values.ndim not in (1, 2):
        raise ValueError(
            f"expected a table of rows and columns, not {type(data).__name__} of shape "
            f"{values.shape}"
        )
    values = values[:, None] if values.ndim == 1 else values
    names = _numbered(values.shape[1]).view()
    return Table(pd.DataFrame(values, columns=names, copy=False), has_names=False)


@functools.lru_cache(maxsize=8)
def _numbered(count: int) -> pd.Index:
    """Kept, since making an index of text is a tenth of a small fit."""
    return pd.Index([f"x{j + 1}" for j in range(count)])


def _from_other_library(data: Any) -> Table:
    import narwhals.stable.v2 as nw  # arrays and pandas need not wait for it

    def column(series: Any) -> Any:
        if series.dtype.is_nested():
            return pd.Series(series.to_list(), dtype=object)
        if series.dtype == nw.Enum:
            return pd.Categorical(series.to_list(), series.dtype.categories, ordered=True)
        if series.dtype != nw.Categorical:
            return series.to_numpy()
        if series.implementation.is_polars():  # which keeps no order of levels
            return pd.Categorical(series.to_list())
        levels = series.cat.get_categories().to_list()
        return pd.Categorical(series.to_list(), levels, ordered=nw.is_ordered_categorical(series))

    table = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series):
        return Table(pd.DataFrame({table.name or "x1": column(table)}), bool(table.name))
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    elif hasattr(data, "schema") and not isinstance(table, nw.DataFrame):  # Arrow's batches
        table = nw.from_arrow(data, backend="pyarrow")
    if not isinstance(table, nw.DataFrame):
        return _from_array(data)
    columns = {
        s.name: column(s) for s in table.iter_columns() if not s.name.startswith(_ROW_LABELS)
    }
    return Table(pd.DataFrame(columns), has_names=True)


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Raise ValueError for a name that is no column, with the nearest one."""
    for name in names:
        if name not in frame.columns:
            hint = suggestion(name, frame.columns, f"the columns are {listed(frame.columns)}")
            raise ValueError(f"there is no column {name!r}; {hint}")


def require_size(rows: int, columns: int) -> None:
    """Refuse a design that would be too large. Call it before the memory is taken."""
    if rows * columns > MAX_DESIGN_CELLS:
        raise ValueError(
            f"{rows:,} rows by {columns:,} columns is over the limit of {MAX_DESIGN_CELLS:,} cells"
        )
