"""Centring and scaling X and y, in ways that one absurd value cannot spoil."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from jaxridge.bases.scales import NORMAL_MAD

YScale = Literal["robust", "sd"]
_ROUNDING = 1e-13  # relative; it allows for values saved with 15 digits
_WELL_CONDITIONED = 1e-12  # the smallest ratio of eigenvalues that is safe to hand to the core


class Response(NamedTuple):
    """One y, or a stack of them, standardised. `centre` and `spread` keep a last axis of 1."""

    values: np.ndarray
    centre: np.ndarray
    spread: np.ndarray


class Directions(NamedTuple):
    """The singular value decomposition of z-scored columns, without the null directions."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray  # a row for each direction

    @property
    def dependent(self) -> np.ndarray:
        """True for each column that is a combination of others."""
        return (self.right**2).sum(axis=0) < 1 - 1e-10


@dataclass(frozen=True)
class Columns:
    """X, z-scored. Constant columns are left out of `z`."""

    z: np.ndarray
    middle: np.ndarray
    spread: np.ndarray
    varies: np.ndarray
    rounding: np.ndarray  # of one entry in each column of z

    def directions(self) -> Directions:
        """Factorise z. A direction no longer than the rounding in its columns is null."""
        left, values, right = np.linalg.svd(self.z, full_matrices=False)
        real = values > np.sqrt(len(self.z) * (right**2 @ self.rounding**2))
        return Directions(left[:, real], values[real], right[real])

    def clearly_independent(self) -> bool:
        """A test that costs much less than `directions`."""
        n, p = self.z.shape
        if p >= n:
            return False
        eigenvalues = np.linalg.eigvalsh(self.z.T @ self.z)
        return eigenvalues[0] > max(
            _WELL_CONDITIONED * eigenvalues[-1], n * self.rounding.max() ** 2
        )


def z_score(X: np.ndarray, root: np.ndarray, intercept: bool) -> Columns:
    """Centre X (if there is an intercept) and scale it, with rows weighted by `root`²."""
    middle = _middle(X) * intercept
    z = X - middle
    z *= root[:, None]
    magnitude = np.maximum(z.max(axis=0), -z.min(axis=0)) + np.abs(middle)
    z /= np.where(magnitude > 0, magnitude, 1)  # so that no square overflows
    if intercept:
        z -= np.outer(root, root @ z / (root @ root))
    spread = np.sqrt(np.einsum("ij,ij->j", z, z) / (len(z) - 1))
    varies = spread > _ROUNDING
    z = z if varies.all() else z[:, varies]
    z /= spread[varies]
    return Columns(z, middle, spread * magnitude, varies, _ROUNDING / spread[varies])


def robust_distances(X: np.ndarray) -> np.ndarray:
    """Each value's distance from the middle of its column, in robust spreads."""
    distances = np.abs(X - _middle(X))
    typical = _robust_spread(_sample(distances).T)[:, 0]
    distances /= np.where(typical > 0, typical, np.inf)
    return distances


def _middle(X: np.ndarray) -> np.ndarray:
    # Unlike the mean, a middle value keeps the other rows' digits beside one absurd row.
    sample = _sample(X)
    return np.sort(sample, axis=0)[len(sample) // 2]


def _sample(X: np.ndarray) -> np.ndarray:
    return X[:: 1 + len(X) // 2000]


def standardize_y(y: np.ndarray, root: np.ndarray, intercept: bool, y_scale: YScale) -> Response:
    """Centre (if there is an intercept) and scale y along its last axis, and weight its rows."""
    if y_scale not in _Y_SCALES:
        raise ValueError(f"y_scale is 'robust' or 'sd', not {y_scale!r}")
    locate, measure = _Y_SCALES[y_scale]
    centre = locate(y, axis=-1, keepdims=True) if intercept else np.zeros_like(y[..., :1])
    deviations = y - centre
    spread = measure(np.abs(deviations))
    spread[spread == 0] = 1  # a constant y is an exact fit in any unit
    return Response(deviations * (root / spread), centre, spread)


def _robust_spread(distances: np.ndarray) -> np.ndarray:
    """The median absolute deviation; where that is zero, the median of the others."""
    n = distances.shape[-1]
    ordered = np.sort(distances, axis=-1)
    zeros = (ordered == 0).sum(axis=-1, keepdims=True)
    first = np.where(2 * zeros >= n, np.minimum(zeros, n - 1), 0)
    middle = np.concatenate([(first + n - 1) // 2, (first + n) // 2], axis=-1)
    return np.take_along_axis(ordered, middle, axis=-1).mean(axis=-1, keepdims=True) / NORMAL_MAD


def _standard_deviation(distances: np.ndarray) -> np.ndarray:
    return np.linalg.norm(distances, axis=-1, keepdims=True) / np.sqrt(distances.shape[-1] - 1)


_Y_SCALES: dict[str, tuple[Callable[..., np.ndarray], Callable[[np.ndarray], np.ndarray]]] = {
    "robust": (np.median, _robust_spread),
    "sd": (np.mean, _standard_deviation),
}
