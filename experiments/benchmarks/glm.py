"""Logistic and Poisson fits beside Numba's and R's, in float64, with a shared X.

python experiments/benchmarks/glm.py [--replications R]

Answers are compared before any time is reported. Compilation is left out on both sides.
"""

import argparse

import numpy as np
import pandas as pd
from baselines.numba_glm import glm_newton
from r_peers import HAS_R, fit_in_r
from timing import best_time

import jaxridge as jr

SHAPES = [(50, 4), (100, 4), (100, 10), (200, 6), (500, 8)]  # an intercept is among the columns
SAMPLE = 100  # data sets for R


def data_sets(distribution, n, p, replications):
    """The paper's predictors at ρ = 0.9, with the slopes of length 0.5."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n, p))
    X = np.column_stack([np.ones(n), np.sqrt(1 - 0.9**2) * z[:, 1:] + 0.9 * z[:, :1]])
    mean = np.exp(0.5 + X[:, 1:].sum(axis=1) * 0.5 / np.sqrt(p - 1))
    if distribution == "binomial":
        return X, rng.binomial(1, mean / (1 + mean), (replications, n)).astype(float)
    return X, rng.poisson(mean, (replications, n)).astype(float)


def require_agreement(solution, reference, tolerance):
    fitted = jr.succeeded(solution.status[: len(reference)])
    gaps = np.abs(solution.coef[: len(reference)][fitted] - reference[fitted]).max(axis=1)
    assert np.mean(gaps < tolerance) > 0.95, np.sort(gaps)[-10:]


def race(distribution, n, p, replications):
    X, Y = data_sets(distribution, n, p, replications)

    def ours(estimator):
        return jr.solve_batch(X, Y, estimator, distribution=distribution)

    def numba():
        return glm_newton(X[None], Y, distribution == "binomial")

    require_agreement(ours("ML"), numba(), 1e-6)
    robust = ours("M")
    ml, m = (best_time(ours, estimator, repeats=5) / len(Y) for estimator in ("ML", "M"))
    row = {"distribution": distribution, "n": n, "p": p, "ML µs": ml * 1e6, "M µs": m * 1e6}
    row["times Numba"] = best_time(numba, repeats=5) / len(Y) / ml
    if HAS_R:
        seconds, coef = fit_in_r(f"glmrob_{distribution}", X, Y[:SAMPLE])
        require_agreement(robust, coef, 1e-2)  # glmrob stops at a relative change of 1e-4
        row["times glmrob"] = seconds / len(coef) / m
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=20_000)
    replications = parser.parse_args().replications
    rows = [race(d, *shape, replications) for d in ("binomial", "poisson") for shape in SHAPES]
    print(pd.DataFrame(rows).round(1).to_string(index=False))
