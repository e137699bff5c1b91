"""One cell of a design: a single level of every factor."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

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
        self._digest = hashlib.sha256(contents).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnPredictors) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"X-{self._digest[:8]}"


@dataclasses.dataclass(frozen=True)
class Cell:
    """The settings that fix the data of every replication. `Design` describes each of them."""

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
    errors: str
    predictors: str | OwnPredictors
    redraw: bool
    generator: Callable[..., Any] | str | None  # a loaded study knows only the name
    replications: int
    seed: int

    @property
    def outlier_rows(self) -> int:
        """How many rows, counted from the end, are outliers."""
        return round(self.outliers * self.n)

    @property
    def degrees_of_freedom(self) -> float:
        """Those of the errors' t distribution: infinite for normal errors."""
        return math.inf if self.errors == "normal" else float(self.errors.removeprefix("t"))


FACTORS = tuple(f.name for f in dataclasses.fields(Cell) if f.name not in ("replications", "seed"))


def label(level: Any) -> Label:
    """A level as it stands in a table."""
    if isinstance(level, OwnPredictors):
        return repr(level)
    if isinstance(level, tuple):
        return str(list(level))
    if callable(level):
        return getattr(level, "__name__", type(level).__name__)
    return level
