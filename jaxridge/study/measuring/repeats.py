"""Cells that are one experiment under two labels, because a factor has no effect in them."""

from collections.abc import Sequence

import numpy as np

from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.designs.design import varying
from jaxridge.study.measuring.summaries import Summary

# Equal figures alone prove nothing of the other factors: least squares errs alike for every β.
_SOMETIMES_IDLE = ("outliers", "contamination", "shift", "inflation", "distance", "placement")
_DIGITS = 40  # binary ones that must agree; cells in different launches can differ by rounding


def originals(cells: Sequence[Cell], summaries: Sequence[Summary]) -> np.ndarray:
    """For each cell, the number of the first that differs only in factors that changed nothing."""
    first: dict[object, int] = {}
    marks = zip(map(_effective, cells), map(_outcome, summaries), strict=True)
    return np.array([first.setdefault(mark, number) for number, mark in enumerate(marks)])


def idle_factors(cells: Sequence[Cell], original: np.ndarray) -> list[str]:
    """The factors with several levels that changed nothing in any cell."""
    levels = [{name: label(level) for name, level in cell.levels.items()} for cell in cells]

    def is_idle(factor: str) -> bool:
        outcomes: dict[object, set[int]] = {}
        for own, number in zip(levels, original, strict=True):
            outcomes.setdefault(tuple((own | {factor: None}).values()), set()).add(number)
        return len(outcomes) < len(cells) and all(len(found) == 1 for found in outcomes.values())

    return list(filter(is_idle, varying(cells))) if len(set(original)) < len(cells) else []


def _effective(cell: Cell) -> tuple[object, ...]:
    if cell.generator is not None:
        return (
            label(cell.generator),
            cell.n,
            cell.p,
            cell.scaling,
            cell.intercept is None,
            cell.response,
        )
    idle = {*_SOMETIMES_IDLE, *dict(cell.factors)}
    return tuple(label(level) for name, level in cell.levels.items() if name not in idle)


def _outcome(summary: Summary) -> object:
    figures = [figure.value for figure in summary.figures.values()]
    if not np.isfinite(figures).any():
        return object()
    fraction, exponent = np.frexp(np.concatenate([*figures, summary.totals.signal]))
    return np.rint(np.nan_to_num(fraction) * 2.0**_DIGITS).tobytes(), exponent.tobytes()
