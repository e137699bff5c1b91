"""What explains a fit: collinearity, leverage, closeness and the ridge trace."""

from typing import NamedTuple

import numpy as np

from jaxridge.analysis.runs import Run
from jaxridge.analysis.scaling import (
    Columns,
    independent_columns,
    is_dependent,
    robust_distances,
    z_score,
)

LOW_WEIGHT = 0.5  # a residual of about 2.6 scales, under Huber's loss and the bisquare alike
OUTLYING = 0.25  # a weight: 5.4 scales under Huber's loss, and 3.3 under the bisquare
HIGH_LEVERAGE = 2.0  # times the mean
REMOTE = 1000  # robust spreads
GAP = 30  # times as far out as the next row
TRACE_POINTS = 60


class Geometry(NamedTuple):
    """Of the z-scored columns. `leverage` has an entry for each row.

    The `eigenvalues` alone are those of the columns as the estimator saw them.
    """

    eigenvalues: np.ndarray
    condition_number: float
    vif: np.ndarray
    leverage: np.ndarray
    spread: np.ndarray


class Closeness(NamedTuple):
    """How well the reported fit, shrinkage included, follows the data."""

    r_squared: float
    residual_scale: float


def z_scored(run: Run) -> Columns:
    """The user's columns, z-scored."""
    data = run.data
    return z_score(data.X, run.standardised.row_scale, data.counts, data.intercept)


def geometry(run: Run) -> Geometry:
    """Collinearity and leverage. Dependent columns have an infinite VIF, constant ones none."""
    columns, data = z_scored(run), run.data
    directions, n = columns.directions(), columns.n
    eigenvalues = directions.values**2
    vif = np.full(len(columns.varies), np.nan)
    inflation = (n - 1) * (1 / eigenvalues) @ directions.right**2
    vif[columns.varies] = np.where(is_dependent(directions.right), np.inf, inflation)
    leverage = np.einsum("ij,ij->i", directions.left, directions.left) / data.counts
    condition = float(eigenvalues[0] / eigenvalues[-1]) if len(eigenvalues) else 1.0
    if (scaling := run.standardised.scaling) != "z" and not run.own_base.sees_columns:
        stretched = directions.right * columns.stretch(scaling)[columns.varies]
        eigenvalues = np.linalg.svdvals(directions.values[:, None] * stretched) ** 2
    return Geometry(
        eigenvalues,
        np.inf if is_dependent(directions.right).any() else condition,
        vif,
        leverage + data.intercept * run.standardised.row_scale**2 / n,
        columns.spread,
    )


def redundant_columns(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Which of the user's columns are constant, and which are combinations of others."""
    data, standardised = run.data, run.standardised
    if is_saturated(run):  # all of them are, which is no news
        return ~z_scored(run).varies, np.zeros(data.X.shape[1], bool)
    varies, rotation = standardised.per_unit > 0, standardised.rotation
    if run.own_base.sees_columns:
        columns, rotation = independent_columns(
            data.X, standardised.row_scale, data.counts, data.intercept
        )
        varies = columns.varies
    dependent = np.zeros_like(varies)
    dependent[varies] = rotation is not None and is_dependent(rotation)
    return ~varies, dependent


def is_saturated(run: Run) -> bool:
    """Whether there are no more distinct rows than columns, as when p >= n."""
    data = run.data
    most = data.X.shape[1] + data.intercept
    # The first rows nearly always settle it, which spares reading them all.
    heads = (np.column_stack([data.X[:end], data.y[:end]]) for end in (2 * most, None))
    return all(len({row.tobytes() for row in head}) <= most for head in heads)


def remote_cells(run: Run) -> list[tuple[int, int]]:
    """The row and column of the farthest value that is absurdly far out, yet kept its weight."""
    distances = robust_distances(run.data.X)
    ignored = run.base.weights < LOW_WEIGHT
    far = np.flatnonzero((distances > REMOTE).any(axis=0))
    cells = [
        (row, j) for j in far.tolist() for row in _stragglers(distances[:, j]) if not ignored[row]
    ]
    return [max(cells, key=lambda cell: distances[cell])] if cells else []


def _stragglers(distances: np.ndarray) -> np.ndarray:
    """The few remote rows beyond a wide gap. A long tail, such as a spline's, has no such gap."""
    order = np.argsort(-distances)[: np.count_nonzero(distances) // 4 + 2]
    outer, inner = distances[order[:-1]], distances[order[1:]]
    gaps = np.flatnonzero((outer > REMOTE) & (outer > GAP * inner))
    return order[: gaps.max(initial=-1) + 1]


def closeness(run: Run, residuals: np.ndarray, columns: Geometry) -> Closeness:
    """Least squares' two figures for these residuals, over the rows that are no outliers."""
    data, kept = run.data, run.base.weights >= OUTLYING
    if not kept.any():
        return Closeness(np.nan, np.nan)
    weights, y = (data.counts * data.precisions)[kept], data.target[kept]
    unit = run.standardised.response.spread[0]  # so that no square overflows
    deviations = y - data.intercept * np.average(y, weights=weights)
    left, whole = (weights @ (values / unit) ** 2 for values in (residuals[kept], deviations))
    used = np.sum(columns.eigenvalues / (columns.eigenvalues + max(run.solution.k, 0)))
    dof = data.counts[kept].sum() - data.intercept - used
    return Closeness(
        1 - left / whole if whole > 0 else np.nan, unit * np.sqrt(left / dof) if dof > 0 else np.nan
    )


def left_in_residuals(run: Run) -> np.ndarray:
    """The factor by which each row's residual understates its error."""
    design, counts, is_penalised = run.standardised.design, run.data.counts, run.penalties.any()
    weights = counts * (run.base.weights if is_penalised else run.trust)
    penalty = np.diag(np.sqrt(run.penalties))[run.penalties > 0]
    q = np.linalg.qr(np.vstack([design * np.sqrt(weights)[:, None], penalty])).Q
    unexplained = 1 - (q[: len(design)] ** 2).sum(axis=1) / counts
    # A penalised fit may all but interpolate, so it takes leave-one-out residuals.
    return unexplained if is_penalised else np.sqrt(np.where(unexplained > 1e-8, unexplained, 0))


def ridge_path(run: Run, eigenvalues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values of k that span the eigenvalues, and the slopes of ridge on the fit's base at each.

    The rows keep the weights that the fit gave them, and k replaces any penalty inside it.
    """
    if len(eigenvalues) == 0:
        raise ValueError("there are no slopes to trace")
    standardised, first = run.standardised, run.standardised.options.unpenalized
    k = np.geomspace(eigenvalues[-1] / 100, eigenvalues[0] * 100, TRACE_POINTS)
    weights = run.trust * standardised.counts
    free, columns = np.split(standardised.design * np.sqrt(weights)[:, None], [first], axis=1)
    columns -= free @ np.linalg.lstsq(free, columns)[0]
    spread = np.ones(columns.shape[1])
    if standardised.options.standardize:
        spread = np.linalg.norm(columns, axis=0) / np.sqrt(weights.sum() - 1)
        if (
            not run.data.distribution.is_linear
        ):  # they are z-scored already, without the working weights
            spread = np.ones_like(spread)
        spread[spread == 0] = 1
    _, sizes, directions = np.linalg.svd(columns / spread, full_matrices=False)
    slopes = run.base.coef[first:]
    moments = (columns.T @ (columns @ slopes) + run.penalties[first:] * slopes) / spread
    path = (directions @ moments / (sizes**2 + k[:, None])) @ directions / spread
    return k, standardised.restore(np.pad(path, ((0, 0), (first, 0))))[:, 1:]
