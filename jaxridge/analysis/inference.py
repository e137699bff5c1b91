"""Standard errors, tests and intervals, from an unshrunk fit's `coef`, `covariance` and `dof`.

Where the fit names the `sources` of its covariance, each contrast has its own degrees of freedom.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxridge.analysis.contrasts import determined_among, is_determined
from jaxridge.analysis.runs import Run
from jaxridge.bases.base import Sources
from jaxridge.bases.status import Status

LEVEL = 0.95
_MOST_SOURCES = 200  # rows, besides a few for each column; the others' noise is negligible
_CELLS_AT_ONCE = 4_000_000


class Test(NamedTuple):
    """An F test that coefficients are all zero, on `df` and `residual_df` degrees of freedom."""

    statistic: float
    df: int
    residual_df: float
    p_value: float


class Estimates(NamedTuple):
    """Of contrasts, in y's units. `dof` is NaN for one that the data do not determine."""

    value: np.ndarray
    std_error: np.ndarray
    dof: np.ndarray

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, for the value 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return _upper_tail((self.value / self.std_error) ** 2, 1, self.dof)

    def bounds(self, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray]:
        """Those of Student's interval."""
        reach = critical_value(self.dof, level) * self.std_error
        return self.value - reach, self.value + reach


def obstacle(run: Run) -> str | None:
    """Why the run has no honest standard errors, if it has none."""
    n, p = run.data.counts.sum(), run.data.X.shape[1] + run.data.intercept
    unshrunk = run.unshrunk
    if unshrunk is not None and Inference(unshrunk).is_exact and unshrunk.base.weights.min() < 0.5:
        return "most rows lie exactly on the fit, so nothing tells the size of the errors"
    if unshrunk is not None and np.isfinite(unshrunk.base.covariance).all():
        return None
    if n <= p:
        return f"{n:g} rows are too few for an unshrunk fit of {p} coefficients"
    if not run.data.distribution.is_linear:
        return "the unshrunk fit has no finite root, as happens under separation"
    if run.estimator.base.unshrunk() is None:
        return f"the {run.estimator.name} fit has a penalty inside, and no unshrunk fit"
    return "the rows that count do not determine an unshrunk fit"


@dataclass(frozen=True)
class Inference:
    """What a run without a penalty says of contrasts. The core's units keep the most digits."""

    run: Run

    @property
    def is_exact(self) -> bool:
        """Whether the errors are mere rounding, against which nothing can be tested."""
        return self.run.base.status == Status.EXACT_FIT

    @property
    def covariance(self) -> np.ndarray:
        """That of the intercept and the slopes."""
        root = self._to_core @ self._root * self._unit
        return root @ root.T

    def estimates(self, contrasts: np.ndarray) -> Estimates:
        """Each contrast's value, standard error and degrees of freedom."""
        core, response = contrasts @ self._to_core, self.run.standardised.response
        value = core @ self.run.base.coef * self._unit + contrasts[:, 0] * response.centre
        std_error = np.linalg.norm(core @ self._root, axis=1) * self._unit
        dof = np.where(is_determined(self.run, contrasts), self._dof(core), np.nan)
        return Estimates(value, std_error, dof)

    def test(self, places: np.ndarray) -> Test:
        """Wald's test that the coefficients in these places of a contrast are zero.

        Noise in the covariance is allowed for as in Welch's analysis of variance.
        """
        if self.is_exact:
            raise ValueError("an exact fit has no errors to test against")
        contrasts = determined_among(self.run, places)
        if not len(contrasts):
            raise ValueError(
                "there is nothing to test: these columns are constant, or combinations of others"
            )
        core, df = contrasts @ self._to_core, len(contrasts)
        r = np.linalg.qr((core @ self._root).T).R
        whitened = np.linalg.solve(r.T, self.estimates(contrasts).value / self._unit)
        roughness = 0.0
        if sources := self.run.sources:
            shares = np.sum(np.linalg.qr(sources.influence @ core.T).Q ** 2, axis=1)
            roughness = sources.roughness(shares) / (df * (df + 2))
        statistic = float(whitened @ whitened / df / (1 + 2 * (df - 1) * roughness))
        dof = float(_smaller(self.run.base.dof, 3 * roughness))
        return Test(statistic, df, dof, float(_upper_tail(statistic, df, dof)))

    def _dof(self, core: np.ndarray) -> np.ndarray:
        """Satterthwaite's, for each row of weights on the core's coefficients."""
        if self.run.sources is None:
            return self.run.base.dof
        gram, noisiest = self._noisiest

        def roughness(part: np.ndarray) -> np.ndarray:
            totals = np.sum(part @ gram * part, axis=1, keepdims=True)
            squares = (part @ noisiest.influence.T) ** 2
            return noisiest.roughness(squares / np.where(totals > 0, totals, 1))

        parts = np.array_split(core, 1 + len(core) * len(noisiest.noise) // _CELLS_AT_ONCE)
        return _smaller(self.run.base.dof, np.concatenate([roughness(part) for part in parts]))

    @cached_property
    def _noisiest(self) -> tuple[np.ndarray, Sources]:
        """The Gram matrix of all rows' influence, and the rows that can add most noise."""
        influence, noise = self.run.sources  # type: ignore[misc]
        influence = influence / (np.abs(influence).max() or 1)  # an exact fit's would underflow
        gram = influence.T @ influence
        leverage = np.einsum("ij,ij->i", influence @ np.linalg.pinv(gram), influence)
        rows = np.argsort(-noise * leverage**2)[: _MOST_SOURCES + 4 * len(gram)]
        return gram, Sources(influence[rows], noise[rows])

    @property
    def _unit(self) -> float:
        return float(self.run.standardised.response.spread[0])

    @cached_property
    def _to_core(self) -> np.ndarray:
        """The matrix that turns contrasts into weights on the core's coefficients."""
        return self.run.standardised.to_units(np.eye(len(self.run.base.coef))).T

    @cached_property
    def _root(self) -> np.ndarray:
        """L, where LL' is the covariance of the core's coefficients."""
        covariance = self.run.base.covariance
        sizes = np.sqrt(np.maximum(np.diag(covariance), np.finfo(float).tiny))
        values, vectors = np.linalg.eigh(covariance / sizes / sizes[:, None])
        return sizes[:, None] * vectors * np.sqrt(np.maximum(values, np.finfo(float).eps))


def require_level(level: float) -> None:
    """Refuse a level such as 95."""
    if not 0 < level < 1:
        raise ValueError(f"level is a share between 0 and 1, such as 0.95, not {level}")


def critical_value(dof: np.ndarray | float, level: float) -> np.ndarray:
    """Student's two-sided one."""
    from scipy.special import stdtrit  # slow to import

    return -stdtrit(dof, (1 - level) / 2)


def _smaller(dof: float, roughness: np.ndarray | float) -> np.ndarray:
    """The pooled degrees of freedom, or 1 / roughness if that is less."""
    with np.errstate(divide="ignore"):
        return np.fmin(dof, np.reciprocal(roughness))


def _upper_tail(statistic: np.ndarray | float, df: int, dof: np.ndarray | float) -> np.ndarray:
    from scipy.special import chdtrc, fdtrc

    return np.where(np.isinf(dof), chdtrc(df, df * statistic), fdtrc(df, dof, statistic))
