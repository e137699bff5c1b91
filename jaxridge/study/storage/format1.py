"""Reading the folders of format 1, which held each cell's sums in a JSON file."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.designs.design import Design
from jaxridge.study.measuring.measures import ALWAYS
from jaxridge.study.measuring.summaries import Figure, Summary, Totals, figure_of_means
from jaxridge.study.storage.files import reading

MEASURES = ALWAYS[:2]


def read(folder: Path, design: Design, estimators: tuple[str, ...]) -> dict[Cell, Summary]:
    """The finished cells."""
    finished = {}
    for number, cell in enumerate(design.cells):
        if (file := folder / "cells" / f"{number:06}.json").exists():
            with reading(file):
                record = json.loads(file.read_bytes())
                levels = {name: label(getattr(cell, name)) for name in record["cell"]}
                if not levels or (record["cell"], *record["estimators"]) != (levels, *estimators):
                    raise ValueError("it belongs to another cell or study")
                finished[cell] = _summary(record["sums"], cell, len(estimators))
    return finished


def _summary(saved: dict[str, Any], cell: Cell, size: int) -> Summary:
    shapes = dict.fromkeys(("failures", "loss", "prediction", "prediction_squares"), (size,))
    others = {
        "replications": (),
        "signal": (),
        "error": (size, cell.p),
        "loss_products": (size,) * 2,
    }
    sums = {name: np.array(saved[name], float) for name in (*shapes, *others)}  # null becomes NaN
    if wrong := [name for name, shape in {**shapes, **others}.items() if sums[name].shape != shape]:
        raise ValueError(f"its {wrong[0]} has the wrong shape")
    count = cell.replications
    if sums["replications"] != count:
        raise ValueError(f"it has {saved['replications']} replications, not {count}")
    loss, squares = sums["loss"], np.diagonal(sums["loss_products"])
    # The sums of any losses obey these bounds.
    bounds = [(loss**2, count * squares), (squares, loss**2), (0, loss), (sums["failures"], count)]
    bounds.append((np.sum(sums["error"] ** 2, axis=1), count * loss))
    if any(np.any(low > high * (1 + 1e-9)) for low, high in bounds):
        raise ValueError("its sums contradict each other")
    apart = np.where(np.eye(size), sums["prediction_squares"], np.nan)
    figures = {
        "mse": _figure(count, loss, sums["loss_products"]),
        "prediction": _figure(count, sums["prediction"], apart),
    }
    signal, bounded = np.full(size, sums["signal"]), np.full(size, count)
    return Summary(figures, Totals(sums["failures"], sums["error"], signal, bounded))


def _figure(count: int, total: np.ndarray, products: np.ndarray) -> Figure:
    mean = total / count
    return figure_of_means(count, mean, products - np.outer(mean, total), mean)
