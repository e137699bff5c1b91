"""Where work runs: a thread for each core or device, in float64."""

import collections
import concurrent.futures
import contextlib
import os
import queue
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax

from jaxridge.engine.platform import chosen_device
from jaxridge.engine.unstable import float64

Item = TypeVar("Item")
Result = TypeVar("Result")


def devices() -> list[Any]:
    """All of this process's, or the one that `jax.default_device` names."""
    chosen = chosen_device()
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def worker_devices() -> list[Any]:
    """A device for each worker. XLA hardly spreads such small kernels over cores by itself."""
    found = devices()
    if found[0].platform != "cpu":
        return found * 2  # one worker's transfers overlap the other's kernels
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [found[i % len(found)] for i in range(max(cores or 1, len(found)))]


@contextlib.contextmanager
def working_on(device: Any) -> Iterator[None]:
    """Compute on this device in float64, in this thread only."""
    with float64(), jax.default_device(device):
        yield


def run_in_parallel(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `task(item)` in order, computed in float64 by one thread for each core or device."""
    slots = worker_devices()
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in slots:
        idle.put(device)

    def work(item: Item) -> Result:
        device = idle.get()
        try:
            with working_on(device):
                return task(item)
        finally:
            idle.put(device)

    pool = concurrent.futures.ThreadPoolExecutor(len(slots))
    pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * len(slots):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
