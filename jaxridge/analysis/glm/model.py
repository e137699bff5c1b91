"""The result of `fit`, where it differs from a linear one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxridge.analysis import diagnostics
from jaxridge.analysis.bootstrap import Bootstrap
from jaxridge.analysis.glm.resampling import reweighting_bootstrap
from jaxridge.analysis.glm.responses import deviances, mean_at, quantiles, variance_at
from jaxridge.analysis.inference import Estimates, critical_value
from jaxridge.analysis.result import Fit
from jaxridge.bases.glm.distributions import Poisson
from jaxridge.bases.scales import NORMAL_MAD

OVERDISPERSED = 2.5  # a robust variance of the Pearson residuals; small counts reach 2.2 by nature


@dataclass(frozen=True, repr=False, eq=False)
class GlmFit(Fit):
    """A generalised linear model. Coefficients are on the link's scale; predictions are means."""

    @property
    def dispersion(self) -> float:
        """The d in the variance μ + dμ² of a negative binomial, or dμ² of a gamma; otherwise 1."""
        return self.scale**2

    @property
    def deviance(self) -> float:
        """That of the reported fit over all the rows, outliers included."""
        data = self._data
        eta = self._linear(data.X, data.offset)
        return float(data.counts @ deviances(data.law, data.y, eta, self.dispersion))

    def bootstrap(self, resamples: int = 2000, seed: int = 0) -> Bootstrap:
        """Refit with random weights on the rows, with k and q estimated afresh each time."""
        return reweighting_bootstrap(self._run, self._term_names, resamples, seed)

    @cached_property
    def cautions(self) -> list[str]:
        """What `fit` warned of."""
        found, counts = super().cautions, self._data.counts
        sizes = np.abs(self._pearson)
        middle = np.quantile(sizes, 0.5, weights=counts, method="inverted_cdf")
        ratio = (middle / NORMAL_MAD) ** 2
        if isinstance(self._data.law, Poisson) and ratio > OVERDISPERSED + 5 / counts.sum() ** 0.5:
            found = [
                *found,
                f"the counts vary about {ratio:.2g} times as much as Poisson counts do, so tests "
                "and intervals claim too much; the distribution 'negative_binomial' allows for it",
            ]
        return found

    @property
    def _pearson(self) -> np.ndarray:
        mean = np.minimum(self.fitted.to_numpy(), 1e100)
        variance = variance_at(self._data.law, mean, self.dispersion)
        return (self._data.y - mean) / np.sqrt(np.maximum(variance, 1e-100))

    def _bounds(
        self, means: Estimates, offset: np.ndarray, level: float, kind: str, precisions: np.ndarray
    ) -> Any:
        law, means = self._data.law, means._replace(value=means.value + offset)
        if kind == "mean":
            return [mean_at(law, bound) for bound in means.bounds(level)]
        from scipy.special import ndtr

        # An estimated dispersion widens the interval as Student's t does.
        tail, dispersion = ndtr(-critical_value(means.dof, level)), self._inference.run.scale**2
        return [quantiles(law, *means[:2], dispersion, share) for share in (tail, 1 - tail)]

    def _closeness(self) -> dict[str, Any]:
        data, kept = self._data, self._run.base.weights >= diagnostics.OUTLYING
        counts = data.counts * kept
        pearson = counts[kept] @ self._pearson[kept] ** 2
        dof = counts.sum() - data.intercept - len(self._geometry.eigenvalues)
        return {
            "distribution": self.distribution,
            "event": data.event,
            "dispersion": self.dispersion,
            "deviance": self.deviance,
            "pearson_ratio": pearson / dof if dof > 0 else np.nan,
        }
