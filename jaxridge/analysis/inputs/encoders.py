"""Turning a table into a design, in the same way for the fit and for `predict`."""

import functools
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from jaxridge.analysis.inputs import columns
from jaxridge.analysis.inputs.frames import as_table, require_columns, require_size
from jaxridge.analysis.inputs.terms import Block, Codings, Terms, every_level, lay_out
from jaxridge.analysis.inputs.variables import Column, Values, Variable, learn_coding

Missing = Literal["raise", "drop"]


@dataclass(frozen=True)
class Encoder:
    """The design of a table of numbers, which is that table. `TermEncoder` does the others."""

    columns: pd.Index
    has_names: bool
    missing: Missing

    @property
    def names(self) -> pd.Index:
        """The design's column names."""
        return self.columns

    @property
    def terms(self) -> dict[Hashable, list[int]]:
        """Each term's name, in order, with the positions of its columns in the design."""
        return {name: [position] for position, name in enumerate(self.columns)}

    @property
    def every_level(self) -> np.ndarray | None:
        """`[1, X] @` this has a column for every level, so none is special; None if no factor."""
        return None

    def select(self, new: Any) -> pd.DataFrame:
        """The columns of new data: by name if both sides have names, else by position."""
        width = len(self.columns)
        if isinstance(new, pd.Series) and (width > 1 or self._is_record(new)):
            new = new.to_frame().T
        frame, has_names, _ = as_table(new)
        if has_names and (self.has_names or self.columns.isin(frame.columns).all()):
            require_columns(frame, self.columns)
            return frame[self.columns]
        if width > 1 and frame.shape[1] == 1 and np.ndim(new) == 1:
            frame = frame.T.reset_index(drop=True)
        return self._by_position(frame)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The design of selected columns. Under missing="drop", an incomplete row has NaN."""
        if columns.all_numeric(frame):
            X = frame.to_numpy(dtype=float, na_value=np.nan)
        else:
            X = np.column_stack([columns.numbers(column) for _, column in frame.items()])
        judged = np.where(np.isnan(X), 0, X) if self.missing == "drop" else X
        columns.require_finite(judged, frame.index, self.names)
        return X

    def offset(self, frame: pd.DataFrame) -> np.ndarray:
        """The sum of a formula's offsets in each row of selected columns, or zeros."""
        return np.zeros(len(frame))

    def without_offsets(self) -> Self:
        """The encoder for new rows whose offset is given, and which need not hold the formula's."""
        return self

    def _is_record(self, series: pd.Series) -> bool:
        return all(isinstance(name, str) and name in series.index for name in self.columns)

    def _by_position(self, frame: pd.DataFrame) -> pd.DataFrame:
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"the fit has {len(self.columns)} columns, but the new data have {frame.shape[1]}"
            )
        return frame.set_axis(self.columns, axis=1)


@dataclass(frozen=True)
class Model:
    """What to make of a table's columns: terms, which are products of variables, and offsets."""

    columns: pd.Index
    variables: Mapping[Hashable, Variable]
    terms: Terms
    intercept: bool
    offsets: tuple[Hashable, ...] = ()  # keys of variables
    is_formula: bool = False
    offset_columns: tuple[Hashable, ...] = ()  # those that only the offsets read

    @classmethod
    def of_columns(cls, names: pd.Index, intercept: bool) -> Self:
        """A term for each column."""
        variables = {name: Column(name) for name in names}
        return cls(names, variables, {name: (name,) for name in names}, intercept)

    def read(self, frame: pd.DataFrame) -> dict[Hashable, Values]:
        """Every variable in each row of a table."""
        return {key: variable.read(frame) for key, variable in self.variables.items()}


@dataclass(frozen=True)
class TermEncoder(Encoder):
    """The design of a formula or of a table with categories, as the fit learned it."""

    model: Model
    codings: Codings
    blocks: list[Block]
    lost_levels: Mapping[Hashable, pd.Index]  # those that only left-out rows had

    @classmethod
    def learn(
        cls,
        model: Model,
        values: Mapping[Hashable, Values],
        keep: np.ndarray,
        has_names: bool,
        missing: Missing,
    ) -> Self:
        """Fix each variable's kind and levels on the rows that the fit keeps."""
        used = dict.fromkeys(itertools.chain(*model.terms.values()))
        codings = {key: learn_coding(values[key].at(keep), model.is_formula) for key in used}
        lost = {}
        for key, coding in codings.items():
            if coding.levels is not None and not keep.all():
                others = values[key].data[~keep].dropna().drop_duplicates()
                lost[key] = pd.Index(others[columns.level_codes(others, coding.levels) < 0])
        blocks = lay_out(model.terms, codings, model.intercept, int(keep.sum()))
        return cls(model.columns, has_names, missing, model, codings, blocks, lost)

    @functools.cached_property
    def names(self) -> pd.Index:
        """The design's column names."""
        names: list[Hashable] = []
        for block in self.blocks:
            parts = [self.codings[key].names(reduced) for key, reduced in block.parts.items()]
            cells = itertools.product(*reversed(parts))
            names += parts[0] if len(parts) == 1 else [":".join(map(str, c[::-1])) for c in cells]
        return pd.Index(names, tupleize_cols=False)

    @property
    def terms(self) -> dict[Hashable, list[int]]:
        """Each term's name, in order, with the positions of its columns in the design."""
        positions: dict[Hashable, list[int]] = {name: [] for name in self.model.terms}
        for block in self.blocks:
            positions[block.term] += range(block.start, block.stop)
        return positions

    @functools.cached_property
    def every_level(self) -> np.ndarray | None:
        """`[1, X] @` this has a column for every level, so none is special; None if no factor."""
        if not any(coding.is_factor for coding in self.codings.values()):
            return None
        return every_level(self.model.terms, self.codings, self.blocks, self.model.intercept)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The design of selected columns. Under missing="drop", an incomplete row has NaN."""
        require_size(len(frame), len(self.names))
        for variable in self.model.variables.values():
            if not variable.row_wise:
                raise ValueError(
                    f"{variable.name} depends on the other rows of its table, so it has no value "
                    "for new rows: make it a column of both tables, or use center(), scale() or "
                    "lag()"
                )
        values = self.model.read(frame)
        complete = self._complete(values, frame.index)
        design = self.design(values, complete, frame.index)
        if complete.all():
            return design
        X = np.full((len(frame), len(self.names)), np.nan)
        X[complete] = design
        return X

    def offset(self, frame: pd.DataFrame) -> np.ndarray:
        """The sum of a formula's offsets in each row of selected columns, or zeros."""
        values = {key: self.model.variables[key].read(frame) for key in self.model.offsets}
        complete = self._complete(values, frame.index)
        total = np.full(len(frame), np.nan)
        total[complete] = self.total_offset(values, complete)
        return total

    def without_offsets(self) -> Self:
        """The encoder for new rows whose offset is given, and which need not hold the formula's."""
        model = self.model
        if not model.offsets:
            return self
        variables = {key: x for key, x in model.variables.items() if key not in model.offsets}
        columns = self.columns.difference(model.offset_columns, sort=False)
        return replace(self, columns=columns, model=replace(model, variables=variables, offsets=()))

    def design(
        self, values: Mapping[Hashable, Values], rows: np.ndarray, index: pd.Index
    ) -> np.ndarray:
        """The design in the rows of a mask, which have no gaps."""
        X = np.empty((rows.sum(), len(self.names)))
        for block in self.blocks:
            parts = (
                self.codings[key].columns(values[key].at(rows), reduced)
                for key, reduced in block.parts.items()
            )
            X[:, block.start : block.stop] = functools.reduce(_products, parts)
        return columns.require_finite(X, index[rows], self.names)

    def total_offset(self, values: Mapping[Hashable, Values], rows: np.ndarray) -> np.ndarray:
        """The sum of the offsets in the rows of a mask, which have no gaps."""
        offsets = (values[key].at(rows).vector() for key in self.model.offsets)
        return sum(offsets, np.zeros(rows.sum()))

    def _complete(self, values: Mapping[Hashable, Values], index: pd.Index) -> np.ndarray:
        complete = np.ones(len(index), dtype=bool)
        for key, found in values.items():
            if self.missing == "raise" and found.gaps.any():
                raise ValueError(
                    f"row {index[found.gaps][0]}, column {found.name!r} is nan; a fit with "
                    "missing='drop' predicts NaN for such rows"
                )
            complete &= ~found.gaps
            if self.missing == "drop" and key in self.lost_levels:
                complete &= columns.level_codes(found.data, self.lost_levels[key]) < 0
        return complete

    def _by_position(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.model.is_formula and len(self.columns) != 1:  # which gives its columns no order
            require_columns(frame, self.columns)
            return frame[self.columns]
        return super()._by_position(frame)


def _products(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # an infinity is reported afterwards, with its row
        products = slow[:, :, None] * fast[:, None, :]
    return products.reshape(len(fast), fast.shape[1] * slow.shape[1])
