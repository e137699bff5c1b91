"""How far does the paper's conclusion, that MTPM1 and MTPM4 are best, hold?

The paper's 288 cells are run again with a part of the design changed, and with the other readings
of MTPM1 to MTPM6 that its prose allows.

python experiments/sensitivity.py [--replications R]
"""

import argparse
import itertools
import warnings

import jax.numpy as jnp
import pandas as pd

from jaxridge import PAPER_ESTIMATORS, Design, Estimator, sweep
from jaxridge.estimators.means import arithmetic_mean, geometric_mean, harmonic_mean
from jaxridge.estimators.paper import best_fit_q, min_mse_q, modified, trme1_k, trme2_k

CHANGES = {
    "None": {},
    "Another X (seed 1)": {"seed": 1},
    "X redrawn": {"redraw": True},
    "Inflated outliers": {"contamination": "inflated"},
    "β random": {"beta": "random"},
    "β last eigenvector": {"beta": "last"},
    "X redrawn, β random": {"redraw": True, "beta": "random"},
}
RIVALS, MODIFIED = list(PAPER_ESTIMATORS[:7]), list(PAPER_ESTIMATORS[7:])


def own_eigenvalue(c):
    return c.eigenvalues / jnp.abs(c.coef)


def first_eigenvalue(c):
    return c.eigenvalues[0] / jnp.abs(c.coef)


def reading(words, weights, q):
    """MTPM1 to MTPM6 with these weights and this q."""
    parts = itertools.product((trme1_k, trme2_k), (arithmetic_mean, geometric_mean, harmonic_mean))
    return [
        Estimator(f"{name} {words}", k=modified(rule, mean, weights), q=q)
        for name, (rule, mean) in zip(MODIFIED, parts, strict=True)
    ]


READINGS = {
    words: reading(words, weights, q)
    for words, weights, q in [
        ("V_j = λ_1/abs(m_j)", first_eigenvalue, best_fit_q),
        ("q_mse", own_eigenvalue, min_mse_q),
        ("Both", first_eigenvalue, min_mse_q),
    ]
}


def findings(study, six):
    """How the six modified estimators fare against the paper's other seven."""
    study = study.select(RIVALS + six)
    best, ranking = pd.DataFrame(study.standings.best, columns=study.estimators), study.ranking()
    return {
        "MTPM1 or 4 best": (best[six[0]] | best[six[3]]).sum(),
        "Any MTPM best": best[six].any(axis=1).sum(),
        "Zero beats all": study.standings.zero_wins.sum(),
        "MTPM1 over the best": round(ranking.relative_mse[six[0]], 2),
        "In its worst cell": round(ranking.worst_ratio[six[0]], 1),
        "First overall": ranking.index[0].split()[0],
    }


def show(rows, heading):
    print(pd.DataFrame.from_dict(rows, orient="index").rename_axis(heading).to_string(), "\n")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replications", type=int, default=1000)
replications = parser.parse_args().replications

warnings.filterwarnings("ignore", "the mse of .* is unreliable")
designs = {w: Design.paper(replications=replications, **change) for w, change in CHANGES.items()}
show({words: findings(sweep(design), MODIFIED) for words, design in designs.items()}, "Change")

study = sweep(designs["None"], [*RIVALS, *itertools.chain(*READINGS.values())])
show({words: findings(study, [e.name for e in six]) for words, six in READINGS.items()}, "Reading")
