"""The functions that a formula may call: formulaic's, and R's everyday ones."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, contrasts
from formulaic.utils.cast import as_columns

from jaxridge.analysis.inputs.frames import require_size
from jaxridge.analysis.inputs.variables import Declaration


class Declared(NamedTuple):
    """The result of `C(...)`."""

    data: Any
    declaration: Declaration


def _declare(data: Any, contrasts: Any = None, *, levels: Any = None) -> Declared:
    table = None if contrasts is None else functools.partial(_contrast_table, contrasts)
    if isinstance(data, Declared):
        data, levels = data.data, data.declaration.order if levels is None else levels
    return Declared(data, Declaration(levels, table))


def _contrast_table(kind: Any, levels: pd.Index) -> pd.DataFrame:
    kind = kind() if inspect.isclass(kind) else kind
    if not isinstance(kind, contrasts.Contrasts):
        if not isinstance(kind, dict) and np.ndim(kind) != 2:
            raise ValueError("contrasts are a matrix, or one such as contr.sum or Treatment('a')")
        kind = contrasts.CustomContrasts(kind)
    table = kind.get_coding_matrix(list(levels))
    square = np.insert(table.to_numpy(dtype=float), 0, 1, axis=1)
    if not np.linalg.matrix_rank(square) == square.shape[1] == len(levels):
        raise ValueError(f"{len(levels)} levels need {len(levels) - 1} independent contrasts")
    suffix = kind.get_factor_format(list(levels), reduced_rank=True)
    return table.rename(columns=lambda field: suffix.format(name="", field=field))


def _on_finite_rows(transform: Callable[..., Any], size: str | None = None) -> Callable[..., Any]:
    """A transform that learns, such that a gap spoils only its own row. `size` sets its width."""

    def apply(x: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        x = np.asarray(x, dtype=float)
        given = inspect.signature(transform).bind(x, *args, _state=_state, **options).arguments
        finite = np.isfinite(x).all(axis=tuple(range(1, x.ndim)))
        width = given.get(size or "") or 1
        require_size(len(x), width)
        orthogonal = size == "degree" and not given.get("raw")
        if orthogonal and not _state and width >= len(np.unique(x[finite])):
            raise ValueError("the degree must be below the number of different values")
        found = as_columns(transform(x[finite], *args, _state=_state, **options))
        table = pd.DataFrame(dict(found)) if isinstance(found, dict) else pd.Series(found)
        return table.set_axis(np.flatnonzero(finite)).reindex(range(len(x)))

    return apply


def _b_spline(x: np.ndarray, df: Any = None, knots: Any = None, *args: Any, **options: Any) -> Any:
    knots = None if knots is None else np.sort(np.ravel(knots))
    return TRANSFORMS["bs"](x, df, knots, *args, **{"extrapolation": "extend"} | options)


def _natural_spline(x: np.ndarray, df: int = 1, knots: Any = None, *, _state: Any) -> Any:
    """The curves of R's `ns`, in another basis: each column is the height at one knot."""
    if not _state:
        inner = np.quantile(x, np.arange(1, df) / df) if knots is None else np.ravel(knots)
        _state |= {"inner": np.sort(inner), "ends": (x.min(), x.max()), "spline": {}}
    if not len(_state["inner"]):
        return (x - _state["ends"][0]) / np.ptp(_state["ends"])
    heights = TRANSFORMS["cr"](x, knots=_state["inner"], _state=_state["spline"])
    return dict(enumerate(list(heights.values())[1:], 1))


def _lag(x: Any, k: int = 1, *, offset: int | None = None) -> pd.Series:
    return pd.Series(x).shift(k if offset is None else offset)


def _factor(data: Any, levels: Any = None) -> Declared:
    return _declare(data, levels=levels)


def _overall(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: reduce(np.hstack(values))


LEARNING = {
    **{name: _on_finite_rows(TRANSFORMS[name]) for name in ("center", "scale", "standardize")},
    **{name: _on_finite_rows(TRANSFORMS[name], "df") for name in ("cc", "cr", "cs")},
    "poly": _on_finite_rows(TRANSFORMS["poly"], "degree"),
    "bs": _on_finite_rows(_b_spline, "df"),
    "ns": _on_finite_rows(_natural_spline, "df"),
}
DECLARING = {
    "C": _declare,
    "factor": _factor,
    "relevel": lambda data, ref: _declare(data, contrasts.TreatmentContrasts(ref)),
}
_FROM_NUMPY = ("sqrt", "log1p", "expm1", "sin", "cos", "tan", "tanh", "floor", "sign", "pi")
FUNCTIONS = {
    **TRANSFORMS,
    **LEARNING,
    **DECLARING,
    **{name: getattr(np, name) for name in _FROM_NUMPY},
    "TRUE": True,
    "FALSE": False,
    "c": lambda *values: list(values),
    "ceiling": np.ceil,
    "exp10": lambda x: 10.0**x,
    "hashed": lambda *args, **options: _declare(np.asarray(TRANSFORMS["hashed"](*args, **options))),
    "ifelse": np.where,
    "lag": _lag,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "max": _overall(np.nanmax),
    "mean": lambda x: np.nanmean(x),
    "median": lambda x: np.nanmedian(x),
    "min": _overall(np.nanmin),
    "offset": lambda x: x,
    "pmax": lambda *values: functools.reduce(np.maximum, values),
    "pmin": lambda *values: functools.reduce(np.minimum, values),
    "sd": lambda x: np.nanstd(x, ddof=1),
    "sum": _overall(np.nansum),
}
