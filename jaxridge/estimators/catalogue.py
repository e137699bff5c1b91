"""The built-in estimators, by name."""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxridge.bases.adaptive.base import Adaptive
from jaxridge.bases.losses import Bisquare, Hampel
from jaxridge.bases.mm import MM
from jaxridge.bases.penalised import Penalised
from jaxridge.estimators.aligned import ALIGNED
from jaxridge.estimators.comparators import COMPARATORS
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.external import External
from jaxridge.estimators.families import FAMILIES
from jaxridge.estimators.paper import PAPER
from jaxridge.spelling import suggestion

OneEstimator = str | Estimator
Estimators = OneEstimator | Sequence[OneEstimator]


class Catalogue(tuple[Estimator, ...]):
    """The built-in estimators, by place or by name: `CATALOGUE["KL"].on(MM(), "KL-MM")`."""

    def __getitem__(self, key: Any) -> Any:
        return _look_up(key) if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return key.casefold() in _BY_NAME if isinstance(key, str) else super().__contains__(key)


_FITS = (
    Estimator(
        "adaptive",
        base=Adaptive(),
        about="the default: a penalty for each column and the outliers, fitted together; any p",
    ),
    Estimator("MM", base=MM(), about="Yohai's high-breakdown MM-estimate, as robustbase::lmrob"),
    Estimator("bisquare", base=Bisquare(), about="the M-estimate with Tukey's bisquare loss"),
    Estimator("Hampel", base=Hampel(), about="the M-estimate with Hampel's three-part loss"),
    Estimator(
        "penalised",
        base=Penalised(),
        about="Huber's loss plus a ridge penalty, k by robust cross-validation; for p >= n too",
    ),
)
CATALOGUE = Catalogue((*PAPER, *_FITS, ALIGNED, *COMPARATORS, *FAMILIES))
_BY_NAME = {estimator.name.casefold(): estimator for estimator in CATALOGUE}
_BY_NAME["ml"] = PAPER[0].on(PAPER[0].base, "ML")  # least squares is maximum likelihood


def resolve(estimators: Estimators) -> tuple[Estimator, ...]:
    """The estimators that one name or estimator, or a sequence of them, stands for."""
    wanted = [estimators] if is_single(estimators) else list(estimators)  # type: ignore[arg-type]
    if not wanted:
        raise ValueError("no estimator was given")
    return tuple(map(_look_up, wanted))


def is_single(estimators: Estimators) -> bool:
    """Whether this is one estimator, whose results have no estimator axis."""
    return isinstance(estimators, str) or not isinstance(estimators, Iterable)


def require_distinct(names: Sequence[str]) -> None:
    """Raise ValueError if two estimators could not be told apart in a table."""
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"each estimator needs a name of its own; repeated: {', '.join(repeated)}")


def is_built_in(estimator: Estimator) -> bool:
    """Whether the estimator is the catalogue's own."""
    return _BY_NAME.get(estimator.name.casefold()) is estimator


def _look_up(wanted: object) -> Estimator:
    if isinstance(wanted, Estimator):
        return wanted
    if isinstance(wanted, External):
        raise ValueError(
            f"{wanted.name!r} is an External, which runs only in `compare` and `sweep`; "
            "a JAX function runs anywhere, as Estimator(name, base=function)"
        )
    if not isinstance(wanted, str):
        raise TypeError(f"expected a name or an Estimator(name, k=rule), not {wanted!r}")
    key = wanted.strip().casefold()
    if key not in _BY_NAME:
        names = (estimator.name for estimator in CATALOGUE)
        advice = suggestion(key, names, "`jaxridge estimators` lists them")
        raise ValueError(f"unknown estimator {wanted!r}; {advice}")
    return _BY_NAME[key]
