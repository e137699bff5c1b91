"""`fit` as a scikit-learn regressor and classifier. Needs the `sklearn` extra."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax

from jaxridge.analysis.fitting import fit
from jaxridge.analysis.scaling import YScale
from jaxridge.distributions.catalogue import as_distribution
from jaxridge.extras import require
from jaxridge.running.elementwise import evaluate
from jaxridge.spelling import suggestion

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import accuracy_score, r2_score  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

_OFFSET = {"offset": True}  # with metadata routing on, an offset needs no request


class _Linear(BaseEstimator):
    """A linear predictor, whose offset is an argument or one of X's columns."""

    offset_column: Any
    coef_: np.ndarray
    intercept_: Any
    __metadata_request__fit = __metadata_request__predict = __metadata_request__score = _OFFSET
    __metadata_request__predict_proba = __metadata_request__predict_log_proba = _OFFSET
    __metadata_request__decision_function = _OFFSET

    def _training_rows(self, X: np.ndarray, offset: Any) -> tuple[Any, Any]:
        """The predictors, by name if they have names, and the offset."""
        self._has_offset = offset is not None
        if self._has_offset and self.offset_column is not None:
            raise ValueError("give either offset_column or offset, not both")
        X, offset = self._split(X, offset)
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            return X, offset
        return dict(zip(np.delete(names, self._offset_places()), X.T, strict=True)), offset

    def _predictor(self, X: Any, offset: Any) -> np.ndarray:
        check_is_fitted(self)
        if offset is None and self._has_offset:
            warnings.warn(
                "the fit had an offset, and these rows have none: they are predicted at offset=0. "
                "In cross-validation, use offset_column",
                stacklevel=3,
            )
        X, offset = self._split(validate_data(self, X, reset=False), offset)
        eta = X @ self.coef_.T + self.intercept_
        return eta if offset is None else (eta.T + offset).T

    def _split(self, X: np.ndarray, offset: Any) -> tuple[np.ndarray, Any]:
        places = self._offset_places()
        if offset is not None:
            offset = check_array(np.atleast_1d(offset), ensure_2d=False, input_name="offset")
            if offset.shape not in ((1,), (len(X),)):
                raise ValueError(f"X has {len(X)} rows, but offset has shape {offset.shape}")
            offset = np.broadcast_to(offset, len(X))
        elif places:
            offset = X[:, places[0]]
        return np.delete(X, places, axis=1) if places else X, offset

    def _offset_places(self) -> list[int]:
        column, names = self.offset_column, list(getattr(self, "feature_names_in_", ()))
        if isinstance(column, str) and column not in names:
            advice = suggestion(column, names, "X has no such name, so give its position")
            raise ValueError(f"unknown offset_column {column!r}; {advice}")
        return [] if column is None else [names.index(column) if column in names else column]


class RobustRidge(RegressorMixin, _Linear):
    """Robust ridge regression that chooses its own shrinkage and scales its own columns.

    The parameters are those of `jaxridge.fit`, where `fit_intercept` is called `intercept`.
    `offset_column` is the name or position of a column of X that is an offset, and has no slope.
    After fitting there are `coef_`, `intercept_`, `scale_` (of the residuals), `k_` and `q_`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        fit_intercept: bool = True,
        y_scale: YScale = "robust",
        distribution: Any = "normal",
        link: Any = None,
        offset_column: Any = None,
    ):
        self.estimator = estimator
        self.fit_intercept = fit_intercept
        self.y_scale = y_scale
        self.distribution = distribution
        self.link = link
        self.offset_column = offset_column

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        inverse_variance_weights: Any = None,
        offset: Any = None,
    ) -> Self:
        """Fit the model. Whole numbers in `sample_weight` count rows; others are relative."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, dtype=np.float64)
        X, offset = self._training_rows(X, offset)
        model = fit(
            X,
            y,
            self.estimator,
            intercept=self.fit_intercept,
            y_scale=self.y_scale,
            distribution=self.distribution,
            link=self.link,
            offset=offset,
            frequency_weights=_as_counts(sample_weight),
            inverse_variance_weights=_by_position(inverse_variance_weights),
        )
        self.coef_, self.intercept_ = model.coef.to_numpy(copy=True), model.intercept
        self.scale_, self.k_, self.q_ = model.scale, model.k, model.q
        return self

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The fitted mean at each row of X."""
        eta = self._predictor(X, offset)
        return evaluate(as_distribution(self.distribution, self.link), "mean", eta)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predictions."""
        return r2_score(y, self.predict(X, offset), sample_weight=sample_weight)


class RobustRidgeClassifier(ClassifierMixin, _Linear):
    """Logistic regression that resists wrong labels and chooses its own shrinkage.

    With more than two classes, each is fitted against the rest. `class_weight` is "balanced" or a
    dict, and `offset_column` is as in `RobustRidge`. After fitting there are `classes_`, `coef_`
    and `intercept_`, shaped as those of `LogisticRegression`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        link: Any = None,
        offset_column: Any = None,
    ):
        self.estimator = estimator
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.link = link
        self.offset_column = offset_column

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. Whole numbers in `sample_weight` count rows; others are relative."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, dtype=np.float64)
        check_classification_targets(y)
        counts = _as_counts(sample_weight)
        is_weighted = np.shape(counts) == y.shape and counts.any()  # or else `fit` has its say
        self.classes_ = np.unique(y[counts != 0] if is_weighted else y)
        if len(self.classes_) < 2:
            raise ValueError(f"a classifier needs two classes, but there is one class: {y[0]}")
        if self.class_weight is not None and (is_weighted or counts is None):
            counts = self._by_class(y, np.ones(len(y)) if counts is None else counts)
        X, offset = self._training_rows(X, offset)
        if offset is not None and len(self.classes_) > 2:
            raise ValueError("an offset adds to the log-odds of the second of two classes")
        options = {"intercept": self.fit_intercept, "frequency_weights": counts, "offset": offset}
        models = [
            fit(X, y == label, self.estimator, distribution="binomial", link=self.link, **options)
            for label in self.classes_[int(len(self.classes_) == 2) :]
        ]
        self.coef_ = np.array([model.coef for model in models])
        self.intercept_ = np.array([model.intercept for model in models])
        return self

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log-odds of the second class; or with more classes, of each against the rest."""
        eta = self._predictor(X, offset)
        if self.link is not None:
            chance = evaluate(as_distribution("binomial", self.link), "mean", eta)
            eta = np.log(chance) - np.log1p(-np.minimum(chance, 1 - 1e-16))
        return eta[:, 0] if len(self.classes_) == 2 else eta

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The logarithm of each class's probability."""
        scores = self.decision_function(X, offset)
        scores = np.c_[-scores, scores] if scores.ndim == 1 else scores
        return log_softmax(-np.logaddexp(0, -scores), 1)

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Each class's probability."""
        return np.exp(self.predict_log_proba(X, offset))

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class."""
        scores = self.decision_function(X, offset)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _by_class(self, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Class weights are relative, so they leave the number of rows as it is."""
        members = y[:, None] == self.classes_
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            by_class = 1 / (counts @ members)
        else:
            known = members.any(axis=1)
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y[known])
        weights = counts * (members @ by_class)
        return weights * (counts.sum() / weights.sum())


def _as_counts(sample_weight: Any) -> Any:
    """Weights that are not whole, such as shares, say nothing about how many rows there are."""
    weights = _by_position(sample_weight)
    if weights is None or not np.all(np.isfinite(weights) & (weights >= 0)):  # `fit` names the row
        return weights
    return weights / weights[weights > 0].mean() if np.any(weights % 1) else weights


def _by_position(weights: Any) -> Any:
    return None if weights is None else np.asarray(weights, dtype=float)
