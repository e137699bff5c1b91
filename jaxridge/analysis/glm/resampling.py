"""Rubin's Bayesian bootstrap. It loses no row, so it brings no new separation."""

import math
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxridge.analysis.bootstrap import Bootstrap, require_resamples, usable
from jaxridge.analysis.runs import Run
from jaxridge.estimators.estimator import Estimator
from jaxridge.running.batch import run as run_batch

_CELLS_AT_ONCE = 5_000_000


def reweighting_bootstrap(run: Run, terms: pd.Index, resamples: int, seed: int) -> Bootstrap:
    """Run the estimator and its unshrunk fit with an exponential weight on each copy of a row."""
    require_resamples(resamples)
    rng, counts, truth = np.random.default_rng(seed), run.data.counts, run.unshrunk
    run.require_unchanged()
    fits = [(run, run.estimator)]
    if truth is not None:
        fits.append((truth, Estimator("unshrunk", base=truth.estimator.base)))

    def refit(size: int) -> list[Any]:
        weights = rng.gamma(counts, size=(size, len(counts)))
        weights *= counts.sum() / weights.sum(axis=1, keepdims=True)
        return [_refits(*fit, weights) for fit in fits]

    batches = math.ceil(resamples * run.standardised.design.size / _CELLS_AT_ONCE)
    parts = [refit(len(part)) for part in np.array_split(range(resamples), min(batches, resamples))]
    found = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    good, shown = usable(np.maximum(found[0].status, found[-1].status)), slice(-len(terms), None)
    centre = (truth or run).standardised.restore((truth or run).base.coef)[shown]
    return Bootstrap(
        coef=pd.DataFrame(found[0].coef[good, shown], columns=terms),
        k=found[0].k[good],
        q=found[0].q[good],
        failures=int((~good).sum()),
        _estimate=run.standardised.restore(run.solution.coef)[shown],
        _unshrunk=None if truth is None else centre,
        _errors=(np.abs(found[-1].coef[good, shown] - centre),),
    )


def _refits(like: Run, estimator: Estimator, weights: np.ndarray) -> Any:
    seen = like.standardised
    batch = seen.batch._replace(y=np.broadcast_to(seen.batch.y, weights.shape), counts=weights)
    found = jax.tree.map(lambda x: x[:, 0], run_batch(estimator, batch, seen.options)[0])
    return found._replace(coef=seen.restore(found.coef))
