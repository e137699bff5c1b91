"""The built-in estimators, by name."""

from collections.abc import Sequence

from jaxridge.bases.adaptive import Adaptive
from jaxridge.bases.losses import Bisquare, Hampel
from jaxridge.bases.mm import MM
from jaxridge.bases.penalised import Penalised
from jaxridge.estimators.aligned import ALIGNED
from jaxridge.estimators.comparators import COMPARATORS
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.families import FAMILIES
from jaxridge.estimators.paper import PAPER
from jaxridge.spelling import suggestion

OneEstimator = str | Estimator
Estimators = OneEstimator | Sequence[OneEstimator]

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
CATALOGUE = (*PAPER, *_FITS, ALIGNED, *COMPARATORS, *FAMILIES)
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
    return isinstance(estimators, OneEstimator) or callable(estimators)


def is_built_in(estimator: Estimator) -> bool:
    """Whether the estimator is the catalogue's own."""
    return _BY_NAME.get(estimator.name.casefold()) is estimator


def _look_up(wanted: object) -> Estimator:
    if isinstance(wanted, Estimator):
        return wanted
    if not isinstance(wanted, str):
        raise TypeError(f"expected a name or an Estimator(name, k=rule), not {wanted!r}")
    key = wanted.strip().casefold()
    if key not in _BY_NAME:
        names = (estimator.name for estimator in CATALOGUE)
        advice = suggestion(key, names, "`jaxridge estimators` lists them")
        raise ValueError(f"unknown estimator {wanted!r}; {advice}")
    return _BY_NAME[key]
