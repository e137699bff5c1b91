"""A pretest-and-Stein paper in one sweep: efficiency against the distance from the restriction.

Of 15 slopes, the last 10 are thought to be zero, and one of those is really `delta`.

python experiments/pretest_and_stein.py [--out DIR]
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from jaxridge import Design, pretest, replay, restricted, stein, sweep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="results/pretest_and_stein")
folder = parser.parse_args().out

N, P, KEPT = 100, 15, 5
R = np.eye(P)[KEPT:]
X = replay(Design(n=N, p=P, rho=0.9).cell(), 0).X


def shifted(key, cell):
    beta = np.r_[np.ones(KEPT), cell.delta, np.zeros(P - KEPT - 1)]
    return X, X @ beta + jax.random.normal(key, (N,)), beta


design = Design(n=N, p=P, generator=shifted, factors={"delta": np.arange(20) / 10})
forms = [form(R, of=rule) for rule in ("OLS", "HKB") for form in (restricted, pretest, stein)]
study = sweep(design, ["OLS", "HKB", *forms])

study.write(folder, replace=True, relative_to="OLS", decimals=2)
study.plot("delta", relative_to="OLS").figure.savefig(folder / "efficiency.png", dpi=150)
print(study.tables(relative_to="OLS", decimals=2)[0])
