"""The design of a simulation study."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from jaxridge.study.designs.cell import FACTORS, Cell, OwnPredictors, label
from jaxridge.study.designs.levels import levels, one_of, whole_number

MAX_CELLS = 100_000
MAX_ENTRIES = 50_000_000  # of X, and of X'X
MAX_REPLICATIONS = 1_000_000_000
PAPER_FACTORS = ("n", "p", "rho", "sigma", "outliers")

Numbers = float | Iterable[float]
Names = str | Iterable[str]
Generator = Callable[..., Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """A full factorial design. Every factor takes one level or a list, and is kept as a tuple.

    Attributes:
        n, p: Rows and predictors.
        rho: The strength of the collinearity.
        sigma: The scale of the errors.
        outliers: The share of rows, the last ones, that are outliers.
        beta: "first" or "last" (eigenvector of X'X), "random" (a direction), or a vector.
        length: ‖β‖. By default 1, or a given vector's own.
        contamination: "shifted" adds `shift` to the outliers' y. "inflated" gives their errors
            the scale σ + `inflation`. "leverage" moves them by `distance` standard deviations in
            every predictor, and then adds `shift` to the y that the model gives there.
        errors: "normal", or Student's t with its degrees of freedom, as in "t3".
        predictors: "paper" (correlation ρ²), "ar1" (correlation ρ^|i−j|), both z-scored, or a
            matrix, which is used as it is and brings its own n and p.
        redraw: Whether X, and β with it, is drawn anew in each replication.
        generator: A JAX function `(key, cell) -> (X, y, beta)` in place of the built-in model.
        replications, seed: One number each, for all the cells.
    """

    n: int | Iterable[int] | None = None
    p: int | Iterable[int] | None = None
    rho: Numbers | None = None
    sigma: Numbers = 1.0
    outliers: Numbers = 0.0
    beta: ArrayLike | Iterable[ArrayLike] = "first"
    length: Numbers | None = None
    contamination: Names = "shifted"
    shift: Numbers = 50.0
    inflation: Numbers = 10.0
    distance: Numbers = 8.0
    errors: Names = "normal"
    predictors: ArrayLike | Iterable[ArrayLike] = "paper"
    redraw: bool | Iterable[bool] = False
    generator: Generator | Iterable[Generator | None] | None = None
    replications: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {name: levels(name, getattr(self, name)) for name in FACTORS}
        if (size := math.prod(map(len, checked.values()))) > MAX_CELLS:
            raise ValueError(f"the design has {size:,} cells, and the limit is {MAX_CELLS:,}")
        checked["replications"] = whole_number(
            "replications", self.replications, 1, MAX_REPLICATIONS
        )
        checked["seed"] = whole_number("seed", self.seed, 0, 2**63 - 1)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for cell in self.cells:
            _check(cell)
        for name in ("n", "p", "rho"):
            if unused := set(checked[name]) - {getattr(c, name) for c in self.cells} - {None}:
                raise ValueError(
                    f"{name} = {min(unused)} has no effect on a matrix of predictors; leave it out"
                )

    @classmethod
    def paper(cls, **changes: Any) -> "Design":
        """The paper's design as reconstructed, 288 cells, with any of its settings changed."""
        paper = cls(
            n=[20, 50, 100],
            p=[4, 10],
            rho=[0.85, 0.95, 0.99, 0.999],
            sigma=[0.1, 1, 2, 5],
            outliers=[0.1, 0.2, 0.3],
            replications=5000,
        )
        return dataclasses.replace(paper, **changes)

    @functools.cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Every combination of levels, the last factor changing fastest."""
        cells = []
        for combination in itertools.product(*(getattr(self, name) for name in FACTORS)):
            settings = dict(zip(FACTORS, combination, strict=True))
            if isinstance(own := settings["predictors"], OwnPredictors):
                settings.update(n=own.values.shape[0], p=own.values.shape[1], rho=None)
            cells.append(Cell(**settings, replications=self.replications, seed=self.seed))
        own_last = sorted(cells, key=lambda cell: isinstance(cell.predictors, OwnPredictors))
        return tuple(dict.fromkeys(own_last))

    @property
    def factors(self) -> tuple[str, ...]:
        """The factors that tables show: the paper's five, and any other not at its default."""
        return tuple(
            name
            for name in FACTORS
            if name in PAPER_FACTORS or getattr(self, name) != (getattr(Design, name),)
        )

    def cell(self, **wanted: Any) -> Cell:
        """The one cell with these levels."""
        found = matching(self.cells, wanted)
        if len(found) > 1:
            raise ValueError(f"{len(found)} cells match; also give {', '.join(varying(found))}")
        return found[0]


def matching(cells: Sequence[Cell], wanted: Mapping[str, Any]) -> list[Cell]:
    """The cells that have the wanted level, label or list of levels of each named factor."""
    found = list(cells)
    for name, given in wanted.items():
        one_of("factor", name, FACTORS)
        shown = isinstance(given, str) and any(label(getattr(c, name)) == given for c in cells)
        labels = {given} if shown else set(map(label, levels(name, given)))
        found = [cell for cell in found if label(getattr(cell, name)) in labels]
    if not found:
        raise ValueError(f"no cell has {dict(wanted)}")
    return found


def varying(cells: Sequence[Cell]) -> list[str]:
    """The factors that have more than one level among these cells."""
    return [name for name in FACTORS if len({getattr(cell, name) for cell in cells}) > 1]


def _check(cell: Cell) -> None:
    """Refuse levels that are each possible, but not together."""
    own = isinstance(cell.predictors, OwnPredictors)
    needed = ("n", "p") if own or cell.generator else ("n", "p", "rho")
    if missing := [name for name in needed if getattr(cell, name) is None]:
        raise ValueError(f"the design needs {' and '.join(missing)}")
    if max(cell.n, cell.p) * cell.p > MAX_ENTRIES:
        raise ValueError(f"n = {cell.n:,} with p = {cell.p:,} is over {MAX_ENTRIES:,} entries")
    if own and cell.redraw:
        raise ValueError("a matrix of predictors cannot be redrawn; write a generator instead")
    if isinstance(cell.beta, tuple):
        if len(cell.beta) != cell.p:
            raise ValueError(f"beta has {len(cell.beta)} entries, but p is {cell.p}")
        if cell.length and not any(cell.beta):
            raise ValueError(f"a beta of zeros cannot have length {cell.length}")
