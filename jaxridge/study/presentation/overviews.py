"""Plots of every cell at once. Each draws on the given axes, or on a new figure."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxridge.study.measuring.scores import Scores
from jaxridge.study.presentation.axes import COLOURS, legend, line_style, new_figure, value_axis
from jaxridge.study.presentation.markup import level_text, symbol
from jaxridge.study.presentation.tables import settings

MAX_TICKS = 50


def nested_loop(scores: Scores, factors: Sequence[str], ax: Axes | None, math_text: bool) -> Axes:
    """Rücker and Schwarzer's (2014) plot: every cell in turn, over a staircase for each factor."""
    ax, cells = ax or new_figure(10, 6).add_subplot(), len(scores.levels)
    edges = np.arange(cells + 1)
    lines = [
        ax.stairs(values, edges, baseline=None, **line_style(column))
        for column, values in enumerate(scores.value.T)
    ]
    value_axis(ax, scores.measure.title or scores.measure.name, scores.is_loss, math_text)
    band = min(0.08, 0.5 / max(len(factors), 1))  # of the axes' height, for each factor
    low, high = ax.get_ylim()
    taken = band * len(factors)
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    for place, factor in enumerate(reversed(factors)):
        codes, unique = pd.factorize(scores.levels[factor], use_na_sentinel=False)
        steps = band * (place + 0.1 + 0.35 * codes / (len(unique) - 1))
        ax.step(
            edges,
            [*steps, steps[-1]],
            where="post",
            color="0.35",
            linewidth=0.8,
            transform=ax.get_xaxis_transform(),
        )
        words = f"{symbol(factor)}: {', '.join(map(level_text, unique))}"
        where = (0.005, band * (place + 0.55))
        ax.text(*where, words, transform=ax.transAxes, fontsize="small", parse_math=False)
    ax.set(xlim=(0, cells), xticks=[], yticks=ticks, xlabel=f"{cells} cells")
    room = taken / (1 - taken)
    ax.set_ylim(low / (high / low) ** room if scores.is_loss else low - (high - low) * room, high)
    legend(ax, lines, scores.estimators, math_text)
    return ax


def winners(
    scores: Scores, down: Sequence[str], across: Sequence[str], ax: Axes | None, math_text: bool
) -> Axes:
    """A tile for each cell in its winner's colour, dotted if that is in doubt."""
    levels, contest, estimators = scores.levels, scores.standings, scores.estimators
    row_labels, rows = _positions(levels, down)
    column_labels, columns = _positions(levels, across)
    size = (
        4 + 0.25 * min(len(column_labels), MAX_TICKS),
        2.5 + 0.25 * min(len(row_labels), MAX_TICKS),
    )
    ax = ax or new_figure(*size).add_subplot()
    decided = contest.best.any(axis=1)
    shown, shades = np.unique(contest.winner[decided], return_inverse=True)
    # An estimator keeps the colour of its line, unless there are too many for that to be its own.
    places = shown if len(estimators) <= 10 else range(len(shown))
    colours = [to_rgba(COLOURS[place % len(COLOURS)], 0.7) for place in places]
    tiles = np.full((len(row_labels), len(column_labels)), np.nan)
    tiles[rows[decided], columns[decided]] = shades
    edges = (np.arange(count + 1) - 0.5 for count in reversed(tiles.shape))
    palette = ListedColormap(colours or ["white"])
    ax.pcolormesh(*edges, tiles, cmap=palette, vmin=-0.5, vmax=palette.N - 0.5, ec="white", lw=0.5)
    handles: list[Artist] = [Patch(facecolor=colour) for colour in colours]
    names = [estimators[column] for column in shown]
    for cells, marker, offset, words in (
        ((contest.best | contest.tied).sum(axis=1) > 1, ".", -0.2, "another is as good"),
        (contest.zero_wins, "x", 0.2, "zero is better"),
    ):
        if cells.any():
            style: Any = {"color": "black", "marker": marker, "linestyle": ""}
            ax.plot(columns[cells] + offset, rows[cells], **style)
            handles.append(Line2D([], [], **style))
            names.append(words)
    for axis, labels, factors in ((ax.xaxis, column_labels, across), (ax.yaxis, row_labels, down)):
        stride = math.ceil(len(labels) / MAX_TICKS)
        axis.set_ticks(
            range(0, len(labels), stride), labels[::stride], fontsize="small", parse_math=False
        )
        axis.set_label_text(", ".join(map(symbol, factors)))
    ax.tick_params(axis="x", labelrotation=90)
    ax.set_ylim(len(row_labels) - 0.5, -0.5)
    legend(ax, handles, names, math_text)
    return ax


def _positions(levels: pd.DataFrame, factors: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """A label for each combination of these factors, and which of them each cell has."""
    combinations = settings(levels, factors).values()
    places = np.empty(len(levels), int)
    for place, cells in enumerate(combinations):
        places[cells] = place
    texts = levels[list(factors)].map(level_text).to_numpy()
    return [", ".join(texts[cells[0]]) for cells in combinations], places
