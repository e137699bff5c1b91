"""The shapes that get compiled. Rows and data sets are padded to a few sizes."""

import math

from jaxridge.engine.platform import on_gpu
from jaxridge.running.workers import worker_devices

# The numbers that go in and out in one launch, which bounds the memory in use.
CPU_LAUNCH = 2**19
GPU_LAUNCH = 2**26

# Work is counted in units that take about a nanosecond in an M fit.
SLIGHT_WORK = 2**18  # so little that compiling for speed, or a second thread, would not pay
FEWEST_ROWS, FEWEST_MEMBERS = 128, 16


def work(members: int, n: int, p: int) -> int:
    """That of fitting so many data sets."""
    return members * n * (p * p + 40)


def padded_rows(members: int, n: int, p: int) -> int:
    """The rows to compile for."""
    return _rounded_up(n, FEWEST_ROWS, work(members, 1, p))


def launch_size(count: int, n: int, p: int, numbers: int) -> int:
    """Data sets in a launch, each of which moves so many numbers: an even share, rounded up."""
    largest = max(1, (GPU_LAUNCH if on_gpu() else CPU_LAUNCH) // numbers)
    workers = len(worker_devices()) if work(count, n, p) > 2 * SLIGHT_WORK else 1
    share = math.ceil(max(1, count) / (workers * math.ceil(max(1, count) / (largest * workers))))
    return 1 if share == 1 else _rounded_up(share, FEWEST_MEMBERS, work(1, n, p))


def _rounded_up(size: int, fewest: int, work_of_one: int) -> int:
    """Far up where the padding costs no noticeable time, and otherwise by at most a quarter."""
    power_of_two = 1 << (size - 1).bit_length()
    for candidate in (fewest, 4 * fewest, power_of_two):
        if size <= candidate and candidate * work_of_one <= SLIGHT_WORK:
            return candidate
    grain = max(1, power_of_two // 8)
    return math.ceil(size / grain) * grain
