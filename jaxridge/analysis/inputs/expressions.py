"""An expression in a formula, such as log(x) or I(x - x.mean()), with what it learned at `fit`."""

import ast
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxridge.analysis.inputs import columns
from jaxridge.analysis.inputs.frames import require_columns
from jaxridge.analysis.inputs.functions import DECLARING, FUNCTIONS, LEARNING, Declared
from jaxridge.analysis.inputs.variables import Values
from jaxridge.spelling import suggestion

_HANDLES_MISSING = re.compile(r"\b(lag|shift|fillna|isna|isnan|isnull|notna|notnull|nan_to_num)\(")
_PROBE_ROWS = 500


@dataclass(frozen=True)
class Expression:
    """Python code in which `aliases` stand for columns."""

    name: str
    code: str
    aliases: dict[str, Hashable]
    kinds: dict[str, Any] = field(default_factory=dict)  # of each column, as the fit saw it
    memory: dict[int, Any] = field(default_factory=dict)  # means, knots and such, by their place
    row_wise: bool = True

    def learn(self, frame: pd.DataFrame) -> Self:
        """Fix the columns' kinds, and every figure that sums up a column, on these rows."""
        kinds = {alias: _kind(frame[name]) for alias, name in self.aliases.items()}
        learned = replace(self, kinds=kinds, memory={})
        learned._evaluate(frame, learning=True)
        return replace(learned, row_wise=learned._is_row_wise(frame))

    def read(self, frame: pd.DataFrame) -> Values:
        """The expression in each row of a table."""
        return self._evaluate(frame)

    def _evaluate(self, frame: pd.DataFrame, learning: bool = False, **functions: Any) -> Values:
        run = _Evaluation(len(frame), self.memory, learning)
        handles_missing = _HANDLES_MISSING.search(self.code) is not None
        scope = {**FUNCTIONS, **functions, "_run": run}
        inputs = tuple(Values.of(frame[name]) for name in self.aliases.values())
        for alias, source in zip(self.aliases, inputs, strict=True):
            column = source.data
            scope[alias] = _as_kind(column, self.kinds[alias], handles_missing).reset_index(
                drop=True
            )
            scope[f"{alias}stored"] = column.reset_index(drop=True)
            if not handles_missing:
                run.gaps |= source.gaps
        try:
            tree = _Rewriter(self.aliases).visit(ast.parse(self.code, mode="eval"))
            with np.errstate(all="ignore"):  # a NaN is reported afterwards, with its row
                result = eval(compile(ast.fix_missing_locations(tree), "", "eval"), scope)
        except Exception as error:  # the user's code can raise anything
            raise self._explained(error, frame, learning) from error
        return replace(self._as_values(result, frame.index, run.gaps), inputs=inputs)

    def _explained(self, error: Exception, frame: pd.DataFrame, learning: bool) -> ValueError:
        if isinstance(error, NameError) and re.search(rf"\b{error.name}[(.]", self.code):
            hint = suggestion(error.name, FUNCTIONS, "NumPy's are there, as in np.arctan(x)")
            return ValueError(f"in {self.name}: there is no function {error.name!r}; {hint}")
        if isinstance(error, NameError):
            require_columns(frame, [error.name])
        for alias, name in self.aliases.items():
            if learning and self.kinds[alias] is str and not self.code.startswith(tuple(DECLARING)):
                columns.reject_stray_words(frame[name])
        return ValueError(f"in {self.name}: {str(error).partition(chr(10))[0]}")

    def _as_values(self, result: Any, index: pd.Index, gaps: np.ndarray) -> Values:
        result, declaration = result if isinstance(result, Declared) else (result, None)
        if np.shape(result)[:1] != (len(index),) or np.ndim(result) > 2:
            raise ValueError(f"{self.name} must give a value for each of the {len(index)} rows")
        if np.ndim(result) == 2:
            data = pd.DataFrame(result).set_axis(index)
            return Values(self.name, data, gaps | data.isna().any(axis=1).to_numpy())
        data = pd.Series(result).set_axis(index).rename(self.name)
        return Values(self.name, data, gaps | data.isna().to_numpy(), declaration)

    def _is_row_wise(self, frame: pd.DataFrame) -> bool:
        """Whether rows keep their values alone and in another order. `lag` is meant not to."""

        def in_rows(rows: Any) -> pd.DataFrame:
            found = self._evaluate(frame.iloc[rows], lag=lambda x, *_, **__: x)
            return pd.DataFrame(found.data).reset_index(drop=True)

        whole, last = in_rows(slice(None)), len(frame) - 1
        shuffled = np.random.default_rng(0).permutation(len(frame))[: min(_PROBE_ROWS, last) or 1]
        try:
            return all(_alike(in_rows(rows), whole.iloc[rows]) for rows in ([0], [last], shuffled))
        except ValueError:
            return False


def _alike(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    if columns.all_numeric(one) and columns.all_numeric(other):
        a, b = (table.to_numpy(dtype=float, na_value=np.nan) for table in (one, other))
        return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True)
    texts = (table.astype(object).where(table.notna(), "").to_numpy() for table in (one, other))
    return np.array_equal(*texts)


def _kind(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "cmM":
        return column.dtype
    if columns.holds_numbers(column):
        return bool if columns.holds_booleans(column) else float
    return str


def _as_kind(column: pd.Series, kind: Any, handles_missing: bool) -> pd.Series:
    """One dtype for each kind, however a table stores it. Floats keep x**5 from overflowing."""
    if kind is float or kind is bool:
        values = pd.Series(columns.numbers(column))
        return values.ne(0) if kind is bool and not handles_missing else values
    if kind is str:
        return column.astype(object).where(column.notna(), np.nan)
    if not isinstance(kind, pd.CategoricalDtype):
        return column.astype(kind)
    known = kind.categories
    new = column[columns.level_codes(column, known) < 0].dropna().astype(object).unique()
    levels = pd.Index([*known, *new]) if len(new) else known
    codes = columns.level_codes(column, levels)
    return pd.Series(pd.Categorical.from_codes(codes, levels, ordered=kind.ordered))


class _Evaluation:
    """One evaluation. `_Rewriter` routes the code through these methods."""

    def __init__(self, rows: int, memory: dict[int, Any], learning: bool):
        self.gaps = np.zeros(rows, dtype=bool)
        self.memory, self.learning = memory, learning

    def once(self, place: int, compute: Callable[[], Any]) -> Any:
        """A figure that is not one for each row, such as a mean, keeps its value from the fit."""
        if place in self.memory:
            return self.memory[place]
        value = compute()
        is_figure = np.isscalar(value) or isinstance(value, np.ndarray | pd.Series)
        if self.learning and is_figure and np.shape(value)[:1] != self.gaps.shape:
            self.memory[place] = value
        return value

    def state(self, place: int) -> dict[str, Any]:
        """Where a transform keeps what it learns."""
        return self.memory.setdefault(place, {})

    def operand(self, value: Any) -> Any:
        """In arithmetic True is 1, as in R. NumPy would have True + True be True."""
        if self.learning and isinstance(value, pd.Series) and value.dtype == object:
            columns.reject_stray_words(value)
        is_boolean = isinstance(value, pd.Series | np.ndarray) and value.dtype == bool
        return value.astype(float) if is_boolean else value

    def compared(self, value: Any) -> Any:
        """A comparison with a gap is a gap, as in R. NumPy would call it False."""
        if np.shape(value) == self.gaps.shape:
            self.gaps |= np.asarray(pd.isna(value))
        return value


class _Rewriter(ast.NodeTransformer):
    """Routes an expression's steps through `_Evaluation`, numbering each one's place."""

    def __init__(self, aliases: dict[str, Hashable]):
        self.aliases, self.places = aliases, 0

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp):
            return node  # its steps run many times, on single values
        node = self.generic_visit(node)
        self.places += 1
        place = ast.Constant(self.places)
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in LEARNING:
                node.keywords.append(ast.keyword("_state", _hook("state", place)))
            case ast.Call(ast.Name(id=name), [ast.Name(id=alias) as column, *_]) if (
                name in DECLARING and alias in self.aliases
            ):
                column.id += "stored"  # so that whole numbers name their levels
            case ast.Call() | ast.Subscript() | ast.Attribute():
                return _hook("once", place, ast.Lambda(_NO_ARGUMENTS, node))
            case ast.BinOp() if not _is_logic(node):
                node.left, node.right = _hook("operand", node.left), _hook("operand", node.right)
            case ast.UnaryOp(op=ast.USub()):
                node.operand = _hook("operand", node.operand)
            case ast.Compare():
                sides = [node.left, *node.comparators]
                if any(map(_is_logic, sides)):
                    raise ValueError("put each comparison in brackets, as in (a > 1) & (b < 2)")
                node.left = _hook("compared", node.left)
                node.comparators = [_hook("compared", side) for side in node.comparators]
        return node


_NO_ARGUMENTS = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


def _hook(method: str, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name("_run", ast.Load()), method, ast.Load())
    return ast.Call(function, list(arguments), [])


def _is_logic(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)
