"""`External` competitors in a comparison."""

import warnings
from typing import Any

import numpy as np

from jaxridge.analysis.observations import Observations
from jaxridge.estimators.catalogue import is_single, require_distinct, resolve
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.external import External
from jaxridge.estimators.shrink import Outcome

CELLS_AT_ONCE = 20_000_000
_CALLER = 6  # frames up to whoever called `compare`


def resolve_with_externals(given: Any) -> tuple[Estimator | External, ...]:
    """As `resolve`, but `External`s may be among them."""
    several = [given] if is_single(given) else list(given)
    found = [one if isinstance(one, External) else resolve([one])[0] for one in several]
    require_distinct([one.name for one in found])
    return tuple(found) or resolve(several)


def fit_external(data: Observations, external: External, training: list[np.ndarray]) -> Outcome:
    """A row for each set of row counts, with the intercept first in `coef`.

    The competitor sees the user's units, centred if there is an intercept, and rows repeated.
    """
    if not data.distribution.is_linear:
        raise ValueError(f"`compare` takes the competitor {external.name!r} only for a normal y")
    if (data.counts % 1).any() or np.ptp(data.precisions) > 0:
        raise ValueError(f"the competitor {external.name!r} takes only whole frequency weights")
    coef, reason = np.empty((len(training), 1 + data.X.shape[1])), ""
    together = max(1, CELLS_AT_ONCE // int(data.counts.sum() * coef.shape[1]))
    for first in range(0, len(training), together):
        part = np.s_[first : first + together]
        rows = [np.repeat(np.arange(len(own)), own.astype(int)) for own in training[part]]
        tables = [np.column_stack([data.target[own], data.X[own]]) for own in rows]
        centres = np.array([table.mean(axis=0) * data.intercept for table in tables])
        centred = [table - centre for table, centre in zip(tables, centres, strict=True)]
        coef[part], said = external.fit_each([(t[:, 1:], t[:, 0]) for t in centred], data.intercept)
        coef[part, 0] += centres[:, 0] - np.vecdot(centres[:, 1:], coef[part, 1:])
        reason = reason or said
    if reason:
        warnings.warn(f"a fit of {external.name!r} failed with {reason}", stacklevel=_CALLER)
    return Outcome.of(coef)
