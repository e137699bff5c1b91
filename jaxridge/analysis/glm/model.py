"""The result of `fit`, where it differs from a linear one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxridge.analysis import diagnostics
from jaxridge.analysis.bootstrap import Bootstrap
from jaxridge.analysis.glm.resampling import reweighting_bootstrap
from jaxridge.analysis.glm.responses import has_trials
from jaxridge.analysis.inference import Estimates, critical_value
from jaxridge.analysis.result import Fit
from jaxridge.running.elementwise import evaluate

SIGNIFICANT = 3  # standard errors of Pearson's χ² / df
HARMLESS = 0.5, 1.2  # the range of it in which no standard error is much off


@dataclass(frozen=True, repr=False, eq=False)
class GlmFit(Fit):
    """A generalised linear model. Coefficients are on the link's scale; predictions are means."""

    @property
    def dispersion(self) -> float:
        """The distribution's d, or 1 if it has none to fit."""
        return self.scale**2

    @property
    def deviance(self) -> float:
        """That of the reported fit over all the rows, outliers included."""
        return self._deviance_at(self._eta)

    def bootstrap(self, resamples: int = 2000, seed: int = 0) -> Bootstrap:
        """Refit with random weights on the rows, with k and q estimated afresh each time."""
        return reweighting_bootstrap(self._run, self._term_names, resamples, seed)

    @cached_property
    def cautions(self) -> list[str]:
        """What `fit` warned of."""
        found, quasi = super().cautions, self._data.distribution.quasi
        if quasi is None or self._run.own_base.allows_any_variance or not self._is_misdispersed:
            return found
        ratio = self._pearson_ratio
        other = "" if has_trials(quasi) or ratio < 1 else " or 'negative_binomial'"
        return [
            *found,
            f"y varies {ratio:.2g} times as much as a {self.distribution} response does, so tests "
            f"and intervals claim too {'much' if ratio > 1 else 'little'}; the default estimator "
            f"allows for it, as does the distribution {quasi.name!r}{other}",
        ]

    @cached_property
    def _eta(self) -> np.ndarray:
        return self._linear(self._data.X, self._data.offset)

    @cached_property
    def _variances(self) -> np.ndarray:
        """Of y, at a dispersion of 1 where that is a factor: as R's χ² / df has them."""
        data = self._data
        by_row = data.unit_dispersion(self.dispersion) / data.precisions
        return np.maximum(evaluate(data.distribution, "variance", self._eta, by_row), 1e-200)

    @cached_property
    def _kept_counts(self) -> np.ndarray:
        return self._data.counts * (self._run.base.weights >= diagnostics.OUTLYING)

    @property
    def _residual_dof(self) -> float:
        dof = self._kept_counts.sum() - self._data.intercept - len(self._geometry.eigenvalues)
        return dof if dof > 0 else np.nan

    @cached_property
    def _pearson_ratio(self) -> float:
        """χ² / df over the rows that are no outliers."""
        kept = self._kept_counts > 0
        squares = self.residuals.to_numpy()[kept] ** 2 / self._variances[kept]
        return float(self._kept_counts[kept] @ squares / self._residual_dof)

    @property
    def _is_misdispersed(self) -> bool:
        """Whether χ² / df is far from 1. Single labels cannot show that."""
        data, ratio = self._data, self._pearson_ratio
        if has_trials(data.distribution) and data.precisions.max() <= 1:
            return False
        # A count with the variance v adds about 2 + 1/v to the variance of χ².
        per_variance = np.minimum(1 / (self._variances * data.precisions**2), 20)
        error = np.sqrt((2 + np.average(per_variance, weights=data.counts)) / self._residual_dof)
        return abs(ratio - 1) > SIGNIFICANT * error and not HARMLESS[0] < ratio < HARMLESS[1]

    def _deviance_at(self, eta: np.ndarray) -> float:
        return float(self._data.counts @ self._data.deviances(eta, self.dispersion))

    def _bounds(
        self, means: Estimates, offset: np.ndarray, level: float, kind: str, precisions: np.ndarray
    ) -> Any:
        means = means._replace(value=means.value + offset)
        if kind == "mean":
            return self._means_at(*means.bounds(level))
        from scipy.special import ndtr

        distribution, dispersion = self._data.distribution, self._inference.run.scale**2
        if distribution.quasi and self._run.own_base.allows_any_variance and self._is_misdispersed:
            distribution, dispersion = distribution.quasi, self._pearson_ratio
        # The critical value is shared between the error of η and y's own noise, by their sizes.
        by_row, critical = dispersion / precisions, critical_value(means.dof, level)
        noise = evaluate(distribution, "information", means.value, by_row) ** -0.5
        total = np.hypot(means.std_error, noise)
        shift, tail = critical * means.std_error**2 / total, ndtr(-critical * noise / total)
        tail = np.maximum(np.minimum(tail, 0.5), 1e-9)
        centres = self._means_at(means.value - shift, means.value + shift)
        bounds = evaluate(distribution, "quantile", [tail, 1 - tail], centres, by_row)
        if self._data.distribution.support.is_discrete:
            bounds = np.round(bounds * precisions) / precisions
        return np.where(np.isnan(means.dof), np.nan, bounds)

    def _means_at(self, *etas: np.ndarray) -> np.ndarray:
        """The smaller and the larger mean, or a limit of the support where η passes it."""
        distribution = self._data.distribution
        ends = evaluate(distribution, "mean", etas)
        if distribution.is_constrained:
            middle, (least, most) = np.mean(etas, axis=0), distribution.support.link.limits
            rises = evaluate(distribution, "slope", middle) > 0
            ends = np.where(rises, ends, ends[::-1])
            ends = np.where(np.isnan(ends) & ~np.isnan(middle + etas[0]), [[least], [most]], ends)
        return ends

    def _closeness(self) -> dict[str, Any]:
        return {
            "distribution": self.distribution,
            "link": self._data.distribution.link.name,
            "event": self._data.event,
            "dispersion": self.dispersion,
            "deviance": self.deviance,
            "pearson_ratio": self._pearson_ratio,
        }

    def _log_likelihood(self) -> float:
        data, dispersion = self._data, self.dispersion
        if not data.distribution.has_likelihood:
            return np.nan
        if data.distribution.dispersion_is_factor:  # R's choice, which is near the maximum's
            dispersion = self.deviance / data.counts.sum()
        mean = self.fitted.to_numpy()
        mean = np.minimum(mean, 1 - 1e-16) if data.distribution.support.is_share else mean
        by_row = dispersion / data.precisions
        return float(data.counts @ evaluate(data.distribution, "log_density", data.y, mean, by_row))

    def _null_deviance(self) -> float:
        """That of the best intercept beside the offset, or of the offset alone."""
        data = self._data
        if not data.intercept:
            return self._deviance_at(data.offset)
        mean = np.average(data.y, weights=data.counts * data.precisions)
        guess = float(evaluate(data.distribution, "predictor", mean)) - data.offset.mean()
        if data.distribution.is_exponential and not data.offset.any():
            return self._deviance_at(guess + data.offset)
        from scipy.optimize import minimize_scalar  # slow to import

        def deviance(intercept: float) -> float:
            return np.nan_to_num(self._deviance_at(intercept + data.offset), nan=np.inf)

        return float(minimize_scalar(deviance, (guess, 1.01 * guess or 0.01)).fun)
