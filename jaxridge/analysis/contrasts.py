"""Linear functions of the coefficients, and which of them the data determine.

A contrast is a row of weights on the intercept and then the slopes, in the user's units.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxridge.analysis.observations import Observations
from jaxridge.analysis.runs import Run
from jaxridge.spelling import listed, suggestion

INTERCEPT = "(Intercept)"
_OUTSIDE = 1e-7  # the share of a contrast that may lie outside the data's span, for rounding


def named_places(data: Observations, terms: Any) -> np.ndarray:
    """The places in a contrast of a term or a coefficient, or of a list of them."""
    known: dict[Hashable, list[int]] = {INTERCEPT: [-1]} if data.intercept else {}
    known |= {name: [at] for at, name in enumerate(data.encoder.names)} | data.encoder.terms
    is_one = np.isscalar(terms) or (isinstance(terms, tuple) and terms in known)
    spellings = {_spelling(name): name for name in known}
    places: list[int] = []
    for term in [terms] if is_one else terms:
        name = term if term in known else spellings.get(_spelling(term))
        if name is None:
            advice = suggestion(term, known, f"it has {listed(data.encoder.terms)}")
            raise ValueError(f"the fit has no term {term!r}; {advice}")
        places += known[name]
    return np.unique(np.array(places, int)) + 1


def _spelling(name: Hashable) -> tuple[str, ...]:
    """The same for `b:a` and `a : b`."""
    return tuple(sorted("".join(str(name).replace("`", "").split()).split(":")))


def is_determined(run: Run, contrasts: np.ndarray) -> np.ndarray:
    """Whether each contrast is a combination of the data's rows. Dependent columns leave doubt."""
    outside, size = _outside(run, contrasts)
    return ~(np.linalg.norm(outside, axis=1) > _OUTSIDE * size)


def determined_among(run: Run, places: np.ndarray) -> np.ndarray:
    """Contrasts that span all that the data determine of the coefficients in these places."""
    units = np.eye(1 + run.data.X.shape[1])[places]
    outside, size = _outside(run, units)
    if not outside.any():
        return units
    combinations, sizes, _ = np.linalg.svd(outside / size[:, None])
    return combinations.T[np.sum(sizes > _OUTSIDE) :] @ (units / size[:, None])


def _outside(run: Run, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each contrast's part beyond the span of the rows, and its whole size, on scaled columns."""
    seen, varies = run.standardised, run.standardised.per_unit > 0
    if seen.rotation is None and varies.all():
        return contrasts[:, :0], np.ones(len(contrasts))
    origin = run.data.X[0] * run.data.intercept
    moves = contrasts[:, 1:] - contrasts[:, :1] * origin
    moves *= np.where(varies, seen.per_unit, 1 / np.where(origin == 0, 1, np.abs(origin)))
    size = np.linalg.norm(moves, axis=1) + np.abs(contrasts[:, 0])
    own = moves[:, varies]
    moves[:, varies] = 0 if seen.rotation is None else own - own @ seen.rotation.T @ seen.rotation
    return moves, size
