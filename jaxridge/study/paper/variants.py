"""The paper's design with one choice changed at a time, to show what claim 6 rests on."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxridge.study.designs.design import Design
from jaxridge.study.results import Study

CHANGES: dict[str, dict[str, Any]] = {
    "β in a random direction": {"beta": "random"},
    "β along the last eigenvector": {"beta": "last"},
    "An intercept is fitted": {"intercept": 0.0},
}


class Variant(NamedTuple):
    """How MTPM1 and MTPM4 fare in some cells, under one change."""

    change: str
    cells: int
    wins: int  # of either
    zero_wins: int
    growth: float  # the median factor by which the change multiplies MTPM1's MSE


def levels(design: Design) -> dict[str, Any]:
    """The cells that are varied: the middle n, the fewest predictors and the most outliers."""
    n, p, outliers = (sorted(design.levels[name]) for name in ("n", "p", "outliers"))
    return {"n": n[len(n) // 2], "p": p[0], "outliers": outliers[-1]}


def designs(design: Design) -> dict[str, Design]:
    """Those cells under each change."""
    few = dataclasses.replace(design, **levels(design))
    return {words: dataclasses.replace(few, **change) for words, change in CHANGES.items()}


def findings(study: Study, changed: dict[str, Study]) -> list[Variant]:
    """A row for the design as it is, and one for each study of `designs`."""
    unchanged = study.select(**levels(study.design))

    def row(words: str, part: Study) -> Variant:
        contest, pair = part.standings, np.isin(part.estimators, ["MTPM1", "MTPM4"])
        growth = part.wide()["MTPM1"].to_numpy() / unchanged.wide()["MTPM1"].to_numpy()
        wins, zero_wins = contest.best[:, pair].any(axis=1).sum(), contest.zero_wins.sum()
        return Variant(words, len(part.cells), int(wins), int(zero_wins), float(np.median(growth)))

    return [row(words, part) for words, part in ({"None": unchanged} | changed).items()]
