"""Cutting cells into launches, each of which draws, fits and measures on one device.

The three steps are separate programs. Drawing depends on the shape alone, and measuring on p and
the number of estimators, so editing a rule compiles neither again.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status, is_unbounded
from jaxridge.running import launch as runner
from jaxridge.running.memory import Splitter
from jaxridge.running.sizes import cells_in_launch, replications_in_launch, work
from jaxridge.running.workers import devices, on_least_busy, run_in_parallel, thread_count
from jaxridge.study.designs import data
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.data import Draws, draw
from jaxridge.study.designs.programs import compiled
from jaxridge.study.designs.streams import fixed_settings
from jaxridge.study.entrants import options
from jaxridge.study.measuring.meter import Fits, measure_fits
from jaxridge.study.measuring.replication import OF_TEST, numeric_levels
from jaxridge.study.measuring.summaries import Piece, Totals
from jaxridge.study.task import Task, as_fits, as_seen, fit_on_host, fit_oracles

Item = TypeVar("Item")

MOST_COMPILING = 4  # every thread that compiles keeps hundreds of megabytes


class Need(NamedTuple):
    """A cell's replications from number `start` on, for the task's entrants."""

    cell: Cell
    task: Task
    start: int = 0


class Launch(NamedTuple):
    """`size` replications from `start` on, of cells that share an X. They count up to `stop`."""

    cells: tuple[Cell, ...]
    task: Task
    start: int
    size: int
    stop: int


class Result(NamedTuple):
    """What a launch measured in one cell, and why any entrant failed there."""

    cell: Cell
    piece: Piece
    troubles: dict[str, str]


def launches(needs: Iterable[Need], device: Any) -> Iterator[Launch]:
    """Launches for a device that meet the needs. Those of a cell come in order."""
    for group in _split(needs, lambda n: (n.task, n.start, _columns_seen(n.cell))):
        cell, task, start = group[0]
        own = cell.p + 1 if data.has_own_predictors(cell) else 1
        numbers = max(max(cell.n, cell.p) * own, len(task.names) * cell.p)
        size = replications_in_launch(cell.replications - start, numbers, device)
        whole = Launch(tuple(need.cell for need in group), task, start, size, cell.replications)
        yield from _cut(whole, cells_in_launch(size * numbers, device), size)


def _cut(whole: Launch, together: int, size: int) -> Iterator[Launch]:
    """Launches of so many cells, and so many replications of each."""
    for first in range(0, len(whole.cells), together):
        cells = whole.cells[first : first + together]
        for start in range(whole.start, whole.stop, size):
            yield Launch(cells, whole.task, start, size, min(start + size, whole.stop))


def run_here(needs: Sequence[Need]) -> Iterator[list[Result]]:
    """Run launches on every core or device, and yield their results in order."""
    among = devices(sum(work(c.replications - start, c.n, c.p) for c, _, start in needs))
    shapes = _split(needs, lambda n: (n.cell.n, n.cell.columns))
    queues = [launches(alike, among[0]) for alike in shapes]
    run_one = functools.partial(run, splitter=Splitter())
    # Each shape's first launch runs ahead, so that the shapes compile side by side.
    ahead = ThreadPoolExecutor(min(thread_count(among), MOST_COMPILING))
    try:
        firsts = ahead.map(on_least_busy(run_one, among), map(next, queues))
        for first, rest in zip(firsts, queues, strict=True):
            yield first
            yield from run_in_parallel(run_one, rest, among)
    finally:
        ahead.shutdown(cancel_futures=True)
        data.forget_draws()


def run(launch: Launch, splitter: Splitter) -> list[Result]:
    """The launch's results, in several parts if the device has no room for it whole."""

    def in_parts(most: int) -> list[Result]:
        size = math.ceil(launch.size / math.ceil(launch.size / most))
        return [result for part in _cut(launch, most // size, size) for result in _run(part)]

    return splitter.run(in_parts, len(launch.cells) * launch.size, launch.task)


def _run(launch: Launch) -> list[Result]:
    """Draw, fit and measure."""
    cells, task, start, size, stop = launch
    wanted = stop - start
    with fixed_settings():
        draws = [draw(cell, (start, size)) for cell in cells]
        X, lengths = as_seen(draws[0].X, cells[0])
        fits, troubles = _fit(launch, X, lengths, draws, wanted)
        meters = [(each.function, dict.fromkeys(each.reads)) for each in task.meters.values()]
        measured = [
            _measure(meters, fits, _read(launch, *one), lengths, i * size, wanted)
            for i, one in enumerate(zip(cells, draws, strict=True))
        ]
    results = []
    for cell, (values, totals) in zip(cells, jax.device_get(measured), strict=True):
        named = {name: x[task.order, :wanted] for name, x in zip(task.meters, values, strict=True)}
        piece = Piece(start, task.names, named, Totals(*(part[task.order] for part in totals)))
        results.append(Result(cell, piece, troubles))
    return results


def _fit(
    launch: Launch, X: Any, lengths: Any, draws: list[Draws], wanted: int
) -> tuple[list[Fits], dict[str, str]]:
    (cell, *_), task, _, size, _ = launch
    Y = _joined([part.y for part in draws])
    fits, troubles = [], dict[str, str]()
    if task.plan is not None:
        batch = Rows(np.asarray(X)[None] if X.ndim == 2 else X, Y)
        solution, bases = runner.launch(task.plan, batch, task.details)
        troubles = {} if cell.response.is_linear else _unbounded(launch, solution.status, wanted)
        fits.append(as_fits(solution, [bases[place] for place in task.unshrunk], task.usual))
    if names := tuple(oracle.name for oracle in task.oracles):
        told = _joined([part.beta for part in draws]), 1.0 if lengths is None else lengths
        how = {"names": names, "how": options(cell), "details": task.details}
        solution, bases = _fit_oracles(X, Y, *told, **how)
        fits.append(as_fits(solution, bases, np.full(len(names), -1)))
    if task.on_host:
        rows = np.flatnonzero(np.arange(len(Y)) % size < wanted)
        on_host, more = fit_on_host(task, X, Y, cell, rows)
        fits, troubles = [*fits, on_host], troubles | more
    return fits, troubles


def _unbounded(launch: Launch, statuses: Array, wanted: int) -> dict[str, str]:
    """For each estimator that met data with no finite estimate, the commonest status's message."""
    found = np.asarray(statuses)[np.arange(len(statuses)) % launch.size < wanted]
    names = [launch.task.names[i] for i in np.argsort(launch.task.order)]
    return {
        name: Status(int(np.bincount(own[is_unbounded(own)]).argmax())).message
        for name, own in zip(names, found.T[: len(launch.task.usual)], strict=False)
        if is_unbounded(own).any()
    }


def _read(launch: Launch, cell: Cell, draws: Draws) -> dict[str, Any]:
    """What the measures read of the data. Without X and y, their program serves every n."""
    known = draws._asdict() | {"cell": numeric_levels(cell)}
    known["distribution"] = cell.response.pinned(float)
    if launch.task.reads & OF_TEST:
        span = launch.start, launch.size
        known["X_test"], known["y_test"] = data.draw_test_rows(cell, span, draws.beta)
    return {name: x for name, x in known.items() if name in launch.task.reads}


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else _concatenate(parts)


def _columns_seen(cell: Cell) -> object:
    return data.shared_predictors(cell), cell.scaling


def _split(items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    parts: dict[Any, list[Item]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


_fit_oracles = compiled(fit_oracles)
_concatenate = compiled(jnp.concatenate)
_measure = compiled(measure_fits)
