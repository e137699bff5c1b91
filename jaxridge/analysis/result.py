"""The result of `fit`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from jaxridge.analysis import diagnostics
from jaxridge.analysis.bootstrap import Bootstrap, bootstrap
from jaxridge.analysis.observations import Observations
from jaxridge.analysis.runs import Run
from jaxridge.analysis.summary import Summary, summarise
from jaxridge.bases.status import Status
from jaxridge.spelling import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model, in the data's own units. Only `k`, `q` and `mse` are in standardised ones."""

    _run: Run

    @property
    def estimator(self) -> str:
        """The name of the estimator that was used."""
        return self._run.estimator.name

    @property
    def coef(self) -> pd.Series:
        """The slopes, by name."""
        return pd.Series(self._estimates[1:], self._data.encoder.names, name="coef")

    @property
    def intercept(self) -> float:
        """The intercept, or 0 if none was fitted."""
        return float(self._estimates[0])

    @property
    def k(self) -> float:
        """The ridge parameter, on z-scored columns."""
        return float(self._run.solution.k)

    @property
    def q(self) -> float:
        """The second parameter, which multiplies all the slopes."""
        return float(self._run.solution.q)

    @property
    def mse(self) -> float:
        """The plug-in MSE. It takes the unshrunk fit for the truth, so it is no measure of risk."""
        return float(self._run.solution.mse)

    @property
    def scale(self) -> float:
        """The scale of the base fit's residuals, for a row of inverse-variance weight 1."""
        unit = self._run.standardised.response.spread[0]
        precision = np.average(self._data.precisions, weights=self._data.counts)
        return float(self._run.base.scale * unit * np.sqrt(precision))

    @property
    def status(self) -> Status:
        """`OK` or `EXACT_FIT`: any other outcome makes `fit` raise."""
        return Status(int(self._run.solution.status))

    @property
    def fitted(self) -> pd.Series:
        """The fitted value of each row."""
        return self._line(self._data.X, self._data.offset, self._data.index)

    @property
    def residuals(self) -> pd.Series:
        """y minus the fitted value."""
        return (self._data.y - self.fitted).rename("residual")

    @property
    def weights(self) -> pd.Series:
        """The weight from 0 to 1 that the robust fit gave each row."""
        return pd.Series(self._run.base.weights, self._data.index, name="weight", copy=True)

    @property
    def dropped(self) -> pd.Index:
        """The rows that were left out for a missing value."""
        return self._data.dropped

    def predict(self, new: Any) -> pd.Series:
        """The fitted line at new rows. Named columns are matched by name, others by position."""
        encoder = self._data.encoder
        frame = encoder.select(new)
        return self._line(encoder.encode(frame), encoder.offset(frame), frame.index)

    def tidy(self, part: Literal["terms", "fit", "rows"] = "terms") -> pd.DataFrame:
        """A table of the "terms", of the whole "fit" in one row, or of the data's "rows".

        - terms: `estimate`; the `unshrunk` base fit and its `std_error`; `vif`.
        - fit: `k`, `q`, `scale`, `status`, `iterations`, `condition_number` and the like.
        - rows: `fitted`, `residual`, `weight`, `leverage`, `down_weighted`, `high_leverage`.
        """
        tables = {"terms": self._terms, "fit": self._overall, "rows": self._rows}
        if part not in tables:
            raise ValueError(f"part is 'terms', 'fit' or 'rows', not {part!r}")
        return tables[part]()

    def summary(self, intervals: pd.DataFrame | None = None) -> Summary:
        """The fit as text, which a notebook shows as tables; with any `bootstrap().intervals()`."""
        terms, notes = self._terms(), [f"Note: {caution}." for caution in self.cautions]
        if intervals is not None:
            terms = terms.join(intervals[["lower", "upper"]])
        if diagnostics.is_saturated(self._run):
            notes.append(
                "With so few rows the fit can pass through nearly all of them, so the scale says "
                "little about the errors; `compare` measures those."
            )
        if len(self.dropped):
            notes.append(f"Rows left out for a missing value: {listed(self.dropped)}.")
        return summarise(terms, self._overall().iloc[0], self._rows(), notes)

    def bootstrap(self, resamples: int = 2000, seed: int = 0) -> Bootstrap:
        """Refit on resampled errors, with k and q estimated afresh each time, in one batch."""
        return bootstrap(self._run, self._term_names, resamples, seed)

    def plot_trace(self, ax: "Axes | None" = None) -> "Axes":
        """The slopes of ridge on this fit's base against k, with this fit's own marked."""
        from jaxridge.analysis import plots

        spread = self._geometry.spread
        k, path = diagnostics.ridge_path(self._run, self._geometry.eigenvalues)
        table = pd.DataFrame(path * spread, k, self.coef.index)
        return plots.trace(table, self.coef * spread, self.k, self._data.response, ax)

    def plot_residuals(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against fitted values, coloured by weight."""
        from jaxridge.analysis import plots

        return plots.residuals(self._rows(), ax)

    def plot_coefficients(
        self, intervals: pd.DataFrame | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """The slopes with intervals: by default those of `bootstrap().intervals()`."""
        from jaxridge.analysis import plots

        if self.coef.empty:
            raise ValueError("there are no slopes to plot")
        intervals = self.bootstrap().intervals() if intervals is None else intervals
        slopes = intervals.iloc[int(self._data.intercept) :]
        table = slopes.mul(self._geometry.spread, axis=0)
        return plots.coefficients(table, self._data.response, ax)

    @cached_property
    def cautions(self) -> list[str]:
        """What `fit` warned of."""
        names, found = self._data.encoder.names, []
        constant, dependent = diagnostics.redundant_columns(self._run)
        for row, column in diagnostics.remote_cells(self._run):
            found.append(
                f"row {self._data.index[row]}, column {names[column]!r} is so far from the other "
                "rows that it steers the fit; check that it is real"
            )
        if empty := [term for term, at in self._data.encoder.terms.items() if not at]:
            found.append(f"a factor with one level is constant, and is left out: {listed(empty)}")
        if constant.any():
            found.append(f"constant columns get the slope 0: {listed(names[constant])}")
        if dependent.any():
            found.append(
                f"the columns {listed(names[dependent])} are linearly dependent, so their "
                "slopes are the minimum-norm ones and mean nothing singly"
            )
        if self.status == Status.EXACT_FIT and self.weights.min() < diagnostics.LOW_WEIGHT:
            ignored = self.weights < diagnostics.LOW_WEIGHT
            found.append(
                f"{(~ignored).sum()} of {len(ignored)} rows lie exactly on the fit, which leaves "
                f"no spread to judge the others by, so it ignores {listed(ignored.index[ignored])}"
            )
        return found

    def __repr__(self) -> str:
        n, p = self._data.X.shape
        return f"<Fit of {self._data.response} by {self.estimator}: n = {n}, p = {p}>"

    @property
    def _data(self) -> Observations:
        return self._run.data

    @cached_property
    def _estimates(self) -> np.ndarray:
        return self._run.standardised.restore(self._run.solution.coef)

    @cached_property
    def _geometry(self) -> diagnostics.Geometry:
        return diagnostics.geometry(self._run)

    @property
    def _term_names(self) -> pd.Index:
        return pd.Index(
            [INTERCEPT] * self._data.intercept + [*self._data.encoder.names], name="term"
        )

    def _line(self, X: np.ndarray, offset: np.ndarray, index: pd.Index) -> pd.Series:
        return pd.Series(
            offset + self._estimates[0] + X @ self._estimates[1:], index, name="fitted"
        )

    def _terms(self) -> pd.DataFrame:
        base, absent = self._run.unshrunk, np.full_like(self._estimates, np.nan)
        table = {
            "estimate": self._estimates,
            "unshrunk": base.standardised.restore(base.base.coef) if base else absent,
            "std_error": np.sqrt(np.diag(diagnostics.covariance(base))) if base else absent,
            "vif": np.append(np.nan, self._geometry.vif),
        }
        return pd.DataFrame(table).iloc[1 - self._data.intercept :].set_axis(self._term_names)

    def _overall(self) -> pd.DataFrame:
        facts = {
            "estimator": self.estimator,
            "response": self._data.response,
            "rows": round(self._data.counts.sum()),
            "predictors": self._data.X.shape[1],
            "k": self.k,
            "q": self.q,
            "plug_in_mse": self.mse,
            "scale": self.scale,
            "status": self.status.name,
            "iterations": int(self._run.base.iterations),
            "condition_number": self._geometry.condition_number,
        }
        return pd.DataFrame([facts])

    def _rows(self) -> pd.DataFrame:
        weights, leverage = self.weights.to_numpy(), self._geometry.leverage
        typical = np.average(leverage, weights=self._data.counts)
        table = {
            "fitted": self.fitted.to_numpy(),
            "residual": self.residuals.to_numpy(),
            "weight": weights,
            "leverage": leverage,
            "down_weighted": weights < diagnostics.LOW_WEIGHT,
            "high_leverage": leverage > diagnostics.HIGH_LEVERAGE * typical,
        }
        return pd.DataFrame(table, self._data.index)
