"""The paper's analysis of a real data set."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.bases.scales import NORMAL_MAD
from jaxridge.bases.status import Status, succeeded
from jaxridge.estimators.paper import PAPER_ESTIMATORS
from jaxridge.running.batch import solve_batch


class Example(NamedTuple):
    """The tables of one real example, with X and y z-scored."""

    correlations: pd.DataFrame
    eigenvalues: np.ndarray  # of the predictors' correlations, descending
    condition_number: float  # the largest of them over the smallest
    residual_sd: float  # of least squares with an intercept
    estimates: pd.DataFrame  # for each of the 13: k, q, the coefficients and the plug-in MSE
    scaled_residuals: pd.DataFrame  # of OLS and of M, each over its own scale


def paper_example(X: pd.DataFrame, y: pd.Series) -> Example:
    """Analyse data as the paper does: z-score X and y, fit no intercept, and apply all 13."""
    data = pd.concat([X, y], axis=1).astype(float)
    scores = (data - data.mean()) / data.std()
    if unusable := list(scores.columns[~np.isfinite(scores).all()]):
        raise ValueError(f"these columns are constant or have missing values: {unusable}")
    (n, p), Z, response = X.shape, scores.to_numpy()[:, :-1], scores.to_numpy()[:, -1]
    found = solve_batch(Z, response[None], PAPER_ESTIMATORS)
    coef, k, q, mse, status = (part[0] for part in found)
    if not succeeded(status).all():
        raise ValueError(f"a fit failed: {Status(int(status.max())).message}")
    residuals = pd.DataFrame(response[:, None] - Z @ coef.T, data.index, list(PAPER_ESTIMATORS))
    eigenvalues = np.linalg.svd(Z, compute_uv=False) ** 2 / (n - 1)
    residual_sd = float(np.sqrt(np.sum(residuals["OLS"] ** 2) / (n - p - 1)))
    robust_scale = residuals["M"].abs().median() / NORMAL_MAD
    return Example(
        correlations=data.corr(),
        eigenvalues=eigenvalues,
        condition_number=float(eigenvalues[0] / eigenvalues[-1]),
        residual_sd=residual_sd,
        estimates=pd.DataFrame(
            np.column_stack([k, q, coef, mse]),
            index=list(PAPER_ESTIMATORS),
            columns=["k", "q", *X.columns, "plug-in MSE"],
        ),
        scaled_residuals=residuals[["OLS", "M"]] / [residual_sd, robust_scale],
    )
