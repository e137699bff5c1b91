"""Checking what a user gives for each factor, and putting it in one form."""

import contextlib
import dataclasses
import keyword
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from jaxridge.distributions.catalogue import DISTRIBUTIONS, as_distribution
from jaxridge.distributions.links import LINKS, as_link
from jaxridge.spelling import suggestion
from jaxridge.study.designs import laws
from jaxridge.study.designs.cell import Cell, Label, OwnPredictors, SavedFunction, label

Check = Callable[[str, Any], Any]

KEY_COLUMNS = ("estimator", "replication", "reference")  # of tables, beside the factors

_LEVEL_DEPTH = {"beta": 1, "predictors": 2}  # one level of these can be a vector or a matrix


def levels(factor: str, given: Any) -> tuple[Any, ...]:
    """The checked levels of a factor, from one level or from several."""
    given = list(given) if isinstance(given, Iterator) else given
    one_level = not _is_list(given) or _depth(given) <= _LEVEL_DEPTH.get(factor, 0)
    several = [given] if one_level else list(given)
    if not several:
        raise ValueError(f"{factor} needs at least one level")
    checked = tuple(_CHECKS.get(factor, _named)(factor, level) for level in several)
    if len(set(map(label, checked))) < len(checked):
        raise ValueError(f"{factor} has the same level twice: {list(map(label, checked))}")
    return checked


def named_factors(given: Any) -> dict[str, tuple[Label, ...]]:
    """The checked levels of the user's own factors."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"factors must map names to levels, as in {{'phi': [0, 1]}}, not {given!r}"
        )
    taken = {*dir(Cell), *(field.name for field in dataclasses.fields(Cell)), *KEY_COLUMNS}
    for name in given:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise ValueError(f"a factor's name must do as `cell.NAME`, which {name!r} does not")
        if name in taken:
            raise ValueError(f"the name {name!r} is taken; give your factor another")
    return {name: levels(name, several) for name, several in given.items()}


def one_of(what: str, given: Any, choices: Collection[str]) -> str:
    """`given` if it is among the choices, and otherwise an error that suggests the nearest."""
    if isinstance(given, str) and given in choices:
        return given
    advice = suggestion(given, choices, f"choose from {', '.join(choices)}")
    raise ValueError(f"unknown {what} {given!r}; {advice}")


def whole_number(what: str, given: Any, lowest: int, highest: int) -> int:
    """`given` as an int, if it is a whole number in the range."""
    whole = isinstance(given, Integral) or (isinstance(given, float) and given.is_integer())
    if isinstance(given, bool) or not whole or not lowest <= given <= highest:
        raise ValueError(
            f"{what} must be a whole number from {lowest} to {highest:,}, not {given!r}"
        )
    return int(given)


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report an error in the user's own code as a mistake, in one line that says whose it is."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{what} failed with {type(error).__name__}: {cause}") from error


def _depth(given: Any) -> float:
    """How many lists deep the first number lies: infinite if something else comes first."""
    if getattr(given, "ndim", 0) > 1:
        return given.ndim
    if _is_list(given):
        return 1 + _depth(next(iter(given), None))
    return 0 if isinstance(_plain(given), Real) else math.inf


def _is_list(given: Any) -> bool:
    scalar = isinstance(given, str | Mapping) or getattr(given, "ndim", 1) == 0
    return isinstance(given, Iterable) and not scalar


def _count(lowest: int) -> Check:
    return lambda factor, given: whole_number(factor, _plain(given), lowest, 10**7)


def _number(words: str, allowed: Callable[[float], bool]) -> Check:
    def check(factor: str, given: Any) -> float:
        value = _plain(given)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and allowed(value)):
            raise ValueError(f"{factor} must be {words}, not {value!r}")
        return float(value)

    return check


def _plain(given: Any) -> Any:
    return given.item() if getattr(given, "ndim", None) == 0 else given


def _optional(check: Check) -> Check:
    return lambda factor, given: None if given is None else check(factor, given)


def _beta(factor: str, given: Any) -> str | tuple[float, ...]:
    if not _is_list(given):
        return one_of(factor, given, ("first", "last", "random"))
    return tuple(_FINITE("each entry of beta", entry) for entry in given)


def _predictors(factor: str, given: Any) -> str | OwnPredictors:
    if isinstance(given, OwnPredictors):
        return given
    return OwnPredictors(given) if _is_list(given) else one_of(factor, given, ("paper", "ar1"))


def _errors(factor: str, given: Any) -> Any:
    if not callable(given):
        laws.parse(given)
    return given


def _named(factor: str, given: Any) -> Label:
    value = _plain(given)
    if not isinstance(value, Label) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"a level of {factor} must be a finite number or text, not {value!r}")
    return value


def _distribution(factor: str, given: Any) -> Any:
    """A built-in one by its name."""
    found = as_distribution(given)
    if found == DISTRIBUTIONS.get(found.name):
        return found.name
    if found.name in DISTRIBUTIONS:
        raise ValueError(f"a distribution of your own needs another name than {found.name!r}")
    return found


def _link(factor: str, given: Any) -> Any:
    found = as_link(given)
    return found.name if found.name in LINKS else given


def _flag(factor: str, given: Any) -> bool:
    if not isinstance(_plain(given), bool):
        raise ValueError(f"{factor} must be true or false, not {given!r}")
    return bool(given)


def _generator(factor: str, given: Any) -> Any:
    if not (callable(given) or isinstance(given, str)):
        raise ValueError(f"{factor} must be a function of (key, cell), not {given!r}")
    return SavedFunction(given) if isinstance(given, str) else given


_FINITE = _number("a finite number", lambda _: True)
_NOT_NEGATIVE = _number("a number of at least 0", lambda value: value >= 0)
_CHECKS: dict[str, Check] = {
    "n": _optional(_count(2)),
    "p": _optional(_count(1)),
    "rho": _optional(_number("a number above -1 and below 1", lambda value: abs(value) < 1)),
    "sigma": _number("a number above 0", lambda value: value > 0),
    "outliers": _number("a share from 0 to 1", lambda value: 0 <= value <= 1),
    "beta": _beta,
    "length": _optional(_NOT_NEGATIVE),
    "contamination": lambda f, given: one_of(f, given, ("shifted", "inflated", "leverage")),
    "shift": _FINITE,
    "inflation": _NOT_NEGATIVE,
    "distance": _FINITE,
    "errors": _errors,
    "predictors": _predictors,
    "redraw": _flag,
    "generator": _optional(_generator),
    "seed": lambda factor, given: whole_number(factor, _plain(given), 0, 2**63 - 1),
    "placement": lambda factor, given: one_of(factor, given, ("last", "random")),
    "intercept": _optional(_FINITE),
    "scaling": lambda factor, given: one_of(factor, given, ("z", "unit")),
    "distribution": _distribution,
    "link": _optional(_link),
    "dispersion": _optional(_number("a number above 0", lambda value: value > 0)),
}
