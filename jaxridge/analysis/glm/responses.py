"""Reading a response: labels, shares of trials, and whether the distribution allows its values."""

from typing import Any

import numpy as np
import pandas as pd

from jaxridge.analysis.inputs.variables import Values
from jaxridge.distributions.distribution import Distribution
from jaxridge.spelling import listed

_WHOLE = 1e-4  # a share of some trials may have been saved with few digits
_WIDEST_OFFSET = 30  # no exposures are e³⁰ times apart


def has_trials(distribution: Distribution) -> bool:
    """Whether a y can be a share of trials."""
    return distribution.support.is_share and distribution.support.has_ends


def read_response(distribution: Distribution, values: Values) -> tuple[np.ndarray, Any]:
    """The response as numbers, and the label that 1 stands for, if it has labels."""
    data = values.data
    if not (has_trials(distribution) and isinstance(data, pd.Series) and _is_text(data)):
        return values.vector(), None
    levels = pd.Categorical(data).remove_unused_categories().categories
    if len(levels) > 2:
        row = data.index[data.isin(data.unique()[2:3])][0]
        raise ValueError(
            f"a {distribution.name} response has two labels, but {values.name!r} has a third in "
            f"row {row}: {listed(levels, 5)}"
        )
    return (data == levels[-1]).to_numpy(float), levels[-1]


def require_possible(
    distribution: Distribution, y: np.ndarray, trials: np.ndarray, name: Any, index: pd.Index
) -> None:
    """Refuse a y outside the distribution's support."""
    support = distribution.support
    is_possible = support.contains(y)
    if support.is_discrete:
        slack = _WHOLE * trials if support.is_share else 1e-9
        is_possible &= (y == np.round(y)) | (np.abs(y * trials - np.round(y * trials)) <= slack)
    if not is_possible.all():
        row = np.argmin(is_possible)
        raise ValueError(
            f"row {index[row]}, column {name!r} is {y[row]:g}, but a {distribution.name} "
            f"response is {support.words}"
        )


def require_logged(distribution: Distribution, offset: np.ndarray) -> None:
    """Refuse an exposure that was passed in place of its logarithm."""
    if distribution.link.ratio and np.ptp(offset) > _WIDEST_OFFSET:
        raise ValueError(
            f"the offset runs from {offset.min():.4g} to {offset.max():.4g}, but it is added on "
            f"the {distribution.link.name} scale: pass the logarithm of an exposure"
        )


def _is_text(column: pd.Series) -> bool:
    kinds = ("string", "categorical", "mixed", "bytes")
    return pd.api.types.infer_dtype(column) in kinds
