"""The columns of a study's data frames."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxridge.study.designs.cell import Cell, SavedFunction, label
from jaxridge.study.designs.design import Design, unused
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.summaries import Figure, Summary

_TITLES = {"bias2": "Squared bias"}


def levels(design: Design, cells: Sequence[Cell]) -> pd.DataFrame:
    """A row for each cell. A column's type depends on the design, not on which cells these are."""
    given, frame = design.levels, {}
    for name in design.shown:
        kinds = {type(label(level)) for level in given[name]}
        labels = [label(getattr(cell, name)) for cell in cells]
        if name in ("n", "p") or (len(kinds) == 1 and name != "rho"):
            frame[name] = pd.Series(labels)
        elif kinds <= {int, float, type(None)}:
            frame[name] = pd.Series(labels, dtype=float)
        else:
            frame[name] = pd.Series(list(map(str, labels)))
    return pd.DataFrame(frame)


def levels_in_play(design: Design, cells: Sequence[Cell]) -> pd.DataFrame:
    """As `levels`, with NaN where a factor means nothing, as σ does for counts.

    A generator may read any factor, but is taken to have no use for those that nobody has set.
    """
    frame, untouched = levels(design, cells), ["sigma"] * (design.sigma == (1,))
    untouched += ["outliers"] * (design.outliers == (0,))
    idle = [untouched if cell.generator else unused(cell.levels) for cell in cells]
    return frame.mask(np.array([frame.columns.isin(names) for names in idle]))


@np.errstate(invalid="ignore", over="ignore")
def of_table(cells: Sequence[Summary]) -> dict[str, np.ndarray]:
    """The figures of `Study.table`, each as a (cells, estimators) array."""

    def stacked(measure: str, part: str) -> np.ndarray:
        return np.array([getattr(cell.figures[measure], part) for cell in cells])

    mse, count = stacked("mse", "value"), stacked("mse", "count")
    bias2 = np.array([np.sum(c.totals.error**2, axis=1) / c.totals.bounded**2.0 for c in cells])
    found = {
        "mse": mse,
        "mcse": stacked("mse", "mcse"),
        "replications": count,
        "failures": np.array([cell.totals.failures for cell in cells], int),
        "bias2": bias2,
        "variance": np.maximum(mse - bias2, 0),
    }
    for name in cells[0].figures:
        if name != "mse":
            found |= {name: stacked(name, "value"), f"{name}_mcse": stacked(name, "mcse")}
    return found | {"reliable": stacked("mse", "reliable")}


def plain(name: str, table: Mapping[str, np.ndarray]) -> tuple[Measure, list[Figure]]:
    """A column that is no measure, as one with no Monte Carlo error and no best."""
    blank = Figure.missing(table[name].shape[1])
    rows = zip(table["replications"], table[name].astype(float), strict=True)
    title = _TITLES.get(name, name.capitalize())
    figures = [blank._replace(count=count, value=value) for count, value in rows]
    return Measure(name, SavedFunction(name), best=None, title=title), figures


def zero_mse(cells: Sequence[Summary]) -> np.ndarray:
    """The MSE of guessing β = 0 in each cell."""
    counts = (max(1, cell.figures["mse"].count.max()) for cell in cells)
    return np.array([cell.totals.signal.max() for cell in cells]) / list(counts)


def records(
    levels: pd.DataFrame,
    estimators: Sequence[str],
    measures: Mapping[str, Measure],
    cells: Sequence[Summary],
) -> pd.DataFrame:
    """The values of each replication that was run. Those behind a median are no medians."""
    frames = []
    for row, cell in enumerate(cells):
        assert cell.values is not None
        ran = np.arange(cell.values["mse"].shape[1])[:, None] < cell.figures["mse"].count
        replication, column = np.nonzero(ran)
        values = {name: cell.values[m.source].T[ran] for name, m in measures.items()}
        values |= {name: np.sqrt(values[name]) for name, m in measures.items() if m.root}
        names = pd.Index(estimators)[column]
        frame = levels.iloc[np.full(len(column), row)].reset_index(drop=True)
        frames.append(frame.assign(replication=replication, estimator=names, **values))
    return pd.concat(frames, ignore_index=True)
