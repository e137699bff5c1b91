"""What fitting costs, beside statsmodels' RLM.

python experiments/benchmarks/fitting.py [--rows N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from timing import first_and_later

from jaxridge import datasets, fit
from jaxridge.files.tables import read_table
from jaxridge.sklearn import RobustRidge

RESAMPLES = 2000
LOOP_SAMPLE = 200


def row(name, task, peer=None):
    first, later = first_and_later(task)
    against = f"{peer / later:8.1f} times RLM's speed" if peer else ""
    print(f"  {name:32}{later * 1e3:11.2f} ms   first call {first:6.2f} s{against}", flush=True)
    return later


def rlm(X, y):
    return sm.RLM(y, sm.add_constant(X)).fit()


def check_agreement(X, y):
    np.testing.assert_allclose(fit(X, y, "M").coef, np.asarray(rlm(X, y).params)[1:], rtol=1e-3)


def one_fit(frame):
    X, y = frame.iloc[:, :-1].to_numpy(), frame.y.to_numpy()
    print("One fit on Tobacco:")
    peer = row("statsmodels RLM", lambda: rlm(X, y))
    row("fit, default", lambda: fit(X, y).coef, peer=peer)
    row("fit, M", lambda: fit(X, y, "M").coef, peer=peer)
    row("fit, default, DataFrame", lambda: fit(frame, "y").coef, peer=peer)
    row("RobustRidge", lambda: RobustRidge().fit(X, y), peer=peer)
    check_agreement(X, y)
    peer = row("statsmodels RLM, formula", lambda: sm.formula.rlm("y ~ x1+x2+x3+x4", frame).fit())
    row("fit, default, formula", lambda: fit("y ~ x1+x2+x3+x4", data=frame).coef, peer=peer)


def resampling(frame):
    X, y = frame.iloc[:, :-1].to_numpy(), frame.y.to_numpy()
    base = rlm(X, y)
    draws = base.fittedvalues + np.random.default_rng(0).choice(base.resid, (LOOP_SAMPLE, len(y)))
    print(f"{RESAMPLES:,} bootstrap resamples of Tobacco:")
    peer = first_and_later(lambda: [rlm(X, draw) for draw in draws])[1] * RESAMPLES / LOOP_SAMPLE
    print(f"  {'a loop over RLM':32}{peer * 1e3:11.2f} ms   (from {LOOP_SAMPLE} fits)")
    for estimator in (None, "RME"):
        model = fit(X, y, estimator)
        row(model.estimator, lambda m=model: m.bootstrap(RESAMPLES).intervals(), peer)


def large(rows, folder):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 20)) + 2 * rng.normal(size=(rows, 1))
    y = X.sum(axis=1) + rng.standard_t(3, rows)
    print(f"One fit at n = {rows:,}, p = 20:")
    peer = row("statsmodels RLM", lambda: rlm(X, y))
    row("fit, M", lambda: fit(X, y, "M"), peer)
    row("fit, default", lambda: fit(X, y), peer)
    row("RobustRidge", lambda: RobustRidge().fit(X, y), peer)
    check_agreement(X, y)
    path, header = folder / "large.csv", ",".join(f"x{j}" for j in range(21))
    np.savetxt(path, np.c_[X, y], "%.6f", ",", header=header, comments="")
    row(f"reading it as CSV ({path.stat().st_size / 1e6:.0f} MB)", lambda: read_table(path))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows, tobacco = parser.parse_args().rows, datasets.tobacco()
    with tempfile.TemporaryDirectory() as folder:
        one_fit(tobacco)
        resampling(tobacco)
        large(rows, Path(folder))
