"""Competitors written without JAX. Worker processes import this file, so it imports little."""

import dataclasses
import functools
import sys
import sysconfig
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Data = tuple[np.ndarray, np.ndarray]

_BATCHES_PER_CORE = 2
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class ExternalFits(NamedTuple):
    """A row for each data set, the intercept first. A fit that failed is a row of NaN."""

    coef: np.ndarray
    trouble: str  # what the first failure said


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

        size = -(-len(data) // (_BATCHES_PER_CORE * joblib.cpu_count()))
        batches = [data[first : first + size] for first in range(0, len(data), size)]
        travelling = functools.partial(joblib.delayed(_fit_parcel), _packed(self.function))
        sent = joblib.Parallel(-1, max_nbytes=None)(
            travelling(b, intercept, linear) for b in batches
        )
        fits = [
            fit or _fit_batch(self.function, batch, intercept, linear)
            for fit, batch in zip(sent, batches, strict=True)
        ]
        trouble = next((fit.trouble for fit in fits if fit.trouble), "")
        return ExternalFits(np.concatenate([fit.coef for fit in fits]), trouble)

    def fingerprint(self) -> str:
        """A digest of the code, and of the settings and values that it refers to."""
        import joblib

        return str(joblib.hash(list(_contents(self.function, {}))))


def _is_regressor(function: Any) -> bool:
    return hasattr(function, "fit") and hasattr(function, "predict")


def _packed(function: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(function)
    except Exception:  # it holds a lock or a connection, say, and so must run here
        return b""


def _fit_parcel(
    parcel: bytes, data: Sequence[Data], intercept: bool, linear: bool
) -> ExternalFits | None:
    """None if the function did not survive the journey, as when its module cannot be imported."""
    import cloudpickle

    try:
        function = cloudpickle.loads(parcel)
    except Exception:
        return None
    return _fit_batch(function, data, intercept, linear)


def _fit_batch(function: Any, data: Sequence[Data], intercept: bool, linear: bool) -> ExternalFits:
    coef, trouble = np.full((len(data), data[0][0].shape[1] + 1), np.nan), ""
    for row, (X, y) in enumerate(data):
        try:
            coef[row] = _fit(function, X, y, intercept, linear)
        except Exception as error:
            trouble = trouble or f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
    return ExternalFits(coef, trouble)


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


def _contents(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """What a value is made of, with no addresses or line numbers, which differ between runs."""
    if isinstance(value, str | bytes | int | float | np.generic | types.NoneType):
        yield repr(value)
    elif isinstance(value, types.ModuleType | type):
        yield value.__name__
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield repr(array.tolist()) if array.dtype == object else array.copy()
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif id(value) not in seen:
        seen[id(value)] = value  # kept, so that nothing else gets its id
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value):
            yield from _contents(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return [*value.keys(), *value.values()] if isinstance(value, dict) else list(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        if value.__code__.co_filename.startswith(_LIBRARIES):
            return []
        closed = [cell.cell_contents for cell in value.__closure__ or ()]
        named = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closed, named]
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"types"}:
        return []  # a logger or a file, say, whose state is no setting
    methods = [part for part in vars(type(value)).values() if isinstance(part, types.FunctionType)]
    if hasattr(value, "get_params"):  # without whatever it was last fitted to
        return [value.get_params(deep=False), methods]
    return [getattr(value, "__dict__", None), methods]


def _names(code: types.CodeType) -> list[str]:
    inner = [part for part in code.co_consts if isinstance(part, types.CodeType)]
    return [*code.co_names, *(name for part in inner for name in _names(part))]
