"""A regression in the standard units that the core takes, and the way back to the user's."""

from dataclasses import dataclass

import numpy as np

from jaxridge.analysis.observations import Observations
from jaxridge.analysis.scaling import (
    Response,
    Scaling,
    YScale,
    independent_columns,
    standardize_y,
    z_score,
)
from jaxridge.bases.base import Options
from jaxridge.bases.rows import Rows
from jaxridge.estimators.estimator import Estimator


@dataclass(frozen=True)
class Standardised:
    """Rows scaled by their precision; columns centred, scaled and, unless asked, independent."""

    design: np.ndarray
    response: Response
    counts: np.ndarray
    row_scale: np.ndarray  # square roots of the inverse-variance weights, with mean square 1
    intercept: bool
    options: Options
    scaling: Scaling
    y_scale: YScale
    middle: np.ndarray
    per_unit: np.ndarray  # 1 / spread for each column, or 0 for a constant one
    rotation: np.ndarray | None  # a row for each independent direction, if columns are dependent
    levels: np.ndarray | None  # from a column for every level to the intercept and X's columns
    offset: np.ndarray | None  # where it cannot be taken from y
    precisions: np.ndarray | None  # where the rows cannot be scaled by them

    @property
    def batch(self) -> Rows:
        """As a batch of one."""
        counts = None if (self.counts == 1).all() and self.precisions is None else self.counts
        parts = self.design, self.response.values, counts, self.offset, self.precisions
        return Rows(*(None if x is None else x[None] for x in parts))

    @property
    def keeps_columns(self) -> bool:
        """Whether the core sees the user's columns one for one."""
        return self.rotation is None and self.levels is None and bool(self.per_unit.all())

    def suits(self, estimator: Estimator) -> bool:
        """False for a `coef` that would take other columns for the user's."""
        return estimator.coef is None or self.keeps_columns

    def require_suited(self, estimator: Estimator) -> None:
        """Raise ValueError unless it `suits` the estimator."""
        if not self.suits(estimator):
            raise ValueError(
                f"{estimator.name!r} knows the columns by their places, so none may be constant or "
                "depend on others, and on a penalised base none may be categorical"
            )

    def to_units(self, coef: np.ndarray) -> np.ndarray:
        """The linear part of `restore`, for each unit of y's spread."""
        first, varies = int(self.intercept), self.per_unit > 0
        slopes = np.zeros((*coef.shape[:-1], len(varies)))
        own = coef[..., first:]
        slopes[..., varies] = own if self.rotation is None else own @ self.rotation
        slopes *= self.per_unit
        if self.levels is None:
            restored = np.concatenate([np.zeros_like(coef[..., :1]), slopes], axis=-1)
        else:
            restored = slopes @ self.levels.T
        restored[..., 0] += coef[..., :first].sum(axis=-1) - slopes @ self.middle
        return restored

    def restore(self, coef: np.ndarray, response: Response | None = None) -> np.ndarray:
        """The core's coefficients, along the last axis, as the intercept and then the slopes."""
        response = response or self.response
        restored = self.to_units(coef) * response.spread
        restored[..., :1] += response.centre
        return restored


def standardise(
    data: Observations,
    counts: np.ndarray,
    y_scale: YScale,
    as_they_are: bool = False,
    scaling: Scaling = "z",
) -> Standardised:
    """The data in standard units, with each row counting so often; a fold has some at zero.

    Columns `as_they_are` stay dependent if they are, and a factor has one for every level.
    """
    if counts.sum() <= 1 or np.count_nonzero(counts) < 2:
        raise ValueError("a fit needs more than 1 sample: there is one usable row")
    levels = data.encoder.every_level if as_they_are else None
    X = data.X if levels is None else levels[0] + data.X @ levels[1:]
    is_linear, row_scale = data.distribution.is_linear, np.ones(len(X))
    if is_linear:
        row_scale = np.sqrt(data.precisions * (counts.sum() / (counts @ data.precisions)))
    used = slice(None) if counts.all() else counts > 0
    seen = X[used], row_scale[used], counts[used], data.intercept
    columns, rotation = (z_score(*seen), None) if as_they_are else independent_columns(*seen)
    if X.shape[1] and not columns.varies.any():
        raise ValueError("every predictor is constant")

    varies, first = columns.varies, int(data.intercept)
    stretch, middle = columns.stretch(scaling), columns.middle * (scaling != "none")
    per_unit = varies * stretch / np.where(varies, columns.spread, 1)
    if rotation is not None and scaling == "none":
        rotation = np.linalg.qr((rotation * stretch[varies]).T).Q.T
    scaled = X - middle
    scaled *= per_unit
    scaled = scaled if varies.all() else scaled[:, varies]
    scaled = scaled if rotation is None else scaled @ rotation.T
    design = np.column_stack([np.ones((len(X), first)), scaled])
    design *= row_scale[:, None]
    response = Response(data.y, np.zeros(1), np.ones(1))
    if is_linear:
        response = standardize_y(data.target, row_scale, counts, data.intercept, y_scale)
    # Rotated columns must keep their lengths. A lone intercept is the core's one column.
    options = Options(first, rotation is None and scaling == "z") if X.shape[1] else Options()
    return Standardised(
        design=design,
        response=response,
        counts=counts,
        row_scale=row_scale,
        intercept=data.intercept,
        options=options._replace(distribution=data.distribution),
        scaling=scaling,
        y_scale=y_scale,
        middle=middle,
        per_unit=per_unit,
        rotation=rotation,
        levels=levels,
        offset=None if is_linear or not data.offset.any() else data.offset,
        precisions=None if is_linear or (data.precisions == 1).all() else data.precisions,
    )
