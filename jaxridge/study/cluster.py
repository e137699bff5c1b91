"""Running launches on a Dask cluster."""

import collections
import functools
import re
import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import joblib

from jaxridge.engine.identity import pickled
from jaxridge.running import memory
from jaxridge.running.workers import devices, on_least_busy
from jaxridge.study.designs.streams import fixed_settings
from jaxridge.study.launches import Launch, Need, Result, launches, run
from jaxridge.study.storage.files import versions

QUEUED = 4  # launches for each of the cluster's threads: results must not pile up in memory
_STAYS_HERE = (
    "work runs in this process, not on the cluster, because your code cannot be sent as it is now: "
    "it or one of its modules holds something such as a lock or an open file, or it imports your "
    "modules as it runs"
)

# For workers that are threads of this process, where unpickling a launch would overwrite the
# methods of the user's classes.
_submitted: dict[str, Launch] = {}


def run_on_cluster(client: Any, needs: Sequence[Need]) -> Iterator[list[Result]]:
    """The results of each launch, in order. Dask reruns those of a worker that is lost."""
    pending: collections.deque[tuple[str, Any]] = collections.deque()

    def oldest() -> list[Result]:
        key, future = pending[0]
        cells = _submitted[key].cells
        results = [Result(cells[place], *parts) for place, *parts in future.result()]
        del _submitted[pending.popleft()[0]]
        return results

    try:
        for launch in launches(needs, devices()[0]):
            if not (payload := pickled(launch)):
                warnings.warn(_STAYS_HERE, stacklevel=1)
                while pending:
                    yield oldest()
                yield _run_here(launch)
                continue
            threads, key = client.nthreads(), f"jaxridge-{uuid.uuid4().hex}"
            hosts = collections.Counter(re.sub(r":\d+$", "", address) for address in threads)
            neighbours = max(hosts.values(), default=1)
            _submitted[key] = launch
            pending.append(
                (key, client.submit(_run, key, payload, versions(), neighbours, pure=False))
            )
            while len(pending) > QUEUED * max(2, sum(threads.values())):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        if pending:
            client.cancel([future for _, future in pending])
        for key, _ in pending:
            del _submitted[key]


def _run(key: str, payload: bytes, expected: dict[str, str], neighbours: int) -> list[Any]:
    if versions() != expected:
        raise ValueError(
            f"a worker has {versions()} but this process {expected}; their draws could differ, so "
            "install the same versions on both"
        )
    memory.neighbours = neighbours
    # Unpickled by Dask, the JAX arrays that a rule closes over would become float32.
    with fixed_settings(), joblib.parallel_config("sequential"):
        launch = _submitted.get(key) or cloudpickle.loads(payload)
        return [(launch.cells.index(cell), *rest) for cell, *rest in _run_here(launch)]


def _run_here(launch: Launch) -> list[Result]:
    return on_least_busy(functools.partial(run, splitter=memory.Splitter()), devices())(launch)
