"""The design of a simulation study."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from jaxridge.distributions.catalogue import NORMAL, as_distribution
from jaxridge.study.designs.cell import FACTORS, Cell, OwnPredictors, label
from jaxridge.study.designs.levels import levels, named_factors, one_of, whole_number

MAX_CELLS = 100_000
MAX_ENTRIES = 50_000_000  # of X, and of X'X
MAX_REPLICATIONS = 1_000_000_000
PAPER_FACTORS = ("n", "p", "rho", "sigma", "outliers")
_IDLE = {"sigma": 1.0, "errors": "normal", "dispersion": None}  # where a distribution has no use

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
        outliers: The share of rows that are outliers.
        placement: Which rows those are: the "last", or "random" ones in each replication.
        beta: "first" or "last" (eigenvector of X'X), "random" (a direction), or a vector.
        length: ‖β‖. By default 1, or a given vector's own.
        contamination: "shifted" adds `shift` to the outliers' y. "inflated" gives their errors
            the scale σ + `inflation`. "leverage" moves them by `distance` standard deviations in
            every predictor, and then adds `shift` to the y that the model gives there.
        errors: "normal", "t3", "ar1(0.5)", "unequal(3)", "skewed(2)" or "contaminated(0.1, 10)",
            with any numbers; or a JAX function `(key, cell) -> (n,)`. σ multiplies them, unless
            the function reads `cell.sigma` itself.
        predictors: "paper" (correlation ρ²), "ar1" (correlation ρ^|i−j|), both z-scored, or a
            matrix, which is used as it is and brings its own n and p.
        redraw: Whether X, and β with it, is drawn anew in each replication.
        generator: A JAX function `(key, cell) -> (X, y, beta)` in place of the built-in model.
        intercept: Its true value. It is fitted, never shrunk, and left out of the MSE.
        scaling: The columns that estimators see: "z" as they are drawn, or of "unit" length.
        distribution: Of y, and of every fit: a name in `DISTRIBUTIONS`, or a `Distribution`.
            Unless the model is linear, outliers are flipped labels or shares, or amounts with
            `shift` added or their mean times 1 + `inflation`. Those of "leverage" keep their y.
        link: In place of the distribution's own: a name in `LINKS`, or a function of η.
        dispersion: The distribution's d, if it has one. By default 1.
        factors: Factors of one's own, by name, which functions of the cell can read.
        seed: Fixes every draw. A single one is kept as a number.
        replications: One number, for all the cells.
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
    errors: str | Generator | Iterable[str | Generator] = "normal"
    predictors: ArrayLike | Iterable[ArrayLike] = "paper"
    redraw: bool | Iterable[bool] = False
    generator: Generator | Iterable[Generator | None] | None = None
    placement: Names = "last"
    intercept: float | Iterable[float | None] | None = None
    scaling: Names = "z"
    distribution: Any = NORMAL.name
    link: Any = None
    dispersion: float | Iterable[float | None] | None = None
    factors: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    replications: int = 1000
    seed: int | Iterable[int] = 0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {name: levels(name, getattr(self, name)) for name in FACTORS}
        named = named_factors(self.factors)
        if (size := math.prod(map(len, (checked | named).values()))) > MAX_CELLS:
            raise ValueError(f"the design has {size:,} cells, and the limit is {MAX_CELLS:,}")
        checked["factors"] = named
        checked["replications"] = whole_number(
            "replications", self.replications, 1, MAX_REPLICATIONS
        )
        if len(checked["seed"]) == 1:
            (checked["seed"],) = checked["seed"]
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for cell in self.cells:
            _check(cell)
        for name in ("n", "p", "rho"):
            if unused := set(checked[name]) - {getattr(c, name) for c in self.cells} - {None}:
                raise ValueError(
                    f"{name} = {min(unused)} has no effect on a matrix of predictors; leave it out"
                )
        for name, idle in _IDLE.items():
            if set(checked[name]) - {getattr(cell, name) for cell in self.cells} - {idle}:
                first = label(checked["distribution"][0])
                raise ValueError(
                    f"{name} has no effect on the distribution {first!r}: "
                    "a linear model takes sigma and errors, and others may take a dispersion"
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
        if NORMAL.name not in levels("distribution", changes.get("distribution", NORMAL.name)):
            changes = {"sigma": 1.0} | changes
        return dataclasses.replace(paper, **changes)

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """The levels of every factor, the named ones last."""
        built_in = {name: getattr(self, name) for name in FACTORS}
        return built_in | {"seed": levels("seed", self.seed), **self.factors}

    @functools.cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Every combination of levels, the last factor changing fastest."""
        cells, factors = [], self.levels
        for combination in itertools.product(*factors.values()):
            settings = dict(zip(factors, combination, strict=True))
            named = tuple((name, settings.pop(name)) for name in self.factors)
            if isinstance(own := settings["predictors"], OwnPredictors):
                settings.update(n=own.values.shape[0], p=own.values.shape[1], rho=None)
            settings |= {name: _IDLE[name] for name in unused(settings)}
            cells.append(Cell(**settings, factors=named, replications=self.replications))
        own_last = sorted(cells, key=lambda cell: isinstance(cell.predictors, OwnPredictors))
        return tuple(dict.fromkeys(own_last))

    @property
    def shown(self) -> tuple[str, ...]:
        """The factors that tables show: the paper's five, and any other not at its default."""
        return tuple(
            name
            for name, given in self.levels.items()
            if name in PAPER_FACTORS
            or name in self.factors
            or (len(given) > 1 if name == "seed" else given != (getattr(Design, name),))
        )

    def widened(self, other: "Design") -> "Design":
        """The smallest design with all the levels and replications of both.

        Where two levels have one label, the other's is taken: it has the functions themselves.
        """
        if set(self.factors) != set(other.factors):
            raise ValueError(f"its own factors are {list(self.factors)}, not {list(other.factors)}")
        both = {}
        for name, given in other.levels.items():
            old, new = ({label(x): x for x in side} for side in (self.levels[name], given))
            both[name] = list(union(old, new).values())
        named = {name: both.pop(name) for name in self.factors}
        replications = max(self.replications, other.replications)
        return Design(**both, factors=named, replications=replications)

    def cell(self, **wanted: Any) -> Cell:
        """The one cell with these levels."""
        found = matching(self.cells, wanted)
        if len(found) > 1:
            raise ValueError(f"{len(found)} cells match; also give {', '.join(varying(found))}")
        return found[0]


def union(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    """The entries of both, in the new order if that has them all."""
    return new if new.keys() >= old.keys() else old | new


def matching(cells: Sequence[Cell], wanted: Mapping[str, Any]) -> list[Cell]:
    """The cells that have the wanted level, label or list of levels of each named factor."""
    found = list(cells)
    for name, given in wanted.items():
        one_of("factor", name, cells[0].levels)
        shown = isinstance(given, str) and any(label(getattr(c, name)) == given for c in cells)
        labels = {given} if shown else set(map(label, levels(name, given)))
        found = [cell for cell in found if label(getattr(cell, name)) in labels]
    if not found:
        raise ValueError(f"no cell has {dict(wanted)}")
    return found


def varying(cells: Sequence[Cell]) -> list[str]:
    """The factors that have more than one level among these cells."""
    return [name for name in cells[0].levels if len({getattr(cell, name) for cell in cells}) > 1]


def unused(settings: Mapping[str, Any]) -> list[str]:
    """The factors that mean nothing for this distribution. A generator may read any of them."""
    response = as_distribution(settings["distribution"], settings["link"])
    used = ["sigma", "errors"] if response.is_linear else ["dispersion"] * response.dispersed
    return [name for name in _IDLE if name not in used and settings["generator"] is None]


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
    response = cell.response
    if cell.shift < 0 and not response.support.contains(cell.shift):
        raise ValueError(f"a shift of {cell.shift:g} would leave the range of {response.name!r}")
    if (cell.dispersion or 0) > response.most_dispersion and not cell.generator:
        raise ValueError(
            f"a {response.name} response has a dispersion of at most {response.most_dispersion:g}"
        )
    if isinstance(cell.beta, tuple):
        if len(cell.beta) != cell.p:
            raise ValueError(f"beta has {len(cell.beta)} entries, but p is {cell.p}")
        if cell.length and not any(cell.beta):
            raise ValueError(f"a beta of zeros cannot have length {cell.length}")
