"""Running cells on a Dask cluster."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import jax

from jaxridge.extras import require
from jaxridge.study.designs.cell import Cell
from jaxridge.study.launches import Program, finished_cells, launches, run
from jaxridge.study.storage import device_name, versions
from jaxridge.study.sums import Sums


def run_on_cluster(
    client: Any, cells: Sequence[Cell], programs: Mapping[tuple[int, int], Program]
) -> Generator[tuple[Cell, Sums, str], None, None]:
    """Each cell with its sums and its device, as they finish. Dask reruns a lost worker's cells."""
    distributed = require("distributed", "dask")
    expected = versions()
    futures = {
        client.submit(_run_cell, cell, programs[cell.n, cell.p], expected, pure=False): cell
        for cell in cells
    }
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            sums, device = future.result()
            yield futures.pop(future), sums, device
    finally:
        if futures:
            client.cancel(list(futures))


def _run_cell(cell: Cell, program: Program, expected: dict[str, str]) -> tuple[Sums, str]:
    if versions() != expected:
        raise ValueError(
            f"a worker has {versions()} but this process {expected}; their draws could differ, so "
            "install the same versions on both"
        )
    with jax.enable_x64(True):
        ((_, sums),) = finished_cells(map(run, launches((cell,), program)))
    return sums, device_name()
