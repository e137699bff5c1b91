"""What the plots share: each estimator's look, the measure's axis and the legend."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

LEGEND_ROWS = 16

_PAIRS: Any = matplotlib.color_sequences["tab20"]
COLOURS = [*_PAIRS[::2], *_PAIRS[1::2]]  # the strong ones first
_DASHES = ("-", "--", ":", "-.")


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot knows of, and so shows."""
    from matplotlib import pyplot  # slow to import, and needless for a figure of the caller's

    return pyplot.figure(figsize=(width, height), layout="constrained")


def line_style(column: int) -> dict[str, Any]:
    """Ten strong colours, and another dash for each further ten."""
    dash = _DASHES[column // 10 % len(_DASHES)]
    return {"color": COLOURS[column % 10], "linestyle": dash, "linewidth": 1.2}


def value_axis(ax: Axes, words: str, logarithmic: bool, math_text: bool) -> None:
    """Label and rule the vertical axis, once all is drawn."""
    ax.set_ylabel(words, parse_math=math_text)
    ax.set_axisbelow(True)
    ax.grid(axis="y", color="0.9")
    if not logarithmic:
        return
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    decades = ticker.LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5))
    ax.yaxis.set_major_locator(decades if high > 10 * low else ticker.AutoLocator())
    ax.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    ax.minorticks_off()


def legend(
    owner: Axes | Figure, handles: Sequence[Artist], names: Sequence[str], math_text: bool
) -> None:
    """A legend to the right of the axes or the figure."""
    beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    made = owner.legend(
        handles,
        names,
        **(beside if isinstance(owner, Axes) else {"loc": "outside right upper"}),
        ncols=max(1, math.ceil(len(names) / LEGEND_ROWS)),
        fontsize="small",
        frameon=False,
        handlelength=2.6,
    )
    for text in made.get_texts():
        text.set_parse_math(math_text)
