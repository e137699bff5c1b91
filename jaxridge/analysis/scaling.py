"""Centring and scaling X and y, in ways that one absurd value cannot spoil."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from jaxridge.bases.scales import NORMAL_MAD

Scaling = Literal["z", "unit", "none"]
YScale = Literal["robust", "sd", "none"]
_FAR = 100  # robust spreads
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


@dataclass(frozen=True)
class Columns:
    """X, z-scored, with each row times the root of its count. `z` has no constant columns."""

    z: np.ndarray
    n: float
    middle: np.ndarray
    spread: np.ndarray
    varies: np.ndarray
    rounding: np.ndarray  # of one entry in each column of z

    def directions(self) -> Directions:
        """Factorise z. A direction no longer than the rounding in its columns is null."""
        left, values, right = np.linalg.svd(self.z, full_matrices=False)
        real = values > np.sqrt(self.n * (right**2 @ self.rounding**2))
        return Directions(left[:, real], values[real], right[real])

    def stretch(self, scaling: Scaling) -> np.ndarray:
        """The factor that takes each z-scored column to that scaling."""
        ones = np.ones_like(self.spread)
        return {"z": ones, "unit": ones / np.sqrt(self.n - 1), "none": self.spread}[scaling]

    def clearly_independent(self) -> bool:
        """A test that costs much less than `directions`."""
        if self.z.shape[1] >= len(self.z):
            return False
        eigenvalues = np.linalg.eigvalsh(self.z.T @ self.z)
        return eigenvalues[0] > max(
            _WELL_CONDITIONED * eigenvalues[-1], self.n * self.rounding.max() ** 2
        )


def z_score(X: np.ndarray, row_scale: np.ndarray, counts: np.ndarray, intercept: bool) -> Columns:
    """Centre X (if there is an intercept) and scale it, with each row scaled and counted."""
    middle, n = _middle(X) * intercept, counts.sum()
    z = X - middle
    z *= row_scale[:, None]
    magnitude = np.maximum(z.max(axis=0), -z.min(axis=0)) + np.abs(middle)
    z /= np.where(magnitude > 0, magnitude, 1)  # so that no square overflows
    z *= np.sqrt(counts)[:, None]
    if intercept:
        ones = row_scale * np.sqrt(counts)
        z -= np.outer(ones, ones @ z / (ones @ ones))
    spread = np.sqrt(np.einsum("ij,ij->j", z, z) / (n - 1))
    varies = spread > _ROUNDING
    z = z if varies.all() else z[:, varies]
    z /= spread[varies]
    return Columns(z, n, middle, spread * magnitude, varies, _ROUNDING / spread[varies])


def independent_columns(
    X: np.ndarray, row_scale: np.ndarray, counts: np.ndarray, intercept: bool
) -> tuple[Columns, np.ndarray | None]:
    """`z_score`; and if the columns are dependent, a row for each direction that they span."""
    columns = z_score(X, row_scale, counts, intercept)
    if not columns.varies.any() or columns.clearly_independent():
        return columns, None
    # One absurd row can make all the columns look alike. Pulling it in leaves the rank as it is.
    remoteness = np.max(robust_distances(X) / _FAR, axis=1, initial=1)
    columns = z_score(X, row_scale / remoteness, counts, intercept)
    return columns, None if columns.clearly_independent() else columns.directions().right


def is_dependent(directions: np.ndarray) -> np.ndarray:
    """True for each column that is a combination of others, given the directions that they span."""
    return (directions**2).sum(axis=0) < 1 - 1e-10


def robust_distances(X: np.ndarray) -> np.ndarray:
    """Each value's distance from the middle of its column, in robust spreads."""
    distances = np.abs(X - _middle(X))
    sample = _sample(distances).T
    typical = _robust_spread(sample, np.ones(sample.shape[1]))[:, 0]
    distances /= np.where(typical > 0, typical, np.inf)
    return distances


def _middle(X: np.ndarray) -> np.ndarray:
    # Unlike the mean, a middle value keeps the other rows' digits beside one absurd row.
    sample = _sample(X)
    return np.sort(sample, axis=0)[len(sample) // 2]


def _sample(X: np.ndarray) -> np.ndarray:
    return X[:: 1 + len(X) // 2000]


def chosen_y_scale(scaling: Scaling, y_scale: YScale | None) -> YScale:
    """Check both choices. Unless told otherwise, y is scaled only beside z-scored columns."""
    if scaling not in get_args(Scaling):
        raise ValueError(f"scaling is 'z', 'unit' or 'none', not {scaling!r}")
    if y_scale not in (None, *get_args(YScale)):
        raise ValueError(f"y_scale is 'robust' or 'sd', or 'none' to leave y be, not {y_scale!r}")
    return y_scale or ("robust" if scaling == "z" else "none")


def standardize_y(
    y: np.ndarray, row_scale: np.ndarray, counts: np.ndarray, intercept: bool, y_scale: YScale
) -> Response:
    """Centre (if there is an intercept) and scale y along its last axis, and scale its rows."""
    if y_scale == "none":
        return Response(y * row_scale, np.zeros_like(y[..., :1]), np.ones_like(y[..., :1]))
    locate, measure = _Y_SCALES[y_scale]
    centre = locate(y, counts) if intercept else np.zeros_like(y[..., :1])
    deviations = y - centre
    spread = measure(np.abs(deviations), counts)
    spread[spread == 0] = 1  # a constant y is an exact fit in any unit
    return Response(deviations * (row_scale / spread), centre, spread)


def _median(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Along the last axis, which stays, with each value as often as it counts."""
    if (counts == 1).all():
        ordered, n = np.sort(values, axis=-1), values.shape[-1]
        return (ordered[..., (n - 1) // 2, None] + ordered[..., n // 2, None]) / 2
    counts = np.broadcast_to(counts, values.shape)
    order = np.argsort(values, axis=-1)
    reached = np.take_along_axis(counts, order, -1).cumsum(axis=-1)
    half = reached[..., -1:] / 2
    places = [np.sum(reached < half * share, -1, keepdims=True) for share in (1 - 1e-9, 1 + 1e-9)]
    middle = np.take_along_axis(order, np.concatenate(places, axis=-1), -1)
    return np.take_along_axis(values, middle, -1).mean(axis=-1, keepdims=True)


def _robust_spread(distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The median absolute deviation; where half of them are zero, the median of the others."""
    is_zero = distances == 0
    crowded = 2 * (is_zero @ counts)[..., None] >= counts.sum()
    return (
        _median(distances, counts * ~(crowded & is_zero) if crowded.any() else counts) / NORMAL_MAD
    )


def _mean(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (values @ counts / counts.sum())[..., None]


def _standard_deviation(distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(distances * np.sqrt(counts), axis=-1, keepdims=True)
    return lengths / np.sqrt(counts.sum() - 1)


_Y_SCALES: dict[str, tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]] = {
    "robust": (_median, _robust_spread),
    "sd": (_mean, _standard_deviation),
}
