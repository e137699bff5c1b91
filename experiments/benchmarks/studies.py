"""What studies cost: 50 estimators against 13, every measure, and memory against replications.

python experiments/benchmarks/studies.py [--replications R]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from timing import peak_megabytes, timed

from jaxridge import PAPER_ESTIMATORS, Design, sweep
from jaxridge.estimators.comparators import COMPARATORS
from jaxridge.study.measuring.measures import BUILT_IN

REPEATS = 3


def seconds(design, estimators):
    return timed(sweep, design, estimators)[0]


def many_estimators(replications):
    closed_form = [e for e in COMPARATORS if not e.name.startswith(("GCV", "LOO"))]
    on_huber = [e for e in closed_form if e.name.endswith("-M")]
    added = [*on_huber, *(e for e in closed_form if e not in on_huber)]
    sets = {
        "the paper's 13": PAPER_ESTIMATORS,
        "the 13 and 37 of those": [*PAPER_ESTIMATORS, *added[:37]],
    }
    design = Design.paper(n=[20, 100], rho=0.95, replications=replications)
    first = {name: seconds(design, estimators) for name, estimators in sets.items()}
    runs = [{name: seconds(design, e) for name, e in sets.items()} for _ in range(REPEATS)]
    later = {name: min(run[name] for run in runs) for name in sets}
    print(f"48 of the paper's cells, {replications:,} replications, best of {REPEATS}:")
    for name in sets:
        ratio = later[name] / later["the paper's 13"]
        print(
            f"  {name:24}{later[name]:7.2f} s {ratio:6.2f} times  (first call {first[name]:.1f} s)"
        )


def every_measure(replications):
    design = Design.paper(n=[20, 100], rho=0.95, replications=replications)
    sets = (), list(BUILT_IN)
    runs = [
        [timed(lambda m=m: sweep(design, measures=m))[0] for m in sets] for _ in range(1 + REPEATS)
    ]
    usual, every = map(min, zip(*runs, strict=True))
    print(f"Every built-in measure: {every:.2f} s, {every / usual:.2f} times the default's")


def whole_study(replications):
    elapsed = seconds(Design.paper(replications=replications), PAPER_ESTIMATORS)
    return elapsed, peak_megabytes()


def memory(replications):
    print("The full study in a new process, compilation included:")
    for count in (replications, 10 * replications):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            elapsed, peak = process.submit(whole_study, count).result()
        print(f"  {count:7,} replications {elapsed:8.1f} s, peak memory {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=5000)
    parser.add_argument("--only", choices=["memory", "many_estimators", "every_measure"])
    options = parser.parse_args()
    # In this order, since a child's peak starts from its parent's.
    for part in (memory, many_estimators, every_measure):
        if options.only in (None, part.__name__):
            part(options.replications)
