"""Competitors written without JAX. Worker processes import this file, so it imports little."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Data = tuple[np.ndarray, np.ndarray]

_BATCHES_PER_CORE = 2


class ExternalFits(NamedTuple):
    """A row for each data set, the intercept first. A fit that failed is a row of NaN."""

    coef: np.ndarray
    reason: str  # what the first failure said


@dataclasses.dataclass(frozen=True, eq=False)
class External:
    """A competitor for `sweep` and `compare` that runs on the host, in a process for each core.

    `function` is a linear scikit-learn regressor or pipeline, or `function(X, y)` in NumPy. That
    gets no column of ones, and returns the p slopes, or an intercept and then the slopes. A fit
    that raises is counted as a failure.

    >>> ols = External("lstsq", lambda X, y: np.linalg.lstsq(X, y)[0])
    """

    name: str
    function: Any
    about: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"an estimator's first argument is its name, not {self.name!r}")
        usable = callable(self.function) or _is_regressor(self.function)
        if isinstance(self.function, type) or not usable:
            raise TypeError(
                "External needs a function of (X, y) or a regressor such as Lasso(), "
                f"not {self.function!r}"
            )

    def fit_each(self, data: Sequence[Data], intercept: bool, linear: bool = True) -> ExternalFits:
        """Fit data sets of one width.

        In a `linear` model, an intercept that is wanted and not given is the mean error. In any
        other, a classifier's coefficients are those of its scores, and a regressor's of log means.
        """
        import joblib

        from jaxridge.engine.identity import pickled

        here = functools.partial(_fit_batch, self.function, intercept=intercept, linear=linear)
        size = -(-len(data) // (_BATCHES_PER_CORE * joblib.cpu_count()))
        batches = [data[first : first + size] for first in range(0, len(data), size)]
        sent: list[Any] = [None] * len(batches)
        if payload := pickled(self.function):
            in_worker = functools.partial(joblib.delayed(_fit_pickled), payload, os.getpid())
            sent = joblib.Parallel(-1, max_nbytes=None)(
                in_worker(batch, intercept, linear) for batch in batches
            )
        # A worker may remember what has changed since, such as a variable of the environment.
        # Then its answer is not ours, though ours is the same twice.
        same = functools.partial(np.allclose, rtol=1e-9, atol=0, equal_nan=True)
        ours = sent[0] and here(data[:1]).coef
        if sent[0] and not same(ours, sent[0].coef[:1]) and same(ours, here(data[:1]).coef):
            sent = [None] * len(batches)
        fits = [fit or here(batch) for fit, batch in zip(sent, batches, strict=True)]
        reason = next((fit.reason for fit in fits if fit.reason), "")
        return ExternalFits(np.concatenate([fit.coef for fit in fits]), reason)

    def fingerprint(self, n: int, p: int, linear: bool = True) -> str:
        """A digest of the code and all that it refers to, and of its answers on a fixed probe.

        The answers show what no code does, such as a file's contents. If they, or the function's
        state, change from one call to the next, nothing can vouch for a later run.
        """
        from jaxridge.engine.identity import digest, unseen

        X, y = np.split(np.random.RandomState(0).standard_t(3, size=(n, p + 1)), [p], axis=1)
        y = (y + X[:, :1]).ravel()
        responses = [y] if linear else [1.0 * (y > 0), np.ceil(np.abs(y)), 0.5 + np.arctan(y) / 4]

        def reading() -> str:
            code = digest(self.function)
            with warnings.catch_warnings(action="ignore"):
                found = _fit_batch(self.function, [(X, y) for y in responses], False, linear).coef
                return digest([code, found.astype(np.float32)])  # machines differ in the last bits

        return first if (first := reading()) == reading() else unseen()


def _is_regressor(function: Any) -> bool:
    return hasattr(function, "fit") and hasattr(function, "predict")


def _fit_pickled(
    payload: bytes, sender: int, data: Sequence[Data], intercept: bool, linear: bool
) -> ExternalFits | None:
    """None if the function cannot be unpickled, or if there was no other process."""
    import cloudpickle

    if os.getpid() == sender:  # unpickling it would overwrite the methods of the user's classes
        return None
    try:
        function = cloudpickle.loads(payload)
    except Exception:
        return None
    return _fit_batch(function, data, intercept, linear)


def _fit_batch(function: Any, data: Sequence[Data], intercept: bool, linear: bool) -> ExternalFits:
    coef, reason = np.full((len(data), data[0][0].shape[1] + 1), np.nan), ""
    for row, (X, y) in enumerate(data):
        try:
            coef[row] = _fit(function, X, y, intercept, linear)
        except Exception as error:
            reason = reason or f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
    return ExternalFits(coef, reason)


def _fit(function: Any, X: np.ndarray, y: np.ndarray, intercept: bool, linear: bool) -> np.ndarray:
    p, run = X.shape[1], functools.partial(_regress, function, linear)
    coef = np.asarray((run if _is_regressor(function) else function)(X.copy(), y.copy()), float)
    if coef.shape not in ((p,), (p + 1,)):
        raise ValueError(f"expected {p} coefficients, or {p + 1} with an intercept: {coef.shape}")
    if not np.isfinite(coef).all():
        raise ValueError("a coefficient is NaN or infinite")
    if intercept and not linear and len(coef) == p:
        raise ValueError("expected the intercept first, and then the slopes")
    return coef if len(coef) > p else np.append(np.mean(y - X @ coef) if intercept else 0, coef)


def _regress(regressor: Any, linear: bool, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Read the coefficients off predictions, which pipelines and searches have too."""
    from sklearn.base import clone

    steps, rows = np.where(X.any(axis=0), np.abs(X).max(axis=0), 1), X[:20].copy()
    probes = np.vstack([np.zeros(len(steps)), np.diag(steps), rows])
    fitted = clone(regressor, safe=False)
    fitted.fit(X, y)
    if linear:
        eta = fitted.predict(probes)
    else:
        scores = getattr(fitted, "decision_function", None)
        eta = scores(probes) if scores else np.log(fitted.predict(probes))
    origin, along, at_rows = np.split(np.ravel(eta), [1, len(steps) + 1])
    slopes = (along - origin) / steps
    if np.abs(origin + rows @ slopes - at_rows).max() > 1e-5 * np.abs([*along, *at_rows]).max():
        raise ValueError("the regressor is not linear in X, so it has no coefficients")
    return np.append(origin, slopes)
