"""The standardised problem that the core solves, and the way back to the user's units."""

from dataclasses import dataclass

import numpy as np

from jaxridge.analysis.observations import Observations
from jaxridge.analysis.scaling import Response, YScale, robust_distances, standardize_y, z_score

_FAR = 100  # robust spreads


@dataclass(frozen=True)
class Problem:
    """A regression as the core takes it: rows repeated and weighted, columns independent."""

    design: np.ndarray
    response: Response
    root: np.ndarray  # square roots of the inverse-variance weights, with mean square 1
    unpenalized: int
    standardize: bool
    to_units: np.ndarray  # the core's coefficients to (intercept, slopes), per unit of y's spread
    y_scale: YScale
    x_spread: np.ndarray
    constant: np.ndarray
    dependent: np.ndarray
    saturated: bool  # no more distinct rows than independent columns, as when p >= n

    def restore(self, coef: np.ndarray, response: Response | None = None) -> np.ndarray:
        """The core's coefficients, along the last axis, as the intercept and then the slopes."""
        response = response or self.response
        restored = coef @ self.to_units.T * response.spread
        restored[..., :1] += response.centre
        return restored


def pose(data: Observations, rows: np.ndarray, y_scale: YScale) -> Problem:
    """The standardised problem on some rows of the data, which may repeat."""
    if len(rows) < 2:
        raise ValueError("a fit needs more than 1 sample: there is one usable row")
    X, precisions = data.X[rows], data.precisions[rows]
    root = np.sqrt(precisions / precisions.mean())
    columns = z_score(X, root, data.intercept)
    if not columns.varies.any():
        raise ValueError("every predictor is constant")
    independent = columns.clearly_independent()
    if not independent:  # one absurd row can make all the columns look alike
        pulled_in = root / np.max(robust_distances(X) / _FAR, axis=1, initial=1)  # the rank stays
        columns = z_score(X, pulled_in, data.intercept)
        independent = columns.clearly_independent()

    varies, centre, u = columns.varies, columns.middle, int(data.intercept)
    dependent = np.zeros_like(varies)
    if independent:
        to_slopes = np.diag(1 / np.where(varies, columns.spread, 1))[:, varies]
    else:
        directions = columns.directions()
        dependent[varies] = directions.dependent
        to_slopes = np.zeros((len(varies), len(directions.values)))
        to_slopes[varies] = directions.right.T / columns.spread[varies, None]

    design = np.ones((len(X), u + to_slopes.shape[1]))
    np.matmul(X - centre, to_slopes, out=design[:, u:])
    design *= root[:, None]
    to_units = np.zeros((1 + len(varies), design.shape[1]))
    to_units[0, :u], to_units[0, u:], to_units[1:, u:] = 1, -centre @ to_slopes, to_slopes
    return Problem(
        design=design,
        response=standardize_y(data.target[rows], root, data.intercept, y_scale),
        root=root,
        unpenalized=u,
        standardize=bool(independent),  # rotated columns must keep their lengths
        to_units=to_units,
        y_scale=y_scale,
        x_spread=columns.spread,
        constant=~varies,
        dependent=dependent,
        saturated=_few_distinct_rows(X, data.target[rows], design.shape[1]),
    )


def _few_distinct_rows(X: np.ndarray, y: np.ndarray, most: int) -> bool:
    # The first rows nearly always settle it, which spares reading them all.
    heads = (np.column_stack([X[:end], y[:end]]) for end in (2 * most, None))
    return all(len({row.tobytes() for row in head}) <= most for head in heads)
