"""Tables of one measure, with a row for each cell and a column for each estimator."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxridge.study.presentation.markup import (
    latex_text,
    level_text,
    markdown_text,
    number,
    symbol,
    to_csv,
)

if TYPE_CHECKING:
    from jaxridge.study.results import Study

# What fits on the landscape page of `latex_document`.
PAGE_ROWS = 32
PAGE_CHARACTERS = 160

_TITLES = {"mse": "MSE", "bias2": "Squared bias", "prediction": "Prediction error"}
_LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs}
\begin{document}
%s\end{document}
"""


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """`frame` holds the figures. In a table of MSE, the arrays say which of them to mark."""

    title: str
    frame: pd.DataFrame
    best: np.ndarray
    tied: np.ndarray  # cannot be told from the best
    zero_wins: np.ndarray  # for each row: guessing zero beats every estimator
    mcse: np.ndarray
    failures: np.ndarray

    @property
    def caption(self) -> str:
        """The title, and what the marks mean."""
        notes = [
            (self.best, "Bold: the best."),
            (self.tied, "Italic: not distinguishable from it."),
            (self.zero_wins, "†: guessing zero does better than every estimator."),
            (self.failures, f"Up to {self.failures.max()} fits behind one figure failed."),
        ]
        return " ".join([f"{self.title}.", *(note for marks, note in notes if marks.any())])

    @property
    def row_headings(self) -> list[str]:
        """The factors that make the rows."""
        return [symbol(name) for name in self.frame.index.names]

    @property
    def row_labels(self) -> list[list[str]]:
        """Their levels in each row, with a dagger where guessing zero wins."""
        labels = [list(map(level_text, levels)) for levels in self.frame.index]
        for row in np.flatnonzero(self.zero_wins):
            labels[row][-1] += " †"
        return labels

    def to_csv(self) -> str:
        """The figures in full precision, without marks."""
        return to_csv(self.frame.reset_index(allow_duplicates=True))

    def to_markdown(self) -> str:
        """The caption and a pipe table."""
        heading, *rows = self._text(markdown_text, "**{}**", "*{}*")
        lines = [f"| {' | '.join(row)} |\n" for row in (heading, ["--:"] * len(heading), *rows)]
        return f"{markdown_text(self.caption)}\n\n{''.join(lines)}"

    def to_latex(self) -> str:
        """A `table` environment, or several if one would overflow a page. Needs booktabs."""
        return "".join(self._latex_panels())

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def __repr__(self) -> str:
        return self.to_markdown()

    def _text(self, escape: Callable[[str], str], bold: str, italic: str) -> list[list[str]]:
        """The heading and the rows, as marked-up text."""
        styles = np.select([self.best, self.tied], [bold, italic], "{}")
        lines = [list(map(escape, [*self.row_headings, *self.frame.columns]))]
        for labels, values, row in zip(self.row_labels, self.frame.values, styles, strict=True):
            figures = map(str.format, row, map(number, values))
            lines.append([*map(escape, labels), *figures])
        return lines

    def _latex_panels(self) -> Iterator[str]:
        heading, *rows = self._text(latex_text, r"\textbf{{{}}}", r"\textit{{{}}}")
        caption = latex_text(self.caption)
        for first in range(0, len(rows), PAGE_ROWS):
            for columns in self._columns_by_page():
                head, *body = (
                    " & ".join(row[column] for column in columns) + r" \\"
                    for row in (heading, *rows[first : first + PAGE_ROWS])
                )
                lines = [
                    r"\begin{table}[htbp]\centering\small\setlength{\tabcolsep}{4pt}",
                    rf"\caption{{{caption}}}\smallskip",
                    rf"\begin{{tabular}}{{{'r' * len(columns)}}}",
                    *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
                    r"\end{tabular}",
                    r"\end{table}",
                ]
                yield "\n".join(lines) + "\n"

    def _columns_by_page(self) -> Iterator[list[int]]:
        """Runs of columns that fit across a page, each led by the rows' labels."""
        labels = zip(self.row_headings, *self.row_labels, strict=True)
        widths: list[float] = [max(map(len, texts)) + 2 for texts in labels]
        leading = list(range(len(widths)))
        # A capital is up to twice as wide as a digit.
        widths += [
            max(len(name) + sum(map(str.isupper, name)) * 0.9 + 2, 10)
            for name in self.frame.columns
        ]
        page: list[int] = []
        for column in range(len(leading), len(widths)):
            if page and sum(widths[i] for i in (*leading, *page, column)) > PAGE_CHARACTERS:
                yield leading + page
                page = []
            page.append(column)
        yield leading + page


def split(study: "Study", by: list[str], rows: list[str], measure: str) -> list[Table]:
    """A table for each combination of the factors `by`, in the design's order."""
    levels, contest = study.levels, study.standings
    values = study.wide(measure).set_axis(pd.MultiIndex.from_frame(levels[rows]))
    mcse, failures = study.wide("mcse").to_numpy(), study.wide("failures").to_numpy()
    marked = measure == "mse"
    return [
        Table(
            title=", ".join([_TITLES.get(measure, measure.capitalize()), *setting]),
            frame=values.iloc[cells],
            best=contest.best[cells] & marked,
            tied=contest.tied[cells] & marked,
            zero_wins=contest.zero_wins[cells] & marked,
            mcse=mcse[cells],
            failures=failures[cells],
        )
        for setting, cells in settings(levels, by).items()
    ]


def settings(levels: pd.DataFrame, factors: Sequence[str]) -> dict[tuple[str, ...], list[int]]:
    """The rows that have each combination of these factors, named as in ("n = 20", "p = 4")."""
    columns = [[f"{symbol(name)} = {level_text(v)}" for v in levels[name]] for name in factors]
    found: dict[tuple[str, ...], list[int]] = {}
    for row in range(len(levels)):
        found.setdefault(tuple(column[row] for column in columns), []).append(row)
    return found


def latex_document(tables: Sequence[Table]) -> str:
    """A document for pdfLaTeX with all the tables."""
    panels = [panel for table in tables for panel in table._latex_panels()]
    # LaTeX can hold back only so many floats.
    pages = ["".join(panels[first : first + 2]) for first in range(0, len(panels), 2)]
    return _LATEX_DOCUMENT % "\\clearpage\n".join(pages)
