"""Many data sets at once, in float64, on every core or device."""

import collections
import concurrent.futures
import math
import os
import queue
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxridge.engine.linalg import on_gpu
from jaxridge.estimators.catalogue import Estimators, resolve
from jaxridge.estimators.plan import Plan, make_plan
from jaxridge.estimators.shrink import Options, Solution

Item = TypeVar("Item")
Result = TypeVar("Result")

# The numbers that go in and out in one launch, which bounds the memory in use.
CPU_LAUNCH = 2**19
GPU_LAUNCH = 2**26
SMALLEST_LAUNCH = 2**14  # less than this is not worth another thread

# Compiler options for work so small that compiling it takes longer than running it.
QUICK_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    QUICK_COMPILE["xla_cpu_use_fusion_emitters"] = False


def solve_batch(
    X: ArrayLike,
    Y: ArrayLike,
    estimators: Estimators,
    *,
    unpenalized: int = 0,
    standardize: bool = False,
) -> Solution:
    """`solve` for each row of Y (B, n), with a shared X (n, p) or one each (B, n, p).

    The fields are NumPy arrays: `coef` is (B, p) for one estimator and (B, E, p) for a sequence.
    The work is in float64 whatever JAX's global flag says, and in bounded memory.
    """
    designs, responses = _as_batch(X, Y)
    count, (n, p) = len(responses), designs.shape[-2:]
    shared = designs.ndim == 2
    with jax.enable_x64(True):
        plan = make_plan(estimators, (n, p), np.dtype(float), Options(unpenalized, standardize))
    size = _launch_size(count, n * (1 if shared else p) + p * (p + len(resolve(estimators))))

    def launch(first: int) -> list[Any]:
        def part(data: np.ndarray) -> np.ndarray:
            rows = np.asarray(data[first : first + size], float)
            return rows if len(rows) == size else np.resize(rows, (size, *data.shape[1:]))

        own = np.asarray(designs, float) if shared else part(designs)
        return [np.asarray(field) for field in _solve_all(plan, own, part(responses))]

    if count <= size:
        with jax.enable_x64(True):
            return Solution(*(field[:count].copy() for field in launch(0)))
    firsts = range(0, count, size)
    fields: list[Any] = []
    for first, part in zip(firsts, run_in_parallel(launch, firsts), strict=True):
        fields = fields or [np.empty((count, *x.shape[1:]), x.dtype) for x in part]
        for whole, values in zip(fields, part, strict=True):
            whole[first : first + size] = values[: count - first]
    return Solution(*fields)


def run_in_parallel(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `task(item)` in order, computed in float64 by one thread for each core or device."""
    slots = _worker_devices()
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in slots:
        idle.put(device)

    def work(item: Item) -> Result:
        device = idle.get()
        try:
            with jax.enable_x64(True), jax.default_device(device):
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


def _worker_devices() -> list[Any]:
    """A device for each worker. XLA hardly spreads such small kernels over cores by itself."""
    devices = jax.local_devices()
    if on_gpu():
        return devices * 2  # one worker's transfers overlap the other's kernels
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(max(cores or 1, len(devices)))]


def _launch_size(count: int, numbers: int) -> int:
    """Data sets in a launch: an even share, rounded up so that few sizes are ever compiled."""
    largest = max(1, (GPU_LAUNCH if on_gpu() else CPU_LAUNCH) // numbers)
    workers = len(_worker_devices())
    rounds = math.ceil(count / (largest * workers))
    smallest = min(count, SMALLEST_LAUNCH // numbers)
    share = max(1, smallest, math.ceil(count / max(1, rounds * workers)))
    grain = 2 ** max(0, share.bit_length() - 3)
    return math.ceil(share / grain) * grain


def _as_batch(X: ArrayLike, Y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    designs, responses = np.asarray(X), np.asarray(Y)
    fits = responses.ndim == 2 and designs.shape[:-1] in (responses.shape, responses.shape[1:])
    if not fits or 0 in designs.shape[-2:]:
        raise ValueError(
            "Y must have shape (B, n) and X shape (n, p) or (B, n, p), "
            f"not {responses.shape} and {designs.shape}"
        )
    if np.iscomplexobj(designs) or np.iscomplexobj(responses):
        raise ValueError("X and Y must be real, not complex")
    return designs, responses


_solve_all = jax.jit(Plan.each)
