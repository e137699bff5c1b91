"""The results of a sweep."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxridge.study import measures, ranking
from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.designs.design import Design, matching, varying
from jaxridge.study.designs.levels import one_of
from jaxridge.study.presentation import tables
from jaxridge.study.presentation.markup import to_csv
from jaxridge.study.storage import OUTPUTS, write_atomically
from jaxridge.study.sums import Sums, select_estimators

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Study:
    """What `sweep` measured: `table` has the figures, and the methods compare and show them."""

    def __init__(
        self, design: Design, estimators: tuple[str, ...], sums: Mapping[Cell, Sums]
    ) -> None:
        self.design = design
        self.estimators = estimators
        self.cells = tuple(cell for cell in design.cells if cell in sums)
        self._sums = [sums[cell] for cell in self.cells]

    def __repr__(self) -> str:
        return (
            f"<Study of {len(self.estimators)} estimators in {len(self.cells)} cells, "
            f"{self.design.replications:,} replications each>"
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cell and estimator.

        After the factors and `estimator` come `mse` with its Monte Carlo standard error `mcse`,
        `replications`, `failures`, the parts `bias2` and `variance` of the MSE, and `prediction`,
        the mean of ‖X(β̂ − β)‖² / n, with `prediction_mcse`.
        """
        return self._long(self._measures)

    @property
    def levels(self) -> pd.DataFrame:
        """A row for each cell, and a column for each of the design's factors."""
        columns = {f: [label(getattr(c, f)) for c in self.cells] for f in self.design.factors}
        return pd.DataFrame(columns).astype({"rho": float})

    @functools.cached_property
    def standings(self) -> ranking.Standings:
        """The winner of each cell, and those that cannot be told from it."""
        return ranking.standings(self._sums, self._measures["mse"], self.estimators)

    def wide(self, measure: str = "mse") -> pd.DataFrame:
        """One column of `table`, with a row for each cell and a column for each estimator."""
        values = self._measures[one_of("measure", measure, self._measures)]
        index = pd.MultiIndex.from_frame(self.levels)
        return pd.DataFrame(values, index, pd.Index(self.estimators, name="estimator"), copy=True)

    def select(self, estimators: Sequence[str] | None = None, **levels: Any) -> "Study":
        """The part of the study with these estimators, and these levels of the named factors."""
        names = [estimators] if isinstance(estimators, str) else estimators or self.estimators
        columns = [self._column(name) for name in names]
        sums = dict(zip(self.cells, self._sums, strict=True))
        kept = {c: select_estimators(sums[c], columns) for c in matching(self.cells, levels)}
        return Study(self.design, tuple(self.estimators[column] for column in columns), kept)

    def differences(self, reference: str | None = None) -> pd.DataFrame:
        """Each estimator's MSE minus the reference's, which by default is each cell's best.

        The `difference` is paired, replication by replication, and has its own `mcse`. It is
        `distinguishable` from zero when it exceeds 1.96 times that.
        """
        columns = self.standings.winner
        if reference is not None:
            columns = np.full(len(self.cells), self._column(reference))
        names = np.array(self.estimators)[columns].repeat(len(self.estimators))
        paired = measures.paired_differences(self._sums, columns)
        return self._long({"reference": names, **paired._asdict()})

    def ranking(self) -> pd.DataFrame:
        """The estimators from best to worst over all the cells.

        `relative_mse` is the geometric mean, and `worst_ratio` the largest, of the MSE over the
        cell's best. `wins` counts the cells in which it is best, and `ties` those in which it
        cannot be told from the best. Yardsticks are measured, but neither win nor have a rank.
        """
        return ranking.ranking(self.standings, self._measures["mse"], self.estimators)

    def tables(self, by: Sequence[str] | None = None, measure: str = "mse") -> list[tables.Table]:
        """A table for each combination of the factors `by`. The others make its rows.

        By default ρ and σ make the rows, or every factor if neither of them varies.
        """
        varied = self.varying
        if by is None:
            inner = [name for name in ("rho", "sigma") if name in varied] or varied
            by = [name for name in varied if name not in inner]
        by = self._factors(by)
        rows = [name for name in varied if name not in by] or by or ["n"]
        return tables.split(self, by, rows, measure)

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write `results.csv`, and the tables as `tables.md` and the document `tables.tex`."""
        folder, parts = Path(folder), self.tables()
        folder.mkdir(parents=True, exist_ok=True)
        markdown = "\n".join(part.to_markdown() for part in parts)
        texts = to_csv(self.table), markdown, tables.latex_document(parts)
        for name, text in zip(OUTPUTS, texts, strict=True):
            write_atomically(folder / name, text)

    def plot_mse(self, factor: str, ax: "Axes | None" = None) -> "Axes":
        """MSE against a factor: a line for each estimator, the geometric mean over the rest."""
        from jaxridge.study.presentation import plots

        return plots.against_factor(self.wide(), self._factors(factor)[0], ax)

    def plot_nested_loop(self, ax: "Axes | None" = None) -> "Axes":
        """The MSE in every cell, side by side, above steps that show each factor's level."""
        from jaxridge.study.presentation import plots

        return plots.nested_loop(self.wide(), self.varying, ax)

    def plot_winners(self, rows: Sequence[str] | None = None, ax: "Axes | None" = None) -> "Axes":
        """A map of each cell's best estimator. The factors `rows` run down, the others across."""
        from jaxridge.study.presentation import plots

        varied = self.varying
        down = varied[: len(varied) // 2] if rows is None else self._factors(rows)
        across = [name for name in varied if name not in down]
        return plots.winners(self.levels, down, across, self.standings, self.estimators, ax)

    @property
    def varying(self) -> list[str]:
        """The factors with more than one level."""
        return varying(self.cells)

    @functools.cached_property
    def _measures(self) -> dict[str, np.ndarray]:
        return measures.measures(self._sums)

    def _long(self, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
        levels = self.levels
        frame = levels.loc[levels.index.repeat(len(self.estimators))].reset_index(drop=True)
        flat = {name: values.ravel() for name, values in columns.items()}
        return frame.assign(estimator=self.estimators * len(self.cells), **flat)

    def _column(self, name: str) -> int:
        spellings = {known.lower(): known for known in self.estimators}
        spelt = name if name in self.estimators else spellings.get(str(name).lower(), name)
        return self.estimators.index(one_of("estimator", spelt, self.estimators))

    def _factors(self, names: Sequence[str]) -> list[str]:
        names = [names] if isinstance(names, str) else names
        return [one_of("factor", name, self.design.factors) for name in names]
