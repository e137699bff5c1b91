"""The results of a sweep."""

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxridge.estimators.catalogue import require_distinct
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.design import Design, matching, varying
from jaxridge.study.designs.levels import one_of
from jaxridge.study.entrants import is_yardstick
from jaxridge.study.measuring import columns
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.repeats import originals
from jaxridge.study.measuring.scores import Scores, Standings
from jaxridge.study.measuring.summaries import Summary
from jaxridge.study.presentation import tables
from jaxridge.study.presentation.markup import to_csv
from jaxridge.study.storage.files import OUTPUTS, write_atomically
from jaxridge.study.storage.outputs import refuse_to_shrink

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Names = Sequence[str] | None


class Study:
    """What `sweep` measured: `table` has the figures, and the methods compare and show them.

    Wherever a method takes `math=True`, names have mathematics between dollar signs. With
    `relative_to` an estimator, it shows efficiencies: that one's figure over each one's own.
    """

    def __init__(
        self,
        design: Design,
        estimators: tuple[str, ...],
        measures: Sequence[Measure],
        summaries: Mapping[Cell, Summary],
    ) -> None:
        self.design = design
        self.estimators = estimators
        self.measures = {measure.name: measure for measure in measures}
        self.cells = tuple(cell for cell in design.cells if cell in summaries)
        self._summaries = [summaries[cell] for cell in self.cells]
        self._competing = np.array([not is_yardstick(name) for name in estimators])

    def __repr__(self) -> str:
        return (
            f"<Study of {len(self.estimators)} estimators in {len(self.cells)} cells, "
            f"{self.design.replications:,} replications each>"
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cell and estimator.

        After the factors and `estimator` come `mse` with its Monte Carlo standard error `mcse`,
        `replications`, `failures`, and the parts `bias2` and `variance` of the MSE. Each other
        measure follows, with its `NAME_mcse`. Last, `reliable` is False for an MSE that a few
        replications decide.
        """
        return self._long(self._columns)

    @property
    def levels(self) -> pd.DataFrame:
        """A row for each cell, and a column for each factor that tables show."""
        return columns.levels(self.design, self.cells)

    @property
    def varying(self) -> list[str]:
        """The factors with more than one level."""
        return varying(self.cells)

    @functools.cached_property
    def standings(self) -> Standings:
        """The estimator of least MSE in each cell, and those that cannot be told from it."""
        return self.scores().standings

    def scores(self, measure: str = "mse", relative_to: str | None = None) -> Scores:
        """A measure or another column of `table`, with all that comparisons need."""
        if relative_to is not None:
            return self.scores(measure).relative_to(self._place(relative_to))
        if measure in self.measures:
            what, figures = self.measures[measure], [s.figures[measure] for s in self._summaries]
        else:
            what, figures = columns.plain(one_of("measure", measure, self._columns), self._columns)
        is_mse = measure == "mse"
        return Scores(
            measure=what,
            levels=columns.levels_in_play(self.design, self.cells),
            estimators=self.estimators,
            competing=self._competing,
            figures=figures,
            failures=self._columns["failures"],
            originals=self._originals,
            zero=columns.zero_mse(self._summaries) if is_mse else None,
            medians=self.scores("median_se") if is_mse and "median_se" in self.measures else None,
        )

    def records(self) -> pd.DataFrame:
        """A row for each cell, replication and estimator, and a column for each measure."""
        if any(summary.values is None for summary in self._summaries):
            raise ValueError("the replications were not kept; sweep with keep=True")
        return columns.records(self.levels, self.estimators, self.measures, self._summaries)

    def wide(self, measure: str = "mse", relative_to: str | None = None) -> pd.DataFrame:
        """One column of `table`, with a row for each cell and a column for each estimator."""
        values = self._columns[one_of("measure", measure, self._columns)]
        if relative_to is not None:
            values = self.scores(measure, relative_to).value
        index = pd.MultiIndex.from_frame(self.levels)
        return pd.DataFrame(values, index, pd.Index(self.estimators, name="estimator"), copy=True)

    def select(self, estimators: Names = None, **levels: Any) -> "Study":
        """The part of the study with these estimators, and these levels of the named factors."""
        places, summaries = (
            self._places(estimators),
            dict(zip(self.cells, self._summaries, strict=True)),
        )
        kept = {cell: summaries[cell].select(places) for cell in matching(self.cells, levels)}
        names = tuple(self.estimators[place] for place in places)
        part = Study(self.design, names, list(self.measures.values()), kept)
        part._competing = self._competing[places]
        return part

    def rename(self, names: Mapping[str, str]) -> "Study":
        """The study with some estimators under other names, such as those for print."""
        new = {self._place(old): str(name) for old, name in names.items()}
        renamed = copy.copy(self)
        renamed.estimators = tuple(new.get(*entry) for entry in enumerate(self.estimators))
        require_distinct(renamed.estimators)
        return renamed

    def differences(self, reference: str | None = None, measure: str = "mse") -> pd.DataFrame:
        """Each estimator's figure minus the reference's, which by default is each cell's best.

        The `difference` is paired, replication by replication, and has its own `mcse`. It is
        `distinguishable` from zero when it exceeds 1.96 times that, or if one of two MSEs is
        unreliable, when the medians differ the same way.
        """
        scores = self.scores(one_of("measure", measure, self.measures))
        places = scores.standings.winner
        if reference is not None:
            places = np.full(len(self.cells), self._place(reference))
        names = np.array(self.estimators)[places].repeat(len(self.estimators))
        return self._long({"reference": names, **scores.differences(places)._asdict()})

    def ranking(self, measure: str = "mse") -> pd.DataFrame:
        """The estimators from best to worst over all the cells, each experiment counted once.

        `relative_mse` is the geometric mean, and `worst_ratio` the largest, of the MSE over the
        cell's best; a measure that is no loss has its mean, `lowest` and `highest` instead. `wins`,
        `ties` and `unreliable` count the cells in which it is best, cannot be told from the best,
        or has an unreliable mean. Yardsticks are measured, but neither win nor have a rank.
        """
        return self.scores(measure).ranking()

    def tables(
        self, by: Names = None, measure: str = "mse", relative_to: str | None = None, **style: Any
    ) -> list[tables.Table]:
        """A table for each combination of the factors `by`. The others make its rows.

        By default ρ and σ make the rows, or every factor if neither of them varies. The options are
        `digits`, `decimals`, `mcse`, `transpose`, `caption`, `label`, `math` and `width`.
        """
        varied = self.varying
        if by is None:
            inner = [name for name in ("rho", "sigma") if name in varied] or varied
            by = [name for name in varied if name not in inner]
        by = self._factors(by)
        rows = [name for name in varied if name not in by] or by or ["n"]
        return tables.split(
            self.scores(measure, relative_to), by, rows, tables.Style().but(**style)
        )

    def write(self, folder: str | os.PathLike[str], replace: bool = False, **style: Any) -> None:
        """Write `results.csv`, and the tables as `tables.md` and the document `tables.tex`.

        Unless told to `replace` them, this refuses to overwrite results that the study lacks.
        """
        folder, parts, figures = Path(folder), self.tables(**style), to_csv(self.table)
        if not replace:
            refuse_to_shrink(folder / OUTPUTS[0], figures)
        folder.mkdir(parents=True, exist_ok=True)
        markdown = "\n".join(part.to_markdown() for part in parts)
        texts = figures, markdown, tables.latex_document(parts)
        for name, text in zip(OUTPUTS, texts, strict=True):
            write_atomically(folder / name, text)

    def plot(
        self,
        factor: str,
        ax: "Axes | None" = None,
        *,
        measure: str = "mse",
        relative_to: str | None = None,
        highlight: Names = None,
        math: bool = False,
    ) -> "Axes":
        """A measure against a factor: a line for each estimator, averaged over the other factors.

        With `highlight`, the other estimators are grey.
        """
        from jaxridge.study.presentation.lines import against_factor

        (factor,) = self._factors(factor)
        scores = self.scores(measure, relative_to)
        return against_factor(scores, factor, ax, self._places(highlight), math)

    plot_mse = plot

    def plot_panels(
        self,
        factor: str,
        by: Sequence[str] = "estimator",
        *,
        measure: str = "mse",
        relative_to: str | None = None,
        highlight: Names = None,
        math: bool = False,
    ) -> "Figure":
        """As `plot`, with a panel for each combination of the factors `by`, or each estimator."""
        from jaxridge.study.presentation.lines import panels

        (factor,), by = self._factors(factor), self._factors(by or "estimator", "estimator")
        scores = self.scores(measure, relative_to)
        return panels(scores, factor, by, self._places(highlight), math)

    def plot_nested_loop(
        self,
        ax: "Axes | None" = None,
        *,
        measure: str = "mse",
        relative_to: str | None = None,
        math: bool = False,
    ) -> "Axes":
        """The measure in every cell, side by side, above steps that show each factor's level."""
        from jaxridge.study.presentation.overviews import nested_loop

        return nested_loop(self.scores(measure, relative_to), self.varying, ax, math)

    def plot_winners(
        self,
        rows: Names = None,
        ax: "Axes | None" = None,
        *,
        measure: str = "mse",
        math: bool = False,
    ) -> "Axes":
        """A map of each cell's best estimator. The factors `rows` run down, the others across."""
        from jaxridge.study.presentation.overviews import winners

        varied = self.varying
        down = varied[: len(varied) // 2] if rows is None else self._factors(rows)
        across = [name for name in varied if name not in down]
        return winners(self.scores(measure), down, across, ax, math)

    @functools.cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return columns.of_table(self._summaries)

    @functools.cached_property
    def _originals(self) -> np.ndarray:
        return originals(self.cells, self._summaries)

    def _long(self, arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
        levels = self.levels
        frame = levels.loc[levels.index.repeat(len(self.estimators))].reset_index(drop=True)
        flat = {name: values.ravel() for name, values in arrays.items()}
        return frame.assign(estimator=self.estimators * len(self.cells), **flat)

    def _place(self, name: str) -> int:
        spellings = {known.lower(): known for known in self.estimators}
        spelt = name if name in self.estimators else spellings.get(str(name).lower(), name)
        return self.estimators.index(one_of("estimator", spelt, self.estimators))

    def _places(self, names: Names) -> list[int]:
        return list(
            map(self._place, [names] if isinstance(names, str) else names or self.estimators)
        )

    def _factors(self, names: Sequence[str], *others: str) -> list[str]:
        names = [names] if isinstance(names, str) else names
        return [one_of("factor", name, (*self.design.shown, *others)) for name in names]
