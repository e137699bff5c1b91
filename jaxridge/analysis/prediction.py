"""How far a new observation may lie from the unshrunk fit."""

import numpy as np

from jaxridge.analysis.diagnostics import OUTLYING, left_in_residuals
from jaxridge.analysis.inference import Estimates, critical_value
from jaxridge.analysis.runs import Run

TAIL = 0.2  # the share of an interval's misses that is set aside for good rows taken for outliers


def observation_bounds(
    run: Run, means: Estimates, level: float, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For rows with these estimated means and inverse-variance weights."""
    spread, reach = run.scale, 0.0
    if not run.estimator.base.is_likelihood:
        spread, reach, level = _good_errors(run, level)
    total = np.hypot(means.std_error, spread / np.sqrt(precisions))
    # The mean's own degrees of freedom count as far as its error does.
    share = (means.std_error / np.where(total > 0, total, 1)) ** 4
    with np.errstate(divide="ignore"):
        dof = 1 / (share / means.dof + (1 - share) / run.base.dof)
    half = np.maximum(critical_value(dof, level), reach) * total
    return means.value - half, means.value + half


def _good_errors(run: Run, level: float) -> tuple[float, float, float]:
    """The spread of the rows that are no outliers, the multiple of it that holds their errors at
    a level, and that level.
    """
    counts, kept, left = run.data.counts, run.base.weights >= OUTLYING, left_in_residuals(run)
    level /= 1 - min(np.average(~kept, weights=counts), TAIL * (1 - level))
    telling = kept & (left > 0)
    if not telling.any() or run.base.scale == 0:
        return run.scale, 0.0, level
    errors = np.abs(run.base_residuals[telling]) / (left[telling] * run.base.scale)
    size = max(1, np.sqrt(np.average(errors**2, weights=(counts * left**2)[telling])))
    return size * run.scale, _quantile(errors, counts[telling], level) / size, level


def _quantile(values: np.ndarray, counts: np.ndarray, level: float) -> float:
    """The value that one more would stay below at this level, or else the largest."""
    order = np.argsort(values)
    last = counts[order].cumsum()
    places = np.column_stack([last - np.maximum(counts[order] - 1, 0), last]).ravel()
    return float(np.interp(level * (last[-1] + 1), places, values[order].repeat(2)))
