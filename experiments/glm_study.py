"""The paper's question for Poisson and logistic regression: do MTPM1 to MTPM6 still win?

python experiments/glm_study.py [--replications R]

The design is the paper's without σ, with an intercept and clean cells too. Outliers are flipped
labels, or counts with 50 added. Each cell is run with β along the first eigenvector, as in the
paper, and with β in a random direction.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxridge as jr

MTPM = [name for name in jr.PAPER_ESTIMATORS if name.startswith("MTPM")]
CELL = ["n", "p", "rho", "outliers"]
RIVALS = ["OLS", "M", "RME", "MTPM1", "MTPM3", "adaptive"]


def verdict(table):
    """The paper's 13 contest each cell. The default and the guess β = 0 stand beside them."""
    mse, median = (
        table.pivot(index=CELL, columns="estimator", values=x) for x in ("mse", "median_se")
    )
    contest = mse[list(jr.PAPER_ESTIMATORS)]
    winner, best = contest.idxmin(axis=1), contest.min(axis=1)
    lost = table.groupby("estimator").failures.sum() / table.groupby("estimator").replications.sum()
    return {
        "cells": len(mse),
        "won by an MTPM": winner.isin(MTPM).sum(),
        "by MTPM1 or MTPM4": winner.isin(["MTPM1", "MTPM4"]).sum(),
        "by an MTPM, on medians": median[contest.columns].idxmin(axis=1).isin(MTPM).sum(),
        "zero beats all 13": (mse.zero < best).sum(),
        "adaptive beats all 13": (mse.adaptive < best).sum(),
        **{f"median SE of {name}": np.exp(np.log(median[name]).mean()) for name in RIVALS},
        **{f"% failed, {name}": 100 * lost[name] for name in ("OLS", "M", "adaptive")},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=500)
    design = jr.Design.paper(
        distribution=["poisson", "binomial"],
        beta=["first", "random"],
        n=[50, 200],
        outliers=[0, 0.1, 0.2],
        intercept=0.0,
        replications=parser.parse_args().replications,
    )
    warnings.simplefilter("ignore")  # of separation and heavy tails, which the table shows
    table = jr.sweep(design, [*jr.PAPER_ESTIMATORS, "adaptive", "zero"]).table
    parts = table.groupby(["distribution", "beta"], sort=False)
    print(pd.DataFrame({key: verdict(part) for key, part in parts}).round(3).to_string())
