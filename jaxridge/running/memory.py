"""Keeping launches within a device's memory: they wait for room, and are split if too large."""

import collections
import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

# Shares of a device's memory. The rest is for inputs and results that wait their turn.
ONE_LAUNCH, ALL_LAUNCHES = 1 / 4, 1 / 2
NEGLIGIBLE = 1 / 256  # of what one launch may hold. For less, waiting is not worth its cost
ASSUMED_MEMORY = 8 * 2**30  # where the system does not say

neighbours = 1  # the processes that share this machine's devices, this one included
_held: collections.Counter[Any] = collections.Counter()
_freed = threading.Condition()


class TooLarge(MemoryError):
    """A program holds `factor` times what one launch may."""

    def __init__(self, factor: float) -> None:
        self.factor = factor


def room(device: Any) -> float:
    """The bytes that one launch may hold. The number of cores has no say, so none in results."""
    return ONE_LAUNCH * capacity(device) / neighbours


@functools.cache
def capacity(device: Any) -> int:
    """The bytes that JAX may use on a device."""
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return limit or min(_host_limits(), default=ASSUMED_MEMORY)


def bytes_held(program: Any) -> int:
    """What a compiled program needs while it runs."""
    sizes = program.memory_analysis()
    parts = "argument", "output", "temp"
    return sum(getattr(sizes, f"{part}_size_in_bytes", 0) for part in parts)


def run_in_room(run: Callable[[], Result], size: int, device: Any) -> Result:
    """Run a program of this size once others leave it room, or raise `TooLarge`."""
    if size > room(device):
        raise TooLarge(size / room(device))
    if size < NEGLIGIBLE * room(device):
        return run()
    with _freed:
        _freed.wait_for(lambda: _held[device] + size <= room(device) * ALL_LAUNCHES / ONE_LAUNCH)
        _held[device] += size
    try:
        return jax.block_until_ready(run())
    finally:
        with _freed:
            _held[device] -= size
            _freed.notify_all()


class Splitter:
    """Tries a launch in ever smaller parts, and starts later ones at the size that went through."""

    def __init__(self) -> None:
        self._sizes: dict[Hashable, int] = {}

    def run(self, attempt: Callable[[int], Result], members: int, kind: Hashable = None) -> Result:
        """`attempt(size)` does all the members, at most `size` at a time."""
        size = self._sizes.get((members, kind), members)
        while True:
            try:
                return attempt(size)
            except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:
                if size == 1 or not _is_out_of_memory(error):
                    raise
                # Some memory does not shrink with the members, and each try costs a compilation.
                parts = math.ceil(1.2 * error.factor) if isinstance(error, TooLarge) else 2
            size = self._sizes[members, kind] = math.ceil(size / parts)


def _is_out_of_memory(error: Exception) -> bool:
    words = "RESOURCE_EXHAUSTED", "Out of memory", "out of memory"
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def _host_limits() -> list[int]:
    """The machine's memory, and the limits of any container or batch job around this process."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2])
            for place in (group, *group.parents):
                for file in (f"{place}/memory.max", f"/memory{place}/memory.limit_in_bytes"):
                    with contextlib.suppress(ValueError, OSError):  # absent, or "max"
                        limits.append(int(Path(f"/sys/fs/cgroup{file}").read_text()))
    return limits
