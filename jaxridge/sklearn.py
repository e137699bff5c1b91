"""`fit` as a scikit-learn regressor. Needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np

from jaxridge.analysis.fitting import fit
from jaxridge.analysis.scaling import YScale
from jaxridge.extras import require

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class RobustRidge(RegressorMixin, BaseEstimator):
    """Robust ridge regression that chooses its own shrinkage and scales its own columns.

    The parameters are those of `jaxridge.fit`, where `fit_intercept` is called `intercept`.
    After fitting there are `coef_`, `intercept_`, `scale_` (of the residuals), `k_` and `q_`.
    """

    def __init__(
        self, estimator: Any = None, *, fit_intercept: bool = True, y_scale: YScale = "robust"
    ):
        self.estimator = estimator
        self.fit_intercept = fit_intercept
        self.y_scale = y_scale

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, inverse_variance_weights: Any = None
    ) -> Self:
        """Fit the model. Whole numbers in `sample_weight` count rows; others are relative."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, dtype=np.float64)
        names = getattr(self, "feature_names_in_", None)
        model = fit(
            X if names is None else dict(zip(names, X.T, strict=True)),
            y,
            self.estimator,
            intercept=self.fit_intercept,
            y_scale=self.y_scale,
            frequency_weights=_as_counts(sample_weight),
            inverse_variance_weights=_by_position(inverse_variance_weights),
        )
        self.coef_ = model.coef.to_numpy(copy=True)
        self.intercept_, self.scale_, self.k_, self.q_ = (
            model.intercept,
            model.scale,
            model.k,
            model.q,
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted line at each row of X."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_


def _as_counts(sample_weight: Any) -> Any:
    """Weights that are not whole, such as shares, say nothing about how many rows there are."""
    weights = _by_position(sample_weight)
    if weights is None or not np.all(np.isfinite(weights) & (weights >= 0)):  # `fit` names the row
        return weights
    return weights / weights[weights > 0].mean() if np.any(weights % 1) else weights


def _by_position(weights: Any) -> Any:
    return None if weights is None else np.asarray(weights, dtype=float)
