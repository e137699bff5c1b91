"""Clocks for the benchmarks."""

import os
import resource
import subprocess
import sys
import time

import jax
import numpy as np

from jaxridge.running import programs


def timed(function, *args):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return time.perf_counter() - start, result


def best_time(function, *args, repeats=3):
    return min(timed(function, *args)[0] for _ in range(repeats))


def first_and_later(task, budget=0.5):
    """The seconds of the first call, and the median of those that fit in the budget after it."""
    first, later = timed(task)[0], []
    while sum(later) < budget:
        later.append(timed(task)[0])
    return first, np.median(later)


def forget_programs():
    jax.clear_caches()
    programs._slots.clear()


def peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def run_command(folder, line):
    """Run `jaxridge LINE` in a folder, which also holds the compilation cache."""
    environment = os.environ | {"JAXRIDGE_CACHE": f"{folder}/cache"}
    command = [sys.executable, "-m", "jaxridge", *line.split()]
    subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
