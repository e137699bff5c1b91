"""The shapes that get compiled. Rows, columns and data sets are padded to a few sizes."""

import math
from typing import Any

from jaxridge.engine.platform import form_for
from jaxridge.running.memory import room
from jaxridge.running.workers import thread_count

# The most numbers that go in and out in one launch. More would not be faster.
CPU_LAUNCH = 2**20
GPU_LAUNCH = 2**26
# A first guess at what a program holds for each of them. It is split if it proves to hold more.
BYTES_PER_NUMBER = 200

# The most that a launch takes on of one cell of a study: numbers, and replications.
CPU_CELL, GPU_CELL, MOST_REPLICATIONS = 2_000_000, 10_000_000, 5_000
MOST_CELLS = 12

# Work is counted in units that take about a nanosecond in an M fit.
SLIGHT_WORK = 2**18  # so little that compiling for speed, or a second thread, would not pay
HEAVY_WORK = 2**23
FEWEST_ROWS, FEWEST_MEMBERS = 128, 16


def work(members: int, n: int, p: int) -> int:
    """That of fitting so many data sets."""
    return members * n * (p * p + 40)


def is_slight(members: int, n: int, p: int) -> bool:
    """Whether to compile for a short wait. Those who bring a batch come for the speed."""
    return work(members, n, p) * (1 if members <= FEWEST_MEMBERS else 4) <= SLIGHT_WORK


def padded_rows(members: int, n: int, p: int) -> int:
    """The rows to compile for. Padding costs as much as real rows do."""
    return _rounded_up(n, FEWEST_ROWS, work(members, 1, p), sizes_to_an_octave=(4, 8))


def padded_columns(n: int, p: int) -> int:
    """The columns to compile one fit for, if zeros change nothing: an intercept and then fours."""
    padded = 1 + 4 * math.ceil((p - 1) / 4)
    return padded if is_slight(1, n, padded) else p


def launch_size(count: int, n: int, p: int, numbers: int, among: list[Any]) -> tuple[int, int]:
    """The data sets in a launch, each of which moves so many numbers; and those to compile for."""
    count, largest = max(1, count), max(1, _most_numbers(among[0]) // numbers)
    workers = thread_count(among) if work(count, n, p) > 4 * SLIGHT_WORK else 1
    rounds = math.ceil(count / (largest * workers))
    share = math.ceil(count / (workers * rounds))
    if share == 1:
        return 1, 1
    if rounds > 2:  # only the last launch is padded, and every larger batch has the same program
        return (1 << largest.bit_length() - 1,) * 2
    return share, _rounded_up(share, FEWEST_MEMBERS, work(1, n, p), sizes_to_an_octave=(1, 4))


def replications_in_launch(count: int, numbers: int, device: Any) -> int:
    """`launch_size` for a study, on whose sums the number of cores must have no effect.

    It is in hundreds where it can be, so that nearby counts share their programs.
    """
    most = min(MOST_REPLICATIONS, (GPU_CELL if _is_gpu(device) else CPU_CELL) // numbers)
    grain = 100 if min(count, most) >= 100 else 1
    grains = math.ceil(count / grain)
    return grain * math.ceil(grains / math.ceil(grains / max(1, most // grain)))


def cells_in_launch(numbers: int, device: Any) -> int:
    """How many of a study's cells that share an X are fitted together, if each moves so many."""
    return min(MOST_CELLS, max(1, _most_numbers(device) // numbers)) if _is_gpu(device) else 1


def _most_numbers(device: Any) -> int:
    return min(GPU_LAUNCH if _is_gpu(device) else CPU_LAUNCH, int(room(device) / BYTES_PER_NUMBER))


def _is_gpu(device: Any) -> bool:
    return form_for(device) == "gpu"


def _rounded_up(
    size: int, fewest: int, work_of_one: int, sizes_to_an_octave: tuple[int, int]
) -> int:
    """Far up where the padding costs no noticeable time, and otherwise less far, the more work."""
    power_of_two = 1 << (size - 1).bit_length()
    for candidate in (fewest, 4 * fewest, power_of_two):
        if size <= candidate and candidate * work_of_one <= SLIGHT_WORK:
            return candidate
    sizes = sizes_to_an_octave[power_of_two * work_of_one > HEAVY_WORK]
    grain = max(1, power_of_two // (2 * sizes))
    return math.ceil(size / grain) * grain
