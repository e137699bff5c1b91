"""Tables of one measure, with a row for each cell and a column for each estimator."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxridge.study.designs.levels import one_of, whole_number
from jaxridge.study.measuring.scores import Scores
from jaxridge.study.presentation import latex, markup
from jaxridge.study.presentation.markup import level_text, number, symbol


@dataclasses.dataclass(frozen=True)
class Style:
    """How a table is written.

    Attributes:
        digits, decimals: Significant digits, or else a fixed number of decimals.
        mcse: Whether each figure has its Monte Carlo error in parentheses.
        transpose: Whether the estimators make the rows.
        caption: Words in place of the measure's name. The settings and the marks' key follow them.
        label: For LaTeX's `\\\\ref`.
        math: Whether names and the caption have mathematics between dollar signs.
        width: How many digits fit across the page; wider LaTeX tables are split.
    """

    digits: int = 4
    decimals: int | None = None
    mcse: bool = False
    transpose: bool = False
    caption: str | None = None
    label: str | None = None
    math: bool = False
    width: int = latex.PAGE_CHARACTERS

    def __post_init__(self) -> None:
        whole_number("digits", self.digits, 1, 17)
        whole_number("decimals", self.decimals or 0, 0, 17)
        whole_number("width", self.width, 1, 10**6)
        if self.label is not None and not re.fullmatch(r"[\w:./-]+", self.label, re.ASCII):
            raise ValueError(f"a label takes letters, digits and : . / _ -, not {self.label!r}")

    def but(self, **changes: Any) -> "Style":
        """The same style with these changes."""
        for name in changes:
            one_of("table option", name, vars(self))
        return dataclasses.replace(self, **changes)

    def escaping(self, escape: Callable[[str], str]) -> Callable[[str], str]:
        """That way to escape text, sparing any mathematics."""
        return functools.partial(markup.with_math, escape) if self.math else escape

    def figure(self, value: float, digits: int | None = None) -> str:
        """A figure as text."""
        if self.decimals is None or not abs(value) < 1e15:
            return number(value, digits or self.digits)
        return f"{value:z.{self.decimals}f}"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """`frame` holds the figures, and the arrays say how to mark them.

    The methods that write it take any option of `Style`.
    """

    name: str  # of the measure
    own_levels: tuple[str, ...]  # that set it apart from its fellows, as in "n = 20"
    constants: str  # the levels that they all share, and the replications
    frame: pd.DataFrame
    best: np.ndarray
    tied: np.ndarray  # cannot be told from the best
    zero_wins: np.ndarray  # for each row: guessing zero beats every estimator
    mcse: np.ndarray
    failures: np.ndarray
    unreliable: np.ndarray
    medians: np.ndarray | None  # of the same values
    style: Style = Style()

    @property
    def title(self) -> str:
        """The measure, and the levels that set this table apart."""
        return ", ".join([(self.style.caption or self.name).rstrip("."), *self.own_levels])

    @property
    def caption(self) -> str:
        """The title, the constant factors, the replications, and what the marks mean."""
        notes = [
            (np.isfinite(self.mcse) & self.style.mcse, "Monte Carlo errors in parentheses."),
            (self.best, "Bold: the best."),
            (self.tied, "Italic: not distinguishable from it."),
            (self.zero_wins, "†: guessing zero does better than every estimator."),
            (self.unreliable, "‡: an unreliable mean, which a few replications decide."),
            (self.failures, f"Up to {self.failures.max()} fits behind one figure failed."),
        ]
        keys = (note for marks, note in notes if marks.any())
        return " ".join([f"{self.title} ({self.constants}).", *keys])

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

    def to_csv(self, **style: Any) -> str:
        """The figures in full precision, without marks."""
        how, frame = self.style.but(**style), self.frame
        if how.mcse:
            errors = pd.DataFrame(self.mcse, frame.index, [f"{name} mcse" for name in frame])
            frame = pd.concat([frame, errors], axis=1)
        if how.transpose:
            names = [markup.settings_text(row) for _, row in _rows(frame.index.to_frame())]
            frame = frame.T.set_axis(names, axis=1).rename_axis("estimator")
        return markup.to_csv(frame.reset_index(allow_duplicates=True))

    def to_markdown(self, **style: Any) -> str:
        """The caption and a pipe table."""
        table = self._restyled(style)
        escape = table.style.escaping(markup.markdown_text)
        grid = table._grid(escape, str, ("**{}**", "*{}*", "{}"))
        if table.style.transpose:  # a pipe table has one row of headings
            depth = len(self.row_headings)
            grid = [[", ".join(words) for words in zip(*grid[:depth], strict=True)], *grid[depth:]]
        rows = [grid[0], ["--:"] * len(grid[0]), *grid[1:]]
        cells = ([re.sub(r"(?<!\\)\|", r"\\vert ", text) for text in row] for row in rows)
        return f"{escape(table.caption)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in cells)

    def to_latex(self, **style: Any) -> str:
        """A `table` environment, or several if one would overflow a page. Needs booktabs."""
        return "".join(self._restyled(style)._latex_panels())

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def __repr__(self) -> str:
        return self.to_markdown()

    def _restyled(self, changes: dict[str, Any]) -> "Table":
        return dataclasses.replace(self, style=self.style.but(**changes))

    def _grid(
        self, escape: Callable[[str], str], numeral: Callable[[str], str], marks: Sequence[str]
    ) -> list[list[str]]:
        """The headings and the figures, as marked-up text."""
        style, values = self.style, self.frame.to_numpy()
        bold, italic, raised = marks
        forms = np.select([self.best, self.tied], [bold, italic], "{}")

        def entry(*at: int) -> str:
            text = forms[at].format(numeral(style.figure(values[at])))
            if self.unreliable[at]:
                text += raised.format(escape("‡"))
            if style.mcse and np.isfinite(self.mcse[at]):
                text += f" ({numeral(style.figure(self.mcse[at], 2))})"
            return text

        grid = [list(map(escape, [*self.row_headings, *self.frame.columns]))]
        for row, labels in enumerate(self.row_labels):
            grid.append([*map(escape, labels), *(entry(row, i) for i in range(values.shape[1]))])
        return list(map(list, zip(*grid, strict=True))) if style.transpose else grid

    def _latex_panels(self) -> Iterator[str]:
        style, escape = self.style, self.style.escaping(markup.latex_text)
        grid = self._grid(escape, markup.latex_number, latex.MARKS)
        plain = self._grid(str, lambda text: text.replace("e", "×1"), ("{} ", "{}", "{}"))
        widths = [
            max(markup.printed_width(text, style.math) for text in column)
            for column in zip(*plain, strict=True)
        ]
        depth = len(self.row_headings)
        frame = latex.Frame(depth, 1, "l") if style.transpose else latex.Frame(1, depth, "r")
        return latex.panels(grid, frame, widths, style.width, escape(self.caption), style.label)


def split(scores: Scores, by: list[str], rows: list[str], style: Style) -> list[Table]:
    """A table for each combination of the factors `by`, in the design's order."""
    levels, contest = scores.levels, scores.standings
    index = pd.MultiIndex.from_frame(levels[rows])
    values = pd.DataFrame(scores.value, index, pd.Index(scores.estimators, name="estimator"))
    mcse, reliable, counts = map(scores.stacked, ("mcse", "reliable", "count"))
    _, constant = next(_rows(levels.drop(columns=list({*by, *rows}))))
    parts = settings(levels, by)
    return [
        Table(
            name=scores.measure.title or scores.measure.name,
            own_levels=setting,
            constants="; ".join(
                filter(None, [markup.settings_text(constant), _count(counts[cells])])
            ),
            frame=values.iloc[cells],
            best=contest.best[cells],
            tied=contest.tied[cells],
            zero_wins=contest.zero_wins[cells],
            mcse=mcse[cells],
            failures=scores.failures[cells],
            unreliable=~reliable[cells],
            medians=scores.medians.value[cells] if scores.medians else None,
            style=style.but(label=f"{style.label}-{i}")
            if style.label and len(parts) > 1
            else style,
        )
        for i, (setting, cells) in enumerate(parts.items(), start=1)
    ]


def settings(levels: pd.DataFrame, factors: Sequence[str]) -> dict[tuple[str, ...], list[int]]:
    """The rows that have each combination of these factors, named as in ("n = 20", "p = 4")."""
    columns = [[f"{symbol(name)} = {level_text(v)}" for v in levels[name]] for name in factors]
    found: dict[tuple[str, ...], list[int]] = {}
    for row in range(len(levels)):
        found.setdefault(tuple(column[row] for column in columns), []).append(row)
    return found


def to_latex(frame: pd.DataFrame, **style: Any) -> str:
    """Any frame, such as that of `compare` or `Fit.tidy`, as a `table` environment for booktabs.

    The options are those of `Study.tables`. Names stay text, and a missing figure is a dash.
    """
    how = Style().but(**style)
    escape = how.escaping(markup.latex_text)

    def entry(value: Any) -> tuple[str, str]:
        """As it reads, and as it is set."""
        if isinstance(value, float) and not np.isnan(value):
            text = how.figure(value) if np.isfinite(value) else str(value)
            return text, markup.latex_number(text)
        return level_text(value), escape(level_text(value))

    labels = frame.index.to_frame().map(level_text)
    head = [*(name or "" for name in frame.index.names), *frame.columns]
    rows = zip(labels.to_numpy(), frame.astype(object).to_numpy(), strict=True)
    grid = np.array([list(map(entry, row)) for row in (head, *([*a, *b] for a, b in rows))])
    depth = frame.index.nlevels
    grid = grid.swapaxes(0, 1) if how.transpose else grid
    widths = [max(markup.printed_width(x, how.math) for x in own) for own in grid[..., 0].T]
    layout = latex.Frame(depth, 1, "l") if how.transpose else latex.Frame(1, depth, "l")
    caption = escape(" ".join(filter(None, [how.caption, frame.attrs.get("note")])))
    return "".join(
        latex.panels(grid[..., 1].tolist(), layout, widths, how.width, caption, how.label)
    )


def latex_document(tables: Sequence[Table]) -> str:
    """A document for pdfLaTeX with all the tables."""
    return latex.document([panel for table in tables for panel in table._latex_panels()])


def _rows(levels: pd.DataFrame) -> Iterator[Any]:
    return iter(levels.astype(object).iterrows())


def _count(replications: np.ndarray) -> str:
    fewest, most = replications.min(), replications.max()
    return f"{fewest:,} to " * int(fewest < most) + f"{most:,} replication" + "s" * int(most != 1)
