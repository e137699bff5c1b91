"""What a user waits for, as whole processes, each beside its peer: seconds.

python experiments/benchmarks/waiting.py [SECTION ...]

"Cold" has an empty cache. "Warm" is a later process, on sizes that were not seen exactly.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = """
import sys, time
import numpy as np
shift = int(sys.argv[1])
rng = np.random.default_rng(shift)
def data(n, p):
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X, X.sum(1) + rng.normal(size=n) + 20 * (rng.random(n) < 0.1)
"""
OURS = "from jaxridge import fit\n"
RLM = "import statsmodels.api as sm\nfit = lambda X, y: sm.RLM(y, sm.add_constant(X)).fit()\n"
NUMBA = "from baselines.numba_irls import huber_irls\n"


def run(script, cache, shift=0):
    """The seconds that the process took, and what it printed."""
    places = {"JAXRIDGE_CACHE": cache, "NUMBA_CACHE_DIR": cache}
    command = [sys.executable, "-W", "ignore", "-c", DATA + script, str(shift)]
    start = time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | places, cwd=Path(__file__).parent, check=True, capture_output=True
    )
    return round(time.perf_counter() - start, 2), done.stdout.decode().strip()


def cold_and_warm(scripts, repeats=3):
    """The best of a few, with the tools in turn."""
    times = {(name, state): [] for name in scripts for state in ("cold", "warm")}
    for _ in range(repeats):
        for name, script in scripts.items():
            with tempfile.TemporaryDirectory() as cache:
                times[name, "cold"].append(run(script, cache)[0])
                times[name, "warm"].append(run(script, cache, 7)[0])
    return {", ".join(key): min(seconds) for key, seconds in times.items()}


def one_fit():
    """One default fit, n = 300, p = 6."""
    work = "fit(*data(300 + shift, 6))"
    return cold_and_warm({"jaxridge": OURS + work, "RLM": RLM + work})


def groups():
    """200 default fits, n from 20 to 400."""
    work = "for n in rng.integers(20, 401, 200): fit(*data(n, 6))"
    return cold_and_warm({"jaxridge": OURS + work, "RLM": RLM + work}, repeats=2)


def edited_rule():
    """A sweep of 24 cells in six shapes, with the 13 and a rule; then with that rule edited."""
    sweeps = """
import jaxridge as jr
design = jr.Design(n=[20, 50, 100], p=[4, 10], rho=[0.9, 0.99], sigma=[1, 5], outliers=0.1)
for power in (2, 4):
    mine = jr.Estimator("mine", k=lambda c: c.variance / (c.coef**power).max())
    start = time.perf_counter()
    jr.sweep(design, [*jr.PAPER_ESTIMATORS, mine])
    print(round(time.perf_counter() - start, 2), end=" ")
"""
    compiling = "start = time.perf_counter()\nX, y = data(20, 4)\nhuber_irls(X[None], y[None])\n"
    with tempfile.TemporaryDirectory() as cache:
        first, edited = run(sweeps, cache)[1].split()
        numba = run(NUMBA + compiling + "print(round(time.perf_counter() - start, 2))", cache)[1]
    return {"first": first, "edited": edited, "Numba compiling": numba}


def reproduce():
    """`jaxridge reproduce`, beside a script of Numba's M fits alone on data like the paper's."""
    ours = """
import os
from jaxridge.cli import main
sys.argv[1:] = ["reproduce", "--seed", str(shift), "--out", os.environ["JAXRIDGE_CACHE"] + "/out"]
main()
"""
    theirs = """
import itertools
for n, p, rho in itertools.product([20, 50, 100], [4, 10], [0.85, 0.95, 0.99, 0.999]):
    z, errors = rng.normal(size=(n, p + 1)), rng.normal(size=(5000, n))
    X = np.sqrt(1 - rho**2) * z[:, :p] + rho * z[:, p:]
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    for sigma, share in itertools.product([0.1, 1, 2, 5], [0.1, 0.2, 0.3]):
        shifted = 50 * (np.arange(n) >= n - round(share * n))
        huber_irls(X[None], X.sum(1) / p**0.5 + sigma * errors + shifted)
"""
    return cold_and_warm({"jaxridge": ours, "Numba": NUMBA + theirs}, repeats=1)


def endurance():
    """3,000 fits and 300 sweeps of ever different n and p: (memory mappings, MB) along the way."""
    script = """
import jaxridge as jr
for step in range(300):
    for _ in range(10):
        jr.fit(*data(rng.integers(20, 500), rng.integers(2, 15)))
    jr.sweep(jr.Design(n=20 + step, p=rng.integers(2, 15), rho=0.9, replications=20), ["RR"])
    if step % 50 == 49:
        pages = int(open("/proc/self/statm").read().split()[1])
        print((len(open("/proc/self/maps").readlines()), pages // 256), end=" ")
"""
    with tempfile.TemporaryDirectory() as cache:
        return run(script, cache)


if __name__ == "__main__":
    for section in (one_fit, groups, edited_rule, reproduce, endurance):
        if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n{section.__name__}: {section.__doc__}\n{section()}")
