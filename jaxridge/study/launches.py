"""Cutting cells into launches: each generates, fits and sums its replications on one device."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.engine.linalg import on_gpu
from jaxridge.running.batch import run_in_parallel
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.data import Draws, draw, shared_predictors
from jaxridge.study.sums import Sums, add_blocks, sum_block
from jaxridge.study.yardsticks import fit_knowing


class LaunchSize(NamedTuple):
    """The most that one launch takes on."""

    cells: int  # that share an X
    replications: int  # of each cell
    numbers: int  # in each cell's data, or in its estimates


CPU_LAUNCH = LaunchSize(cells=1, replications=5_000, numbers=2_000_000)
GPU_LAUNCH = LaunchSize(cells=12, replications=5_000, numbers=10_000_000)

# Replications are summed in blocks that depend on the cell alone, whatever the launch size.
BLOCK_REPLICATIONS = 100
BLOCK_NUMBERS = 2_000_000


@dataclasses.dataclass(frozen=True)
class Program:
    """Estimators as a static argument of jit, compared by what they compute and not by identity."""

    estimators: tuple[Any, ...] = dataclasses.field(compare=False)
    key: tuple[str, ...]


class Launch(NamedTuple):
    """Replications `start` to `start + size - 1` of cells that share their X."""

    cells: tuple[Cell, ...]
    program: Program
    start: int
    size: int


def launch_size() -> LaunchSize:
    """The size that suits this machine."""
    return GPU_LAUNCH if on_gpu() else CPU_LAUNCH


def launches(cells: tuple[Cell, ...], program: Program) -> Iterator[Launch]:
    """Launches of equal size that cover a group. The last may run past the replications wanted."""
    cell, size = cells[0], launch_size()
    block = _block(cell)
    numbers = max(_numbers(cell), len(program.estimators) * cell.p)
    most_blocks = max(1, min(size.replications, size.numbers // numbers) // block)
    blocks = math.ceil(cell.replications / block)
    count = block * math.ceil(blocks / math.ceil(blocks / most_blocks))
    for start in range(0, cell.replications, count):
        yield Launch(cells, program, start, count)


def run(launch: Launch) -> list[tuple[Cell, Sums]]:
    """Each cell's sums for every block of the launch. Call it with 64-bit floats enabled."""
    cells, program, start, count = launch
    draws = [draw(cell, start, count) for cell in cells]
    wanted = (start + np.arange(count) < cells[0].replications).reshape(-1, _block(cells[0]))
    sums = jax.device_get(_fit_and_sum(program, draws, wanted))
    return [(cell, Sums(*(part[i] for part in sums))) for i, cell in enumerate(cells)]


def run_all(
    cells: Iterable[Cell], programs: Mapping[tuple[int, int], Program]
) -> Iterator[list[tuple[Cell, Sums]]]:
    """Run the cells on every core or device, with the program for each one's n and p."""

    def queue(shape: tuple[int, int], alike: list[Cell]) -> Iterator[Launch]:
        return (launch for group in _groups(alike) for launch in launches(group, programs[shape]))

    def run_first(queue: Iterator[Launch]) -> list[tuple[Cell, Sums]]:
        with jax.enable_x64(True), jax.default_device(jax.local_devices()[0]):
            return run(next(queue))

    queues = list(itertools.starmap(queue, _split(cells, lambda cell: (cell.n, cell.p)).items()))
    # Each shape's first launch runs ahead, so that no core waits while it compiles. A single
    # thread does them all, because every thread that compiles keeps hundreds of megabytes.
    ahead = ThreadPoolExecutor(1)
    try:
        for first, rest in zip(ahead.map(run_first, queues), queues, strict=True):
            yield first
            yield from run_in_parallel(run, rest)
    finally:
        ahead.shutdown(cancel_futures=True)


def finished_cells(results: Iterable[list[tuple[Cell, Sums]]]) -> Iterator[tuple[Cell, Sums]]:
    """Add up the results of launches, given in order, and yield each cell once it is complete."""
    totals: dict[Cell, Sums] = {}
    for cell, blocks in itertools.chain.from_iterable(results):
        totals[cell] = add_blocks(totals.get(cell), blocks)
        if totals[cell].replications == cell.replications:
            yield cell, totals.pop(cell)


def _groups(cells: Iterable[Cell]) -> Iterator[tuple[Cell, ...]]:
    """The cells, in groups that can go in one launch."""
    size = launch_size().cells
    for alike in _split(cells, shared_predictors).values():
        yield from (tuple(alike[first : first + size]) for first in range(0, len(alike), size))


def _split(cells: Iterable[Cell], key: Callable[[Cell], Any]) -> dict[Any, list[Cell]]:
    parts: dict[Any, list[Cell]] = {}
    for cell in cells:
        parts.setdefault(key(cell), []).append(cell)
    return parts


def _numbers(cell: Cell) -> int:
    own_predictors = cell.redraw or cell.generator is not None
    return max(cell.n, cell.p) * (cell.p + 1 if own_predictors else 1)


def _block(cell: Cell) -> int:
    return max(1, min(BLOCK_REPLICATIONS, cell.replications, BLOCK_NUMBERS // _numbers(cell)))


@functools.partial(jax.jit, static_argnames="program")
def _fit_and_sum(program: Program, draws: list[Draws], wanted: Array) -> Sums:
    X, _, _, gram = draws[0]
    y = jnp.concatenate([part.y for part in draws])
    beta = jnp.concatenate([part.beta for part in draws])
    axis = 0 if X.ndim == 3 else None
    fit = functools.partial(fit_knowing, estimators=program.estimators)
    coef, status = jax.vmap(fit, (axis, 0, 0))(X, y, beta)

    def in_blocks(values: Array) -> Array:
        return values.reshape(-1, wanted.shape[1], *values.shape[1:])

    blocks = [*map(in_blocks, (coef, status, beta)), jnp.tile(wanted, (len(draws), 1))]
    blocks.append(in_blocks(gram) if axis == 0 else jnp.tile(gram, (len(blocks[0]), 1, 1)))
    # A CPU takes the blocks one by one, so that each stays in its cache.
    sums = jax.vmap(sum_block)(*blocks) if on_gpu() else lax.map(lambda b: sum_block(*b), blocks)
    return jax.tree.map(lambda part: part.reshape(len(draws), -1, *part.shape[1:]), sums)
