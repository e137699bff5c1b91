"""Laying out tables for LaTeX."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# What fits on the landscape page of `document`.
PAGE_ROWS = 32
PAGE_CHARACTERS = 160
MARKS = r"\textbf{{{}}}", r"\textit{{{}}}", r"\textsuperscript{{{}}}"  # best, tied, unreliable
_PADDING = 2  # characters between columns

_DOCUMENT = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs}
\begin{document}
%s\end{document}
"""


class Frame(NamedTuple):
    """The headings that every panel repeats."""

    rows: int
    columns: int
    alignment: str  # of those columns


def panels(
    grid: list[list[str]],
    frame: Frame,
    widths: Sequence[float],
    page_width: float,
    caption: str,
    label: str | None,
) -> Iterator[str]:
    """A `table` environment for each page that the grid needs. They share one number."""
    head, body = grid[: frame.rows], grid[frame.rows :]
    height = PAGE_ROWS + 1 - frame.rows
    pages = itertools.product(range(0, len(body), height), _runs(widths, frame.columns, page_width))
    for page, (first, columns) in enumerate(pages):
        headings, rows = (
            [" & ".join(row[column] for column in columns) + r" \\" for row in part]
            for part in (head, body[first : first + height])
        )
        opening = rf"\caption{{{caption}}}" + (rf"\label{{{label}}}" if label else "")
        if page:
            opening = r"\addtocounter{table}{-1}\caption[]{Continued.}"
        alignment = (frame.alignment * frame.columns).ljust(len(columns), "r")
        lines = [
            r"\begin{table}[htbp]\centering\small\setlength{\tabcolsep}{4pt}",
            opening + r"\smallskip",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", *headings, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        yield "\n".join(lines) + "\n"


def document(tables: Sequence[str]) -> str:
    """A document for pdfLaTeX with these environments."""
    # LaTeX can hold back only so many floats.
    pages = ["".join(tables[first : first + 2]) for first in range(0, len(tables), 2)]
    return _DOCUMENT % "\\clearpage\n".join(pages)


def _runs(widths: Sequence[float], leading: int, page_width: float) -> Iterator[list[int]]:
    """Runs of columns that fit across a page, each led by the rows' labels."""
    page = list(range(leading))
    for column in range(leading, len(widths)):
        needed = sum(widths[i] + _PADDING for i in (*page, column))
        if len(page) > leading and needed > page_width:
            yield page
            page = page[:leading]
        page.append(column)
    yield page
