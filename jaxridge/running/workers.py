"""Where work runs: a thread for each core or device, in float64."""

import collections
import concurrent.futures
import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax

from jaxridge.engine.platform import chosen_device, current_form, using_form
from jaxridge.engine.unstable import float64

Item = TypeVar("Item")
Result = TypeVar("Result")

# Less than this, as `sizes.work` counts, takes one core about 30 ms: too little for a GPU's
# launches, transfers and longer compilation to pay.
GPU_WORK = 2**25

# Left to itself, the first process to use a card takes three quarters of it, and the next fails.
if not {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"} & os.environ.keys():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_started: collections.Counter[Any] = collections.Counter()
_running: collections.Counter[Any] = collections.Counter()
_counting = threading.Lock()


def devices(work: float = math.inf) -> list[Any]:
    """Those that `jax.default_device` names, or else this process's that suit so much work."""
    chosen = chosen_device()
    if chosen is None and work < GPU_WORK:
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
            return jax.local_devices(backend="cpu")
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def thread_count(among: list[Any]) -> int:
    """The workers for these devices. XLA hardly spreads such small kernels over cores by itself."""
    if among[0].platform != "cpu":
        return 2 * len(among)  # one worker's transfers overlap the other's kernels
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, len(among))


@contextlib.contextmanager
def working_on(device: Any) -> Iterator[None]:
    """Compute on this device in float64, in this thread only."""
    with float64(), jax.default_device(device):
        yield


def on_least_busy(task: Callable[[Item], Result], among: list[Any]) -> Callable[[Item], Result]:
    """The task for any thread: it takes one of these devices, and keeps this thread's form."""
    form = current_form()

    def placed(item: Item) -> Result:
        with _counting:
            device = min(among, key=lambda device: (_running[device], _started[device]))
            _running[device] += 1
            _started[device] += 1
        try:
            with working_on(device), using_form(form):
                return task(item)
        finally:
            with _counting:
                _running[device] -= 1

    return placed


def run_in_parallel(
    task: Callable[[Item], Result], items: Iterable[Item], among: list[Any]
) -> Iterator[Result]:
    """Yield `task(item)` in order, computed in float64 on these devices."""
    threads, placed = thread_count(among), on_least_busy(task, among)
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(placed, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
