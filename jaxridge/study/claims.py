"""The paper's claims, each with a verdict computed from a run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.study.example import Example
from jaxridge.study.results import Study

HOLDS, PARTLY, FAILS, UNTESTED = "holds", "holds in part", "does not hold", "cannot be checked"
ON_TOBACCO, THEOREM = "on Tobacco", "a theorem"
NEARLY_ALL, MOST = 0.9, 0.5  # the shares of cases that earn the first two verdicts
NEW_ESTIMATORS = tuple(f"MTPM{number}" for number in range(1, 7))
GOOD_RANK = 3
OUTLIER_CUTOFF = 2.5  # scales of the residuals, the usual one


class Claim(NamedTuple):
    """What the paper says, whether the run bears it out, and the figures that decide."""

    statement: str
    verdict: str
    evidence: str


def judge(study: Study, tobacco: Example) -> list[Claim]:
    """All ten claims, from a study of the 13 estimators and from the Tobacco example."""
    mse = study.wide()
    best = pd.DataFrame(study.standings.best, mse.index, mse.columns)
    return [
        trend("MSE rises with σ", mse, "sigma", rising=True),
        trend("MSE falls with n", mse, "n", rising=False),
        trend("MSE rises with ρ", mse, "rho", rising=True),
        trend("MSE rises with p", mse, "p", rising=True),
        trend(
            "The new estimators’ MSE falls as outliers increase",
            mse[list(NEW_ESTIMATORS)],
            "outliers",
            rising=False,
        ),
        _best_two(best),
        _best_on_examples(tobacco),
        _lesser_winners(mse, best),
        _tobacco_outliers(tobacco),
        _theorem(mse, tobacco),
    ]


def trend(statement: str, mse: pd.DataFrame, factor: str, rising: bool) -> Claim:
    """Judge a trend by every step between neighbouring levels, with all else held fixed."""
    by_level = mse.stack().unstack(factor).sort_index(axis=1)
    if by_level.shape[1] < 2:
        return Claim(statement, UNTESTED, f"The design has one level of {factor}.")
    changes = by_level.diff(axis=1).iloc[:, 1:]
    agrees = (changes > 0) if rising else (changes < 0)
    shares = agrees.mean(axis=1).groupby("estimator", sort=False).mean()
    evidence = (
        f"True of {_count(agrees.to_numpy())} steps from one level to the next, over "
        f"{len(shares)} estimators."
    )
    if shares.min() < NEARLY_ALL:
        evidence += f" Least often for {shares.idxmin()} ({shares.min():.0%})."
    return Claim(statement, _by_share(agrees.to_numpy()), evidence)


def _best_two(best: pd.DataFrame) -> Claim:
    wins = best.sum().sort_values(ascending=False, kind="stable")
    either = (best["MTPM1"] | best["MTPM4"]).to_numpy()
    tally = ", ".join(f"{name} {count}" for name, count in wins[wins > 0].items())
    evidence = (
        f"One of the two has the smallest MSE in {_count(either)} cells. Wins, shared ones "
        f"included: {tally}."
    )
    return Claim("MTPM1 and MTPM4 are best", _by_share(either), evidence)


def _best_on_examples(tobacco: Example) -> Claim:
    mse = tobacco.estimates["plug-in MSE"]
    evidence = (
        f"On Tobacco {mse.idxmin()} has the smallest plug-in MSE ({mse.min():.4f}); MTPM3 ranks "
        f"{mse.rank()['MTPM3']:.0f} of {len(mse)} ({mse['MTPM3']:.4f}). The water-quality rows are "
        "not public, so only this half of the claim can be checked."
    )
    verdict = f"{HOLDS if mse.idxmin() == 'MTPM3' else FAILS} {ON_TOBACCO}"
    return Claim("MTPM3 has the smallest MSE on both real examples", verdict, evidence)


def _lesser_winners(mse: pd.DataFrame, best: pd.DataFrame) -> Claim:
    highest = mse.index.get_level_values("rho").max()
    rank = mse.xs(highest, level="rho").rank(axis=1)["MTPM6"].median()
    wins = best.sum()
    evidence = (
        f"M wins {wins['M']} and TRME2 {wins['TRME2']} of {len(mse)} cells. At ρ = {highest} the "
        f"median rank of MTPM6 is {rank:g} of {mse.shape[1]}; we take “well” as {GOOD_RANK} or "
        "better."
    )
    verdict = _by_parts([wins["M"] > 0, wins["TRME2"] > 0, rank <= GOOD_RANK])
    return Claim("M and TRME2 win a few cells, and MTPM6 does well at high ρ", verdict, evidence)


def _tobacco_outliers(tobacco: Example) -> Claim:
    sizes = tobacco.scaled_residuals.abs()
    robust, classical = ((sizes[base] > OUTLIER_CUTOFF).sum() for base in ("M", "OLS"))
    largest = ", ".join(f"{size:.1f}" for size in sizes["M"].nlargest(4))
    evidence = (
        f"Residuals beyond {OUTLIER_CUTOFF} times the scale: {robust} in the M fit, whose largest "
        f"are {largest} scales, and {classical} in least squares. It holds in part if the M fit "
        "finds more than two."
    )
    verdict = _by_parts([robust >= 2, robust == 2])
    return Claim("Tobacco has two outliers in y", verdict, evidence)


def _theorem(mse: pd.DataFrame, tobacco: Example) -> Claim:
    statement = "At the same k and q, the robust estimator wins if the M fit has smaller variances"
    plug_in = tobacco.estimates["plug-in MSE"]
    evidence = (
        "It follows from the plug-in formula, so no run could refute it. Its condition is that A² "
        f"is below σ̂²; on Tobacco A² is {plug_in['M'] / plug_in['OLS']:.2f} times σ̂². In the "
        f"simulation M beats OLS in {_count((mse['M'] < mse['OLS']).to_numpy())} cells."
    )
    return Claim(statement, THEOREM, evidence)


def _by_share(cases: np.ndarray) -> str:
    return HOLDS if cases.mean() >= NEARLY_ALL else PARTLY if cases.mean() > MOST else FAILS


def _by_parts(parts: Sequence[bool]) -> str:
    return HOLDS if all(parts) else PARTLY if any(parts) else FAILS


def _count(cases: np.ndarray) -> str:
    return f"{cases.sum():,} of {cases.size:,} ({cases.mean():.0%})"
