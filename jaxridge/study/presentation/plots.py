"""Plots of a study. Each draws on the given axes, or on a new figure, and returns the axes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxridge.study.measures import geometric_mean
from jaxridge.study.presentation.markup import level_text, symbol
from jaxridge.study.presentation.tables import settings
from jaxridge.study.ranking import Standings

LEGEND_ROWS = 16
MAX_TICKS = 50

_PAIRS: Any = matplotlib.color_sequences["tab20"]
_COLOURS = [*_PAIRS[::2], *_PAIRS[1::2]]  # the strong ones first


def against_factor(mse: pd.DataFrame, factor: str, ax: Axes | None) -> Axes:
    """A line for each estimator through the geometric mean of its MSE at each level."""
    ax = ax or _new_axes(7, 4.2)
    levels = mse.index.get_level_values(factor)
    codes, unique = pd.factorize(levels, sort=levels.dtype.kind in "if", use_na_sentinel=False)
    means = np.array([geometric_mean(mse.values[codes == code]) for code in range(len(unique))])
    lines = [
        ax.plot(means[:, column], marker="osD^v"[column % 5], markersize=4, **_style(column))[0]
        for column in range(mse.shape[1])
    ]
    ax.set_xticks(range(len(unique)), list(map(level_text, unique)), parse_math=False)
    ax.set_xlabel(symbol(factor))
    _log_axis(ax, "MSE" if len(unique) == len(mse) else "MSE, geometric mean")
    _legend(ax, lines, list(mse.columns))
    return ax


def nested_loop(mse: pd.DataFrame, factors: Sequence[str], ax: Axes | None) -> Axes:
    """Rücker and Schwarzer's (2014) plot: every cell in turn, over a staircase for each factor."""
    ax = ax or _new_axes(10, 6)
    edges = np.arange(len(mse) + 1)
    lines = [
        ax.stairs(mse.values[:, column], edges, baseline=None, **_style(column))
        for column in range(mse.shape[1])
    ]
    _log_axis(ax, "MSE")
    band = min(0.08, 0.5 / max(len(factors), 1))  # of the axes' height, for each factor
    low, high = ax.get_ylim()
    taken = band * len(factors)
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    for place, factor in enumerate(reversed(factors)):
        codes, unique = pd.factorize(mse.index.get_level_values(factor), use_na_sentinel=False)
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
    ax.set(xlim=(0, len(mse)), xticks=[], yticks=ticks, xlabel=f"{len(mse)} cells")
    ax.set_ylim(low / (high / low) ** (taken / (1 - taken)), high)
    _legend(ax, lines, list(mse.columns))
    return ax


def winners(
    levels: pd.DataFrame,
    down: Sequence[str],
    across: Sequence[str],
    contest: Standings,
    estimators: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """A tile for each cell in its winner's colour, dotted if that is in doubt."""
    row_labels, rows = _positions(levels, down)
    column_labels, columns = _positions(levels, across)
    size = (
        4 + 0.25 * min(len(column_labels), MAX_TICKS),
        2.5 + 0.25 * min(len(row_labels), MAX_TICKS),
    )
    ax = ax or _new_axes(*size)
    decided = contest.best.any(axis=1)
    shown, shades = np.unique(contest.winner[decided], return_inverse=True)
    # An estimator keeps the colour of its line, unless there are too many for that to be its own.
    styles = map(_style, shown if len(estimators) <= len(_COLOURS) else range(len(shown)))
    colours = [to_rgba(style["color"], 0.7) for style in styles]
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
    _legend(ax, handles, names)
    return ax


def _positions(levels: pd.DataFrame, factors: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """A label for each combination of these factors, and which of them each cell has."""
    combinations = settings(levels, factors).values()
    places = np.empty(len(levels), int)
    for place, cells in enumerate(combinations):
        places[cells] = place
    texts = levels[list(factors)].map(level_text).to_numpy()
    return [", ".join(texts[cells[0]]) for cells in combinations], places


def _new_axes(width: float, height: float) -> Axes:
    from matplotlib import pyplot  # slow to import, and needless for a figure of the caller's

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


_STYLES = list(itertools.product(("-", "--", ":", "-."), _COLOURS))


def _style(column: int) -> dict[str, Any]:
    line, colour = _STYLES[column % len(_STYLES)]
    return {"color": colour, "linestyle": line, "linewidth": 1.2}


def _log_axis(ax: Axes, words: str) -> None:
    ax.set(yscale="log", ylabel=words, axisbelow=True)
    low, high = ax.get_ylim()
    logarithmic = ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5))
    ax.yaxis.set_major_locator(logarithmic if high > 10 * low else ticker.AutoLocator())
    ax.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    ax.minorticks_off()
    ax.grid(axis="y", color="0.9")


def _legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    legend = ax.legend(
        handles,
        names,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=max(1, math.ceil(len(names) / LEGEND_ROWS)),
        fontsize="small",
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
