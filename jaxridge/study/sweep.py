"""Running a design."""

import collections
import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxridge.estimators.paper import PAPER_ESTIMATORS
from jaxridge.extras import require
from jaxridge.running.progress import show_progress
from jaxridge.study.cautions import cautions
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.design import Design
from jaxridge.study.designs.own import check_randomness
from jaxridge.study.designs.streams import fixed_settings
from jaxridge.study.entrants import Entrants, is_yardstick, refusal
from jaxridge.study.growth import Growth
from jaxridge.study.launches import Need, Result, run_here
from jaxridge.study.measuring.measures import Measure, chosen_measures
from jaxridge.study.measuring.replication import kind_of
from jaxridge.study.measuring.summaries import CellAccumulator, Summary
from jaxridge.study.results import Study
from jaxridge.study.storage import files, format1, pieces
from jaxridge.study.storage.folder import Folder, Manifest
from jaxridge.study.task import Task


def sweep(
    design: Design,
    estimators: Any = PAPER_ESTIMATORS,
    *,
    measures: Any = (),
    keep: bool = False,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> Study:
    """Fit every estimator to every replication of every cell, on all cores or devices.

    Args:
        design: The cells.
        estimators: Names, `Estimator`s and `External`s, functions from a cell to one of those, and
            the yardsticks "zero", "oracle" and "oracle-M".
        measures: More to measure than the MSE, its median and the prediction error: built-in
            names, functions of a `Replication`, or `Measure`s.
        keep: Whether to keep each replication's values, for `Study.records`.
        out: A folder that saves the work as it is done. A later sweep does only what it lacks.
        client: A `dask.distributed.Client`, to run on its cluster.
        progress: Whether to draw a bar on standard error. By default one appears after a few
            seconds, in a terminal or a notebook.
    """
    if not isinstance(design, Design):
        raise TypeError(f"sweep needs a Design first, not {type(design).__name__}")
    if not isinstance(keep, bool):
        raise ValueError(f"keep must be true or false, not {keep!r}")
    measures = chosen_measures(measures, design.levels)
    with fixed_settings(), contextlib.ExitStack() as stack:
        entrants = Entrants(estimators, design.cells[0])
        check_randomness(design.cells)
        task_for = _tasks(entrants, measures)
        needs = [Need(cell, task_for(cell, entrants.names)) for cell in design.cells]
        growth = None
        if out is not None:
            if keep:
                require("pyarrow", "files")
            about = {name: e.about for name, e in entrants.in_cell(design.cells[0]).items()}
            Path(out).mkdir(parents=True, exist_ok=True)
            stack.enter_context(files.locked(Path(out)))
            asked = Manifest(design, about, measures, keep, files.versions())
            growth = Growth(Folder(out), asked, entrants)
            needs = [
                Need(cell, task_for(cell, names), start)
                for cell in design.cells
                for start, names in growth.missing(cell)
            ]
        reasons: dict[str, str] = {}
        results = stack.enter_context(contextlib.closing(_results(needs, client, reasons)))
        cells = (
            _saved(results, needs, design, growth) if growth else _summed(results, measures, keep)
        )
        done = dict(_shown(cells, len(design.cells), progress))
        if growth and growth.whole.keep:
            _write_records(growth.folder, growth.whole)
    study = Study(design, entrants.names, measures, done)
    for words in [*(growth.cautions() if growth else ()), *cautions(study, reasons)]:
        warnings.warn(words, stacklevel=2)
    return study


def load_study(path: str | os.PathLike[str]) -> Study:
    """All that sweeps have saved in a folder. It needs none of the rules, and runs no code."""
    folder = Folder(path)
    manifest = folder.manifest()
    design, names = manifest.design, tuple(manifest.estimators)
    if manifest.format == 1:
        done = format1.read(folder.path, design, names)
    else:
        done = dict(_loaded(folder, manifest))
    if not done:
        raise ValueError(f"no cell in {path} is finished; run its sweep again")
    counts = ([figure.count for figure in cell.figures.values()] for cell in done.values())
    finished = sum(min(map(min, each)) == design.replications for each in counts)
    if finished < len(design.cells):
        words = f"only {finished} of {len(design.cells)} cells in {path} are finished"
        warnings.warn(words, stacklevel=2)
    return Study(design, names, manifest.measures, done)


def _tasks(
    entrants: Entrants, measures: Sequence[Measure]
) -> Callable[[Cell, Sequence[str]], Task]:
    """A function from a cell and some entrants to their task, which like cells share."""
    made: dict[Any, Task] = {}

    def task_for(cell: Cell, names: Sequence[str]) -> Task:
        by_name = entrants.in_cell(cell)
        chosen = tuple(by_name[name] for name in names)
        key = kind_of(cell), *map(id, chosen)
        if key not in made:
            everyone = [e for e in by_name.values() if not is_yardstick(e.name)] or by_name.values()
            if all(refusals := [refusal(entrant, cell) for entrant in everyone]):
                raise ValueError(refusals[0])
            made[key] = Task(chosen, measures, cell)
        return made[key]

    return task_for


def _results(needs: Sequence[Need], client: Any, reasons: dict[str, str]) -> Any:
    """Each result in turn. The first reason for each entrant's failures goes into `reasons`."""
    run: Callable[[Sequence[Need]], Any] = run_here
    if client is not None:
        from jaxridge.study.cluster import run_on_cluster

        run = functools.partial(run_on_cluster, client)
    with contextlib.closing(run(needs)) as launched:
        for results in launched:
            for result in results:
                reasons.update(result.troubles | reasons)
                yield result


def _summed(
    results: Iterable[Result], measures: Sequence[Measure], keep: bool
) -> Iterator[tuple[Cell, Summary]]:
    """Each cell once it is complete."""
    unfinished: dict[Cell, CellAccumulator] = {}
    for cell, piece, _ in results:
        unfinished.setdefault(
            cell, CellAccumulator(measures, keep, not cell.response.is_linear)
        ).add(piece)
        if piece.stop == cell.replications:
            yield cell, unfinished.pop(cell).summary()


def _saved(
    results: Iterable[Result], needs: Sequence[Need], design: Design, growth: Growth
) -> Iterator[tuple[Cell, Summary]]:
    """As `_summed`, but by way of the folder, which may have had some of the pieces."""
    waiting = collections.Counter(need.cell for need in needs)
    yield from ((cell, growth.summary(cell)) for cell in design.cells if not waiting[cell])
    for cell, piece, _ in results:
        growth.save(cell, piece)
        waiting[cell] -= piece.stop == cell.replications
        if not waiting[cell]:
            yield cell, growth.summary(cell)


def _shown(cells: Iterable[Any], total: int, shown: bool | None) -> Iterator[Any]:
    with show_progress("Cells", total, shown) as advance:
        for cell in cells:
            yield cell
            advance()


def _loaded(folder: Folder, manifest: Manifest) -> Iterator[tuple[Cell, Summary]]:
    names = tuple(manifest.estimators)
    for cell in manifest.design.cells:
        summary = pieces.summary(folder.pieces(cell), cell, names, manifest.measures, manifest.keep)
        if summary.figures["mse"].count.any():
            yield cell, summary


def _write_records(folder: Folder, manifest: Manifest) -> None:
    """Everything in the folder as one Parquet file, a cell at a time."""
    arrow, parquet = (require(name, "files") for name in ("pyarrow", "pyarrow.parquet"))
    with files.replacing(folder.path / files.RECORDS) as file, contextlib.ExitStack() as stack:
        writer = None
        for cell, summary in _loaded(folder, manifest):
            study = Study(
                manifest.design, tuple(manifest.estimators), manifest.measures, {cell: summary}
            )
            table = arrow.Table.from_pandas(study.records(), preserve_index=False)
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
