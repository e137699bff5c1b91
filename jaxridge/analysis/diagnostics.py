"""What explains a fit: collinearity, leverage, standard errors and the ridge trace."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxridge.analysis.observations import Observations
from jaxridge.analysis.problem import Problem
from jaxridge.analysis.scaling import robust_distances, z_score
from jaxridge.analysis.solving import SMALL_DESIGN, Solved, compiled
from jaxridge.bases.base import LeastSquares
from jaxridge.bases.losses import Bisquare
from jaxridge.bases.mm import MM
from jaxridge.bases.penalised import Penalised
from jaxridge.bases.status import Status
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.solve import solve

LOW_WEIGHT = 0.5  # a residual of about 2.6 scales, under Huber's loss and the bisquare alike
HIGH_LEVERAGE = 2.0  # times the mean
REMOTE = 1000  # robust spreads
GAP = 30  # times as far out as the next row
TRACE_POINTS = 60


class Geometry(NamedTuple):
    """Of the z-scored columns. `leverage` has an entry for each row of the problem."""

    eigenvalues: np.ndarray
    condition_number: float
    vif: np.ndarray
    leverage: np.ndarray


def geometry(data: Observations, problem: Problem) -> Geometry:
    """Collinearity and leverage. Dependent columns have an infinite VIF, constant ones none."""
    columns = z_score(data.X[data.rows], problem.root, data.intercept)
    directions, n = columns.directions(), len(columns.z)
    eigenvalues = directions.values**2
    vif = np.full(len(columns.varies), np.nan)
    inflation = (n - 1) * (1 / eigenvalues) @ directions.right**2
    vif[columns.varies] = np.where(directions.dependent, np.inf, inflation)
    leverage = np.einsum("ij,ij->i", directions.left, directions.left)
    return Geometry(
        eigenvalues,
        np.inf if directions.dependent.any() else float(eigenvalues[0] / eigenvalues[-1]),
        vif,
        leverage + data.intercept * problem.root**2 / n,
    )


def remote_cells(data: Observations, solved: Solved) -> list[tuple[int, int]]:
    """The row and column of the farthest value that is absurdly far out, yet kept its weight."""
    distances = robust_distances(data.X)
    ignored = solved.base.weights[data.counts.cumsum() - 1] < LOW_WEIGHT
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


def standard_errors(solved: Solved) -> np.ndarray:
    """Of the unshrunk intercept and slopes: Huber's formula, as R's `summary.rlm` reports it."""
    problem = solved.problem
    inverse_root = np.linalg.inv(
        np.linalg.qr(problem.design * np.sqrt(solved.trust)[:, None], mode="r")
    )
    sigma = np.sqrt(solved.base.variance) * _small_sample_factor(solved) * problem.response.spread
    return sigma * np.linalg.norm(problem.to_units @ inverse_root, axis=1)


def _small_sample_factor(solved: Solved) -> float:
    """Huber's K = 1 + (p / n) · var ψ' / (mean ψ')²."""
    base = solved.estimator.base
    loss = Bisquare(base.c) if isinstance(base, MM) else base
    if isinstance(loss, LeastSquares) or solved.base.status == Status.EXACT_FIT:
        return 1.0
    n, p = solved.problem.design.shape
    with jax.enable_x64(True):
        slopes = np.asarray(_slopes(loss, solved.base_residuals / solved.base.scale))
    return 1 + p / n * slopes.var(ddof=1) / slopes.mean() ** 2


@jax.jit
def _slopes(loss: Any, u: jax.Array) -> jax.Array:
    return loss.slope(u)


def ridge_path(solved: Solved, eigenvalues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values of k that span the eigenvalues, and the slopes of ridge on the fit's base at each."""
    problem, base = solved.problem, solved.estimator.base
    k = np.geomspace(eigenvalues[-1] / 100, eigenvalues[0] * 100, TRACE_POINTS)
    with jax.enable_x64(True):
        options = problem.unpenalized, problem.standardize
        trace = compiled(_path, problem.design.size <= SMALL_DESIGN, static=(4, 5))
        path = trace(k, problem.design, problem.response.values, base, *options)
    return k, problem.restore(np.asarray(path))[:, 1:]


def _path(ks: Any, design: Any, y: Any, base: Any, unpenalized: int, standardize: bool) -> Any:
    def at(k: jax.Array) -> jax.Array:
        inside = isinstance(base, Penalised)
        ridge = (
            Estimator("ridge", base=replace(base, k=k))
            if inside
            else Estimator("ridge", k, base=base)
        )
        return solve(design, y, ridge, unpenalized=unpenalized, standardize=standardize).coef

    return jax.vmap(at)(ks)
