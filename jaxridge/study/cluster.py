"""Running launches on a Dask cluster."""

import collections
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import joblib

from jaxridge.running import memory
from jaxridge.running.workers import devices, on_least_busy
from jaxridge.study.designs.streams import fixed_settings
from jaxridge.study.launches import Need, Result, launches, run
from jaxridge.study.storage.files import versions

QUEUED = 4  # launches for each of the cluster's threads: results must not pile up in memory


def run_on_cluster(client: Any, needs: Sequence[Need]) -> Iterator[list[Result]]:
    """The results of each launch, in order. Dask reruns those of a worker that is lost."""
    pending: collections.deque[Any] = collections.deque()

    def oldest() -> list[Result]:
        cells, future = pending[0]
        results = [Result(cells[place], *parts) for place, *parts in future.result()]
        pending.popleft()
        return results

    try:
        for launch in launches(needs, devices()[0]):
            threads = client.nthreads()
            hosts = collections.Counter(re.sub(r":\d+$", "", address) for address in threads)
            parcel, neighbours = cloudpickle.dumps(launch), max(hosts.values(), default=1)
            sent = client.submit(_run, parcel, versions(), neighbours, pure=False)
            pending.append((launch.cells, sent))
            while len(pending) > QUEUED * max(2, sum(threads.values())):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        if pending:
            client.cancel([future for _, future in pending])


def _run(parcel: bytes, expected: dict[str, str], neighbours: int) -> list[Any]:
    if versions() != expected:
        raise ValueError(
            f"a worker has {versions()} but this process {expected}; their draws could differ, so "
            "install the same versions on both"
        )
    memory.neighbours = neighbours
    run_here = on_least_busy(functools.partial(run, splitter=memory.Splitter()), devices())
    # Unpacked by Dask, the JAX arrays that a rule closes over would become float32.
    with fixed_settings(), joblib.parallel_config("sequential"):
        launch = cloudpickle.loads(parcel)
        return [(launch.cells.index(cell), *rest) for cell, *rest in run_here(launch)]
