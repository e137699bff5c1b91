"""How far a new observation may lie from the unshrunk fit."""

import numpy as np

from jaxridge.analysis.inference import Estimates
from jaxridge.analysis.runs import Run


def observation_bounds(
    run: Run, means: Estimates, level: float, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For rows with these estimated means and inverse-variance weights."""
    spread = run.scale / np.sqrt(precisions)
    return means._replace(std_error=np.hypot(means.std_error, spread)).bounds(level)
