"""`fit` as a scikit-learn regressor and classifier. Needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax

from jaxridge.analysis.fitting import fit
from jaxridge.analysis.glm.responses import mean_at
from jaxridge.analysis.scaling import YScale
from jaxridge.bases.glm.distributions import distribution_named
from jaxridge.extras import require

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class RobustRidge(RegressorMixin, BaseEstimator):
    """Robust ridge regression that chooses its own shrinkage and scales its own columns.

    The parameters are those of `jaxridge.fit`, where `fit_intercept` is called `intercept`.
    After fitting there are `coef_`, `intercept_`, `scale_` (of the residuals), `k_` and `q_`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        fit_intercept: bool = True,
        y_scale: YScale = "robust",
        distribution: str = "normal",
    ):
        self.estimator = estimator
        self.fit_intercept = fit_intercept
        self.y_scale = y_scale
        self.distribution = distribution

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, inverse_variance_weights: Any = None
    ) -> Self:
        """Fit the model. Whole numbers in `sample_weight` count rows; others are relative."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, dtype=np.float64)
        model = fit(
            _named(self, X),
            y,
            self.estimator,
            intercept=self.fit_intercept,
            y_scale=self.y_scale,
            distribution=self.distribution,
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
        """The fitted mean at each row of X."""
        check_is_fitted(self)
        eta = validate_data(self, X, reset=False) @ self.coef_ + self.intercept_
        return mean_at(distribution_named(self.distribution), eta)


class RobustRidgeClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression that resists wrong labels and chooses its own shrinkage.

    With more than two classes, each is fitted against the rest. After fitting there are `classes_`,
    `coef_` and `intercept_`, shaped as those of `LogisticRegression`.
    """

    def __init__(self, estimator: Any = None, *, fit_intercept: bool = True):
        self.estimator = estimator
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Whole numbers in `sample_weight` count rows; others are relative."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, dtype=np.float64)
        check_classification_targets(y)
        counts = _as_counts(sample_weight)
        is_weighted = np.shape(counts) == y.shape and counts.any()  # or else `fit` has its say
        self.classes_ = np.unique(y[counts != 0] if is_weighted else y)
        if len(self.classes_) < 2:
            raise ValueError(f"a classifier needs two classes, but there is one class: {y[0]}")
        options = {"intercept": self.fit_intercept, "frequency_weights": counts}
        models = [
            fit(_named(self, X), y == label, self.estimator, distribution="binomial", **options)
            for label in self.classes_[int(len(self.classes_) == 2) :]
        ]
        self.coef_ = np.array([model.coef for model in models])
        self.intercept_ = np.array([model.intercept for model in models])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the second class; or with more classes, of each against the rest."""
        check_is_fitted(self)
        scores = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of each class's probability."""
        scores = self.decision_function(X)
        return log_softmax(log_expit(np.c_[-scores, scores] if scores.ndim == 1 else scores), 1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


def _named(estimator: BaseEstimator, X: np.ndarray) -> Any:
    names = getattr(estimator, "feature_names_in_", None)
    return X if names is None else dict(zip(names, X.T, strict=True))


def _as_counts(sample_weight: Any) -> Any:
    """Weights that are not whole, such as shares, say nothing about how many rows there are."""
    weights = _by_position(sample_weight)
    if weights is None or not np.all(np.isfinite(weights) & (weights >= 0)):  # `fit` names the row
        return weights
    return weights / weights[weights > 0].mean() if np.any(weights % 1) else weights


def _by_position(weights: Any) -> Any:
    return None if weights is None else np.asarray(weights, dtype=float)
