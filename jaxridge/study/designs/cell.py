"""One cell of a design: a single level of every factor."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from jaxridge.distributions.catalogue import NORMAL, as_distribution
from jaxridge.distributions.distribution import Distribution
from jaxridge.distributions.links import Link
from jaxridge.engine.identity import INCIDENTAL, sha256

Label = int | float | bool | str | None


class OwnPredictors:
    """A user's X as the level of a factor: read-only, hashable, and labelled by its contents."""

    def __init__(self, values: ArrayLike) -> None:
        try:
            self.values = np.array(values, dtype=np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise ValueError(f"predictors must be a matrix of numbers: {error}") from error
        if self.values.ndim != 2 or self.values.size == 0:
            raise ValueError(f"predictors must be an (n, p) matrix, not {self.values.shape}")
        if not np.isfinite(self.values).all():
            raise ValueError("predictors hold NaN or infinity")
        self.values.flags.writeable = False
        contents = repr(self.values.shape).encode() + self.values.tobytes()
        self._digest = sha256(contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnPredictors) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"X-{self._digest[:8]}"


@dataclasses.dataclass(frozen=True)
class SavedFunction:
    """Stands in for a user's function in a loaded study, which knows only its name."""

    name: str

    def __call__(self, *_: Any) -> NoReturn:
        """Refuse to run."""
        raise ValueError(f"{self.name!r} is only a name; give the function")


@dataclasses.dataclass(frozen=True)
class Cell:
    """The settings that fix the data of every replication. `Design` describes each of them.

    The level of a named factor is an attribute too, as in `cell.phi`.
    """

    n: int
    p: int
    rho: float | None
    sigma: float
    outliers: float
    beta: str | tuple[float, ...]
    length: float | None
    contamination: str
    shift: float
    inflation: float
    distance: float
    errors: str | Callable[..., Any]
    predictors: str | OwnPredictors
    redraw: bool
    generator: Callable[..., Any] | None
    replications: int = dataclasses.field(metadata=INCIDENTAL)  # so that a study can grow
    seed: int
    placement: str = "last"
    intercept: float | None = None
    scaling: str = "z"
    distribution: str | Distribution = NORMAL.name
    dispersion: float | None = None
    link: Any = None
    factors: tuple[tuple[str, Label], ...] = ()

    def __getattr__(self, name: str) -> Any:
        named = dict(vars(self).get("factors", ()))
        if name not in named:
            raise AttributeError(f"the cell has no factor {name!r}; add it to Design(factors=...)")
        return named[name]

    @property
    def levels(self) -> dict[str, Any]:
        """The level of every factor, the named ones last."""
        return {name: getattr(self, name) for name in FACTORS} | dict(self.factors)

    @property
    def outlier_rows(self) -> int:
        """How many rows are outliers."""
        return round(self.outliers * self.n)

    @property
    def response(self) -> Distribution:
        """The distribution, with the cell's link."""
        return as_distribution(self.distribution, self.link)

    @property
    def columns(self) -> int:
        """How many coefficients are fitted: p, and one more for an intercept."""
        return self.p + (self.intercept is not None)


FACTORS = tuple(
    field.name
    for field in dataclasses.fields(Cell)
    if field.name not in ("replications", "factors")
)


def label(level: Any) -> Label:
    """A level as it stands in a table."""
    if isinstance(level, OwnPredictors):
        return repr(level)
    if isinstance(level, tuple):
        return str(list(level))
    if isinstance(level, SavedFunction | Distribution | Link):
        return level.name
    if callable(level):
        return getattr(level, "__name__", type(level).__name__)
    return level
