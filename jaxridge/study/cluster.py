"""Running launches on a Dask cluster."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import joblib

from jaxridge.study.designs.streams import fixed_settings
from jaxridge.study.launches import Need, Result, launches, run
from jaxridge.study.storage.files import versions

QUEUED = 4  # launches for each of the cluster's threads: results must not pile up in memory


def run_on_cluster(client: Any, needs: Sequence[Need]) -> Iterator[list[Result]]:
    """The results of each launch, in order. Dask reruns those of a worker that is lost."""
    pending: collections.deque[Any] = collections.deque()

    def oldest() -> list[Result]:
        (cell,), future = pending[0]
        results = [Result(cell, *parts) for parts in future.result()]
        pending.popleft()
        return results

    try:
        for launch in launches(needs, together=1):
            sent = client.submit(_run, cloudpickle.dumps(launch), versions(), pure=False)
            pending.append((launch.cells, sent))
            while len(pending) > QUEUED * max(2, sum(client.nthreads().values())):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        if pending:
            client.cancel([future for _, future in pending])


def _run(parcel: bytes, expected: dict[str, str]) -> list[Any]:
    if versions() != expected:
        raise ValueError(
            f"a worker has {versions()} but this process {expected}; their draws could differ, so "
            "install the same versions on both"
        )
    # Unpacked by Dask, the JAX arrays that a rule closes over would become float32.
    with fixed_settings(), joblib.parallel_config("sequential"):
        return [result[1:] for result in run(cloudpickle.loads(parcel))]
