"""Such a response in NumPy: its range, its mean, its deviance and its quantiles."""

from typing import Any

import numpy as np
import pandas as pd

from jaxridge.analysis.inputs.variables import Values
from jaxridge.bases.glm.distributions import Binomial, Distribution, Gamma
from jaxridge.spelling import listed

_WHOLE = 1e-4  # a share of some trials may have been saved with few digits


def read_response(law: Distribution, values: Values, counts: np.ndarray) -> tuple[np.ndarray, Any]:
    """The response as numbers in the distribution's range, and the label that 1 stands for."""
    data, event = values.data, None
    if isinstance(law, Binomial) and isinstance(data, pd.Series) and _is_text(data):
        levels = pd.Categorical(data).remove_unused_categories().categories
        if len(levels) > 2:
            row = data.index[data.isin(data.unique()[2:3])][0]
            raise ValueError(
                f"a binomial response has two labels, but {values.name!r} has a third in row "
                f"{row}: {listed(levels, 5)}"
            )
        y, event = (data == levels[-1]).to_numpy(float), levels[-1]
    else:
        y = values.vector()
    is_possible = np.asarray(law.contains(y))
    if not isinstance(law, Gamma):
        events = y * counts if isinstance(law, Binomial) else y
        slack = _WHOLE * counts if isinstance(law, Binomial) else 1e-9
        is_possible &= (y == np.round(y)) | (np.abs(events - np.round(events)) <= slack)
    if not is_possible.all():
        row = np.argmin(is_possible)
        raise ValueError(
            f"row {data.index[row]}, column {values.name!r} is {y[row]:g}, but a {law.name} "
            f"response is {law.support}"
        )
    return y, event


def _is_text(column: pd.Series) -> bool:
    kinds = ("string", "categorical", "mixed", "bytes")
    return pd.api.types.infer_dtype(column) in kinds


def mean_at(law: Distribution | None, eta: Any) -> Any:
    """The inverse of the link."""
    if law is None:
        return eta
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-eta)) if isinstance(law, Binomial) else np.exp(eta)


def variance_at(law: Distribution, mean: np.ndarray, dispersion: Any) -> np.ndarray:
    """That of y."""
    if isinstance(law, Binomial):
        return mean * (1 - mean)
    return (0 if isinstance(law, Gamma) else mean) + law.dispersed * dispersion * mean**2


@np.errstate(all="ignore")
def deviances(law: Distribution, y: np.ndarray, eta: np.ndarray, dispersion: float) -> np.ndarray:
    """Each row's, as R's `glm` has it for the rows written out."""
    if isinstance(law, Binomial):
        return 2 * (y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta))
    mean, excess = np.exp(eta), np.log(np.where(y > 0, y, 1)) - eta
    if isinstance(law, Gamma):
        half = y / mean - 1 - excess
    elif law.dispersed:
        half = y * excess - (y + 1 / dispersion) * (
            np.log1p(dispersion * y) - np.log1p(dispersion * mean)
        )
    else:
        half = y * excess - y + mean
    return 2 * np.maximum(half, 0)


@np.errstate(all="ignore")
def quantiles(
    law: Distribution, eta: np.ndarray, error: np.ndarray, dispersion: float, share: np.ndarray
) -> np.ndarray:
    """Of a new y, whose η is known to within a standard error. That adds to the dispersion."""
    from scipy import stats  # slow to import

    if isinstance(law, Binomial):
        return stats.bernoulli.ppf(share, mean_at(law, eta / np.sqrt(1 + np.pi / 8 * error**2)))
    mean = np.exp(eta + error**2 / 2)
    shape = 1 / np.maximum((1 + law.dispersed * dispersion) * np.exp(error**2) - 1, 1e-12)
    if isinstance(law, Gamma):
        return stats.gamma.ppf(share, shape, scale=mean / shape)
    return stats.nbinom.ppf(share, shape, shape / (shape + mean))
