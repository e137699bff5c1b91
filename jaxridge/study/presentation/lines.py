"""A measure against a factor, with a line for each estimator: on one axes, or in panels."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxridge.study.measuring.scores import CRITICAL_VALUE, Scores, geometric_mean
from jaxridge.study.presentation.axes import legend, line_style, new_figure, value_axis
from jaxridge.study.presentation.markup import level_text, symbol
from jaxridge.study.presentation.tables import settings

MAX_PANELS = 100
MAX_TICKS = 12
_MARKERS = "osD^vPX"  # seven, so that no two of 70 lines share both colour and marker
_MUTED: Any = {"color": "0.8", "linewidth": 0.8, "zorder": 1.5}


def against_factor(
    scores: Scores, factor: str, ax: Axes | None, shown: Collection[int], math_text: bool
) -> Axes:
    """One axes, in which the estimators that are not `shown` are grey."""
    ax = ax or new_figure(7, 4.2).add_subplot()
    lines, averaged = _draw(ax, scores, factor, list(range(len(scores.levels))), shown)
    ax.set_xlabel(symbol(factor))
    value_axis(ax, _heading(scores, averaged), scores.is_loss, math_text)
    legend(ax, *_key(scores, lines, shown), math_text)
    return ax


def panels(
    scores: Scores, factor: str, by: Sequence[str], shown: Collection[int], math_text: bool
) -> Figure:
    """A panel for each combination of `by`, on common axes. "estimator" greys all but one."""
    factors = [name for name in by if name != "estimator"]
    codes = [pd.factorize(scores.levels[name], use_na_sentinel=False)[0] for name in factors]
    found = settings(scores.levels, factors).items()
    parts = dict(sorted(found, key=lambda part: [own[part[1][0]] for own in codes]))
    apart = "estimator" in by
    contents = [
        (", ".join([scores.estimators[column]] * apart + list(setting)), cells, column)
        for column in (shown if apart else [0])
        for setting, cells in parts.items()
    ]
    if len(contents) > MAX_PANELS:
        raise ValueError(f"that makes {len(contents):,} panels, and the limit is {MAX_PANELS}")
    across = len(parts) if apart else scores.levels[by[-1]].nunique(dropna=False)
    if not 1 < across <= 5:
        across = min(5, math.ceil(len(contents) ** 0.5))
    down = math.ceil(len(contents) / across)
    width, height = (2.1, 1.7) if apart else (3.0, 2.8)
    figure = new_figure(width * across + (0.6 if apart else 2.6), height * down + 0.8)
    grid = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for ax, (title, cells, column) in zip(grid, contents, strict=False):
        lines, averaged = _draw(ax, scores, factor, cells, [column] if apart else shown)
        ax.set_title(title, fontsize="medium", parse_math=math_text)
    for ax in grid:
        value_axis(ax, "", scores.is_loss, math_text)
    for ax in grid[len(contents) :]:
        ax.remove()
    figure.supxlabel(symbol(factor), fontsize="medium")
    figure.supylabel(_heading(scores, averaged), fontsize="medium", parse_math=math_text)
    if not apart:
        legend(figure, *_key(scores, lines, shown), math_text)
    return figure


def _draw(
    ax: Axes, scores: Scores, factor: str, cells: list[int], shown: Collection[int]
) -> tuple[list[Line2D], bool]:
    """The lines, and whether a point averages cells. If none does, few lines get error bars."""
    levels = scores.levels[factor].iloc[cells]
    codes, unique = pd.factorize(levels, sort=levels.dtype.kind in "if", use_na_sentinel=False)
    points = [np.unique(scores.originals[cells][codes == code]) for code in range(len(unique))]
    average = geometric_mean if scores.is_loss else lambda values: values.mean(axis=0)
    means = np.array([average(scores.value[point]) for point in points])
    averaged = any(len(point) > 1 for point in points)
    margin = CRITICAL_VALUE * scores.stacked("mcse")[[point[0] for point in points]]
    lines = []
    for column, values in enumerate(means.T):
        look = {"marker": _MARKERS[column % len(_MARKERS)], "markersize": 4, **line_style(column)}
        lines += ax.plot(values, **(look if column in shown else _MUTED))
        if column in shown and not averaged and len(shown) <= 10:
            low, high = values - margin[:, column], values + margin[:, column]
            low = np.maximum(low, values / 10) if scores.is_loss else low
            ax.vlines(range(len(values)), low, high, color=look["color"], linewidth=0.8)
    if isinstance(scores.measure.best, int | float):
        ax.axhline(scores.measure.best, color="black", linewidth=0.6)
    ticks = range(0, len(unique), math.ceil(len(unique) / MAX_TICKS))
    ax.set_xticks(ticks, [level_text(unique[tick]) for tick in ticks], parse_math=False)
    return lines, averaged


def _heading(scores: Scores, averaged: bool) -> str:
    how = ", geometric mean" if scores.is_loss else ", mean"
    return (scores.measure.title or scores.measure.name) + how * averaged


def _key(
    scores: Scores, lines: list[Line2D], shown: Collection[int]
) -> tuple[list[Line2D], list[str]]:
    others = [line for column, line in enumerate(lines) if column not in shown][:1]
    names = [scores.estimators[column] for column in shown] + ["the others"] * len(others)
    return [lines[column] for column in shown] + others, names
