"""What the user must hear of a sweep, even without looking for it in the tables."""

from collections.abc import Iterator, Mapping

import numpy as np

from jaxridge.bases.status import Status
from jaxridge.spelling import listed
from jaxridge.study.measuring.repeats import idle_factors
from jaxridge.study.measuring.scores import Scores
from jaxridge.study.presentation.markup import number, settings_text
from jaxridge.study.results import Study


def cautions(study: Study, reasons: Mapping[str, str]) -> Iterator[str]:
    """A sentence for each thing that could mislead."""
    mse = study.scores()
    for words in (Status.SEPARATED.message, Status.ALL_ZERO.message):
        if names := [name for name, own in reasons.items() if own == words]:
            most = mse.failures[:, [study.estimators.index(name) for name in names]].max()
            yield (
                f"up to {most:,} fits in a cell failed for {listed(names, 6)}. `failures` counts "
                f"them, and the figures are over the replications that have an estimate: {words}"
            )
            reasons = {name: own for name, own in reasons.items() if own != words}
    for name, words in reasons.items():
        failures = mse.failures[:, study.estimators.index(name)].sum()
        yield f"{failures:,} fits of {name!r} failed, so its figures there are NaN: {words}"
    if mse.competing.any() and (idle := idle_factors(study.cells, mse.originals)):
        yield (
            f"the levels of {' and '.join(idle)} all gave the same results: nothing in the study "
            "depends on them, and rankings count such cells once"
        )
    for measure in study.measures:
        scores = study.scores(measure)
        if measure not in ("prediction", "rmse") and scores.measure.best is not None:
            yield from _unreliable(scores)
        if np.isnan(scores.value).all() and not np.isnan(mse.value).all():
            needs = "; it needs a β with zeros" if measure == "size" else ""
            yield f"the measure {measure!r} is NaN for every estimator in every cell{needs}"


def _unreliable(scores: Scores) -> Iterator[str]:
    unreliable = ~scores.stacked("reliable")
    if not unreliable.any():
        return
    cell, column = np.unravel_index(
        np.where(unreliable, scores.value, -np.inf).argmax(), unreliable.shape
    )
    names = [name for name, own in zip(scores.estimators, unreliable.T, strict=True) if own.any()]
    median = ""
    if scores.medians is not None:
        median = f", but its median (median_se) is {number(scores.medians.value[cell, column])}"
    yield (
        f"the {scores.measure.name} of {listed(names, 6)} is unreliable in "
        f"{unreliable.any(axis=1).sum()} of {len(unreliable)} cells, where a few replications "
        f"decide the mean. At {settings_text(scores.levels.iloc[cell])}, that of "
        f"{scores.estimators[column]} is {number(scores.value[cell, column])}{median}"
    )
