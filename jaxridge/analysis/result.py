"""The result of `fit`."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from jaxridge.analysis import diagnostics, shrunken
from jaxridge.analysis.bootstrap import Bootstrap, bootstrap
from jaxridge.analysis.cautions import cautions, notes
from jaxridge.analysis.contrasts import INTERCEPT, named_places
from jaxridge.analysis.glm.responses import has_trials
from jaxridge.analysis.inference import LEVEL, Estimates, Inference, Test, obstacle, require_level
from jaxridge.analysis.observations import Observations, by_row, offset_of
from jaxridge.analysis.prediction import observation_bounds
from jaxridge.analysis.runs import Run
from jaxridge.analysis.summary import Summary, summarise
from jaxridge.bases.status import Status
from jaxridge.running.elementwise import evaluate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ON_THE_LINK = ["estimate", "unshrunk", "lower", "upper"]
_SCALES = {"identity": "{}", "logit": "the log-odds of {}", "log": "the log of the mean {}"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model, in the data's own units. Only `k`, `q` and `mse` are in standardised ones."""

    _run: Run

    @property
    def estimator(self) -> str:
        """The name of the estimator that was used."""
        return self._run.estimator.name

    @property
    def distribution(self) -> str:
        """That of the response."""
        return self._data.distribution.name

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
        """The ridge parameter, on the columns as `scaling` left them."""
        return float(self._run.solution.k)

    @property
    def q(self) -> float:
        """The factor that multiplies all the slopes."""
        return float(self._run.solution.q)

    @property
    def d(self) -> float:
        """The second parameter of a family such as Liu's; NaN for any other."""
        return float(self._run.solution.d)

    @property
    def mse(self) -> float:
        """The plug-in MSE. It takes the unshrunk fit for the truth, so it is no measure of risk."""
        return float(self._run.solution.mse)

    @property
    def scale(self) -> float:
        """The scale of the base fit's residuals, for a row of inverse-variance weight 1."""
        return self._run.scale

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

    @property
    def covariance(self) -> pd.DataFrame:
        """That of the unshrunk coefficients, intercept first; or else NaN, with a warning."""
        if reason := obstacle(self._run):
            warnings.warn(f"there is no covariance: {reason}", stacklevel=2)
            return pd.DataFrame(np.nan, self._term_names, self._term_names)
        values = self._inference.covariance[self._shown, self._shown]
        return pd.DataFrame(values, self._term_names, self._term_names)

    def predict(self, new: Any, offset: Any = None) -> pd.Series:
        """The fitted mean at new rows. Named columns are matched by name, others by position.

        `offset` is the whole offset of the new rows: a number, a vector or a column's name. Without
        it, they are read as `fit` read its own, from the formula or a column.
        """
        return self._line(*self._encoded(new, offset))

    def predict_interval(
        self,
        new: Any,
        level: float = LEVEL,
        kind: Literal["observation", "mean"] = "observation",
        *,
        inverse_variance_weights: Any = 1.0,
        offset: Any = None,
        trials: Any = None,
    ) -> pd.DataFrame:
        """`predicted`, with `lower` and `upper` bounds for a new "observation" or for its "mean".

        The bounds are the unshrunk fit's, stretched to `predicted` if shrinkage has moved that
        outside. They are NaN for a row whose mean the data do not determine. The weights are the
        new rows' own: one number, or one for each row. Given a binomial row's number of `trials`,
        the three columns count successes.
        """
        require_level(level)
        if kind not in ("observation", "mean"):
            raise ValueError(f"kind is 'observation' or 'mean', not {kind!r}")
        X, offset, index = self._encoded(new, offset)
        precisions = np.asarray(inverse_variance_weights, float)
        if trials is not None:
            precisions = by_row(trials, "trials", new)
            if not has_trials(self._data.distribution) or self._data.distribution.is_own:
                raise ValueError("trials are for the distributions 'binomial' and 'quasibinomial'")
            if not ((precisions >= 1) & (precisions % 1 == 0)).all():
                raise ValueError("trials must be whole numbers from 1 up")
        if precisions.shape not in ((), (len(X),)) or (precisions <= 0).any():
            raise ValueError("inverse_variance_weights must be above 0: one, or one for each row")
        means = self._inference.estimates(np.column_stack([np.ones(len(X)), X]))
        lower, upper = self._bounds(means, offset, level, kind, precisions)
        predicted = self._line(X, offset, index).to_numpy()
        table = {
            "predicted": predicted,
            "lower": np.minimum(lower, predicted),
            "upper": np.maximum(upper, predicted),
        }
        return pd.DataFrame(table, index).mul(
            1 if trials is None else precisions + 0 * lower, axis=0
        )

    def test(self, terms: Any) -> Test:
        """Whether a term, or each of a list, has no effect while the others stay in the model.

        A term is all the columns of a factor, an interaction or a curve, or one coefficient.
        """
        places = named_places(self._data, terms)
        return self._inference.test(places)

    def tidy(
        self,
        part: Literal["terms", "shrunken", "fit", "rows"] = "terms",
        *,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """A table of the "terms", of the whole "fit" in one row, or of the data's "rows".

        - terms: `estimate`; the `unshrunk` fit with its `std_error`, `p_value` and 95% `lower` and
          `upper` bounds, or NaN where there is no honest figure; `vif`. With `exponentiate`, the
          estimates and bounds are odds or rate ratios; `std_error` stays that of their logarithms.
        - shrunken: `estimate`, and its `std_error` at the fit's k. That ignores the bias.
        - fit: `k`, `q`, `r_squared`, `residual_scale`, `log_likelihood`, `aic`, `status` and the
          like. Only unshrunk maximum likelihood has an AIC.
        - rows: `fitted`, `residual`, `weight`, `leverage`, `down_weighted`, `high_leverage`.
        """
        tables = {
            "terms": self._terms,
            "shrunken": self._shrunken,
            "fit": self._overall,
            "rows": self._rows,
        }
        if part not in tables:
            raise ValueError(f"part is 'terms', 'shrunken', 'fit' or 'rows', not {part!r}")
        table, link = tables[part](), self._data.distribution.link
        if exponentiate and (part != "terms" or link.ratio is None):
            raise ValueError(
                "exponentiate gives ratios of the terms under a log, logit or cloglog link, but "
                f"this is the table {part!r} under the {link.name} link"
            )
        if exponentiate:
            with np.errstate(over="ignore"):
                table[_ON_THE_LINK] = np.exp(table[_ON_THE_LINK])
        return table

    def summary(
        self, intervals: pd.DataFrame | None = None, *, exponentiate: bool = False
    ) -> Summary:
        """The fit as text, which a notebook shows as tables; with any `bootstrap().intervals()`."""
        terms, lines = self.tidy(exponentiate=exponentiate), notes(self._run, self.cautions)
        if exponentiate:
            ratio = self._data.distribution.link.ratio
            lines.insert(1, f"The slopes are {ratio}s; the errors are those of their logarithms.")
        if intervals is not None:
            intervals = np.exp(intervals) if exponentiate else intervals
            terms = terms.assign(lower=intervals.lower, upper=intervals.upper)
            lines.insert(1, "The lower and upper bounds are the bootstrap's.")
        return summarise(terms, self._overall().iloc[0], self._rows(), lines)

    def bootstrap(self, resamples: int = 2000, seed: int = 0) -> Bootstrap:
        """Refit on resampled errors, with k and q estimated afresh each time, in one batch."""
        return bootstrap(self._run, self._term_names, resamples, seed)

    def plot_trace(self, ax: "Axes | None" = None) -> "Axes":
        """The slopes of ridge on this fit's base against k, with this fit's own marked."""
        from jaxridge.analysis import plots

        spread = self._geometry.spread
        k, path = diagnostics.ridge_path(self._run, self._geometry.eigenvalues)
        table = pd.DataFrame(path * spread, k, self.coef.index)
        return plots.trace(table, self.coef * spread, self.k, self._on_the_link, ax)

    def plot_residuals(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against fitted values, coloured by weight."""
        from jaxridge.analysis import plots

        return plots.residuals(self._rows(), ax)

    def plot_coefficients(
        self, intervals: pd.DataFrame | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """The slopes with intervals: those of `tidy()`, or of a `bootstrap().intervals()`."""
        from jaxridge.analysis import plots

        if self.coef.empty:
            raise ValueError("there are no slopes to plot")
        if intervals is None and (reason := obstacle(self._run)):
            raise ValueError(f"there are no intervals to plot: {reason}")
        intervals = self._terms() if intervals is None else intervals
        slopes = intervals[["estimate", "lower", "upper"]].iloc[int(self._data.intercept) :]
        table = slopes.mul(self._geometry.spread, axis=0)
        return plots.coefficients(table, self._on_the_link, ax)

    @cached_property
    def cautions(self) -> list[str]:
        """What `fit` warned of."""
        return cautions(self._run)

    def __repr__(self) -> str:
        n, p = self._data.X.shape
        return f"<Fit of {self._data.response} by {self.estimator}: n = {n}, p = {p}>"

    @property
    def _data(self) -> Observations:
        return self._run.data

    @property
    def _on_the_link(self) -> str:
        """What a slope changes, in words."""
        link = self._data.distribution.link.name
        return _SCALES.get(link, f"the {link} link of {{}}").format(self._data.response)

    @cached_property
    def _estimates(self) -> np.ndarray:
        return self._run.standardised.restore(self._run.solution.coef)

    @cached_property
    def _geometry(self) -> diagnostics.Geometry:
        return diagnostics.geometry(self._run)

    @cached_property
    def _inference(self) -> Inference:
        unshrunk, reason = self._run.unshrunk, obstacle(self._run)
        if unshrunk is None or reason:
            raise ValueError(f"there is no honest test or interval: {reason}")
        return Inference(unshrunk)

    @property
    def _shown(self) -> slice:
        """The places of the terms among the intercept and the slopes."""
        return slice(1 - self._data.intercept, None)

    @property
    def _term_names(self) -> pd.Index:
        return pd.Index(
            [INTERCEPT] * self._data.intercept + [*self._data.encoder.names], name="term"
        )

    def _encoded(self, new: Any, offset: Any) -> tuple[np.ndarray, np.ndarray, pd.Index]:
        encoder = self._data.encoder
        encoder = encoder if offset is None else encoder.without_offsets()
        frame = encoder.select(new)
        return encoder.encode(frame), offset_of(self._data, new, frame, offset), frame.index

    def _line(self, X: np.ndarray, offset: np.ndarray, index: pd.Index) -> pd.Series:
        means = evaluate(self._data.distribution, "mean", self._linear(X, offset))
        return pd.Series(means, index, name="fitted")

    def _linear(self, X: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return offset + self._estimates[0] + X @ self._estimates[1:]

    def _bounds(
        self, means: Estimates, offset: np.ndarray, level: float, kind: str, precisions: np.ndarray
    ) -> Any:
        if kind == "mean":
            return offset + means.bounds(level)
        return offset + observation_bounds(self._inference.run, means, level, precisions)

    def _closeness(self) -> dict[str, Any]:
        return diagnostics.closeness(self._run, self.residuals.to_numpy(), self._geometry)._asdict()

    def _log_likelihood(self) -> float:
        """At the variance that makes it largest."""
        data, n = self._data, self._data.counts.sum()
        unit = self._run.standardised.response.spread[0]  # so that no square overflows
        variance = data.counts @ (data.precisions * (self.residuals.to_numpy() / unit) ** 2) / n
        with np.errstate(divide="ignore"):
            per_row = (1 + np.log(2 * np.pi * variance)) / 2 + np.log(unit)
        return float(data.counts @ np.log(data.precisions) / 2 - n * per_row)

    def _null_deviance(self) -> float:
        data, weights = self._data, self._data.counts * self._data.precisions
        deviations = data.target - data.intercept * np.average(data.target, weights=weights)
        with np.errstate(over="ignore"):
            return float(weights @ deviations**2)

    def _likelihood(self) -> dict[str, float]:
        data, value = self._data, self._log_likelihood()
        is_maximum = self._run.own_base.is_likelihood and not self._run.estimator.shrinks
        parameters = data.intercept + len(self._geometry.eigenvalues) + data.distribution.dispersed
        aic = 2 * (parameters - value) if is_maximum else np.nan
        return {"null_deviance": self._null_deviance(), "log_likelihood": value, "aic": aic}

    def _terms(self) -> pd.DataFrame:
        base = self._run.unshrunk
        inferred: list[Any] = [np.nan] * 4
        if obstacle(self._run) is None:
            found = self._inference.estimates(np.eye(len(self._estimates)))
            p_value = np.nan if self._inference.is_exact else found.p_value
            inferred = [found.std_error, p_value, *found.bounds()]
        table = {
            "estimate": self._estimates,
            "unshrunk": base.standardised.restore(base.base.coef) if base else np.nan,
            **dict(zip(("std_error", "p_value", "lower", "upper"), inferred, strict=True)),
            "vif": np.append(np.nan, self._geometry.vif),
        }
        return pd.DataFrame(table).iloc[self._shown].set_axis(self._term_names)

    def _shrunken(self) -> pd.DataFrame:
        columns = {"estimate": self._estimates, "std_error": shrunken.shrunken_errors(self._run)}
        table = pd.DataFrame(columns).iloc[self._shown].set_axis(self._term_names)
        table.attrs["note"] = shrunken.NOTE
        return table

    def _overall(self) -> pd.DataFrame:
        facts = {
            "estimator": self.estimator,
            "response": self._data.response,
            "rows": round(self._data.counts.sum()),
            "predictors": self._data.X.shape[1],
            "k": self.k,
            "q": self.q,
            **({} if np.isnan(self.d) else {"d": self.d}),
            "plug_in_mse": self.mse,
            "scale": self.scale,
            **self._closeness(),
            **self._likelihood(),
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
