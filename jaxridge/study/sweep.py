"""Running a design."""

import contextlib
import functools
import hashlib
import os
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jaxridge.engine.tracing import trace_hash
from jaxridge.estimators.paper import PAPER_ESTIMATORS
from jaxridge.estimators.plan import fingerprint
from jaxridge.study import storage
from jaxridge.study.cluster import run_on_cluster
from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.designs.data import forget_draws, generate
from jaxridge.study.designs.design import Design
from jaxridge.study.designs.levels import blaming
from jaxridge.study.launches import Program, finished_cells, run_all
from jaxridge.study.results import Study
from jaxridge.study.sums import Sums
from jaxridge.study.yardsticks import Oracle, entrants, fit_knowing, is_fixed

Shape = tuple[int, int]


def sweep(
    design: Design,
    estimators: Any = PAPER_ESTIMATORS,
    *,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool = False,
) -> Study:
    """Fit every estimator to every replication of every cell, on all cores or devices.

    Args:
        design: The cells.
        estimators: Names or `Estimator`s, and the yardsticks "zero", "oracle" and "oracle-M".
        out: A folder in which each cell is saved as it finishes. The same call then resumes.
        client: A `dask.distributed.Client`, to run the cells on its cluster.
        progress: Whether to draw a progress bar on standard error.
    """
    if not isinstance(design, Design):
        raise TypeError(f"sweep needs a Design first, not {type(design).__name__}")
    estimators = entrants(estimators)
    shapes = list(dict.fromkeys((cell.n, cell.p) for cell in design.cells))
    runner = _run_here if client is None else functools.partial(run_on_cluster, client)
    with jax.enable_x64(True), contextlib.ExitStack() as stack:
        programs = {shape: _program(estimators, *shape) for shape in shapes}
        _check_generators(design.cells)
        folder = None
        if out is not None:
            folder = stack.enter_context(storage.claim(out, _manifest(design, estimators, shapes)))
        done = folder.read(design) if folder else {}
        numbers = {cell: number for number, cell in enumerate(design.cells) if cell not in done}
        bar = stack.enter_context(_progress_bar(progress))
        task = bar.add_task("Cells", total=len(design.cells), completed=len(done))
        results = stack.enter_context(contextlib.closing(runner(list(numbers), programs)))
        for cell, sums, device in results:
            if folder:
                folder.write(numbers[cell], cell, sums, device)
            done[cell] = sums
            bar.advance(task)
    return Study(design, tuple(estimator.name for estimator in estimators), done)


def load_study(path: str | os.PathLike[str]) -> Study:
    """The study that `sweep` saved in a folder. It needs none of the rules, and runs no code."""
    folder = storage.Folder(path)
    done, wanted = folder.read(folder.design), len(folder.design.cells)
    if not done:
        raise ValueError(f"no cell in {path} is finished; run its sweep again")
    if len(done) < wanted:
        warnings.warn(f"only {len(done)} of {wanted} cells in {path} are finished", stacklevel=2)
    return Study(folder.design, folder.estimators, done)


def _run_here(
    cells: Sequence[Cell], programs: Mapping[Shape, Program]
) -> Generator[tuple[Cell, Sums, str], None, None]:
    device = storage.device_name()
    try:
        for cell, sums in finished_cells(run_all(cells, programs)):
            yield cell, sums, device
    finally:
        forget_draws()


def _progress_bar(shown: bool) -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, quiet=not shown)
    return Progress(*columns, console=console, disable=not shown, redirect_stdout=False)


def _program(estimators: tuple[Any, ...], n: int, p: int) -> Program:
    if n <= p:  # Most estimators refuse this shape: hear of it before any cell has run.
        X, y, beta = (jax.ShapeDtypeStruct(shape, float) for shape in ((n, p), (n,), (p,)))
        jax.eval_shape(functools.partial(fit_knowing, estimators=estimators), X, y, beta)
    key = tuple(e.name if is_fixed(e) else _fingerprint(e, n, p) for e in estimators)
    return Program(estimators, key)


def _fingerprint(entrant: Any, n: int, p: int) -> str:
    told = entrant.knowing(jnp.zeros(p)) if isinstance(entrant, Oracle) else entrant
    with blaming(f"the estimator {entrant.name!r}"):
        return fingerprint(told, n, p)


def _manifest(design: Design, estimators: Sequence[Any], shapes: list[Shape]) -> dict[str, Any]:
    rules = [_digest(_fingerprint(e, *shape) for shape in shapes) for e in estimators]
    generated = [cell for cell in design.cells if cell.generator is not None]
    generators = _digest(map(_generator_fingerprint, generated)) if generated else None
    return storage.describe(design, estimators, rules, generators)


def _generator_fingerprint(cell: Cell) -> str:
    return trace_hash(functools.partial(generate, cell), jax.random.key(0))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _check_generators(cells: Sequence[Cell]) -> None:
    """Refuse randomness from outside JAX, which `vmap` would repeat in every replication."""
    for cell in {cell.generator: cell for cell in cells if cell.generator is not None}.values():
        first, again, other = (generate(cell, jax.random.key(seed)) for seed in (0, 0, 1))
        same = functools.partial(np.allclose, rtol=1e-12, atol=0, equal_nan=True)
        if not all(map(same, first, again)) or same(first.y, other.y):
            raise ValueError(
                f"the generator {label(cell.generator)!r} must draw all its random numbers from "
                "its key, with jax.random"
            )
