"""One measure over a whole study: which estimator is best, in each cell and over all of them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.summaries import Figure

CRITICAL_VALUE = 1.96  # of a difference over its Monte Carlo error
ROUNDING = 1e-12  # relative differences below this are between two forms of one estimator


class Differences(NamedTuple):
    """Each estimator's figure minus a reference's, on the same replications."""

    difference: np.ndarray
    mcse: np.ndarray
    distinguishable: np.ndarray


class Standings(NamedTuple):
    """The contest in each cell. Yardsticks, and estimators whose figure is NaN, take no part."""

    winner: np.ndarray  # (cells,) its column; 0 where nobody took part
    best: np.ndarray  # (cells, estimators) the winner, and any that equal it but for rounding
    tied: np.ndarray  # (cells, estimators) others that cannot be told from the winner
    zero_wins: np.ndarray  # (cells,) guessing zero beats them all


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """All that rankings, tables and plots need. Arrays are (cells, estimators)."""

    measure: Measure
    levels: pd.DataFrame
    estimators: tuple[str, ...]
    competing: np.ndarray  # (estimators,) False for a yardstick
    figures: Sequence[Figure]
    failures: np.ndarray
    originals: np.ndarray  # (cells,) the first cell that is each one over again
    zero: np.ndarray | None = None  # (cells,) the figure of guessing β = 0
    medians: "Scores | None" = None  # of the same values

    @functools.cached_property
    def value(self) -> np.ndarray:
        """The figures themselves."""
        return self.stacked("value")

    def stacked(self, part: str) -> np.ndarray:
        """One part of every cell's `Figure`."""
        return np.array([getattr(figure, part) for figure in self.figures])

    @property
    def distinct(self) -> np.ndarray:
        """False for each cell that only repeats an earlier one."""
        return self.originals == np.arange(len(self.originals))

    @property
    def is_loss(self) -> bool:
        """Whether ratios, geometric means and logarithmic axes suit the measure."""
        positive = self.measure.name == "mse" or not (self.value <= 0).any()
        return self.measure.best == "low" and positive

    @property
    def as_losses(self) -> np.ndarray:
        """The figures, turned so that less is better."""
        if isinstance(self.measure.best, int | float):
            return np.abs(self.value - self.measure.best)
        return -self.value if self.measure.best == "high" else self.value

    def relative_to(self, column: int) -> "Scores":
        """The efficiencies: that estimator's figure over each one's own."""
        measure, name = self.measure, self.estimators[column]
        if measure.best != "low":
            raise ValueError(f"an efficiency needs a loss such as the MSE, not {measure.name!r}")
        title = f"Efficiency relative to {name}, by {measure.title or measure.name}"
        return dataclasses.replace(
            self,
            measure=dataclasses.replace(measure, name="efficiency", best="high", title=title),
            figures=[figure.efficiency(column) for figure in self.figures],
            zero=None,
            medians=None,
        )

    def differences(self, references: np.ndarray) -> Differences:
        """Differences from one reference estimator in each cell, given by its column."""
        at = np.arange(len(references))[:, None], references[:, None]
        difference, variance = self.value - self.value[at], self.stacked("mcse") ** 2
        shared = np.array([f.covariance[r] for f, r in zip(self.figures, references, strict=True)])
        # An unknown covariance counts as none, which on common draws overstates the error.
        variance = variance + variance[at] - 2 * np.nan_to_num(shared)
        variance[at] *= 0
        mcse = np.sqrt(np.maximum(variance, 0))
        apart = np.abs(difference) > CRITICAL_VALUE * mcse + ROUNDING * np.abs(self.value)
        if self.medians is not None:  # The error of an unreliable mean is as large as the mean.
            reliable, typical = self.stacked("reliable"), self.medians.differences(references)
            agree = typical.distinguishable & (typical.difference * difference > 0)
            apart |= agree & ~(reliable & reliable[at])
        return Differences(difference, mcse, apart)

    @functools.cached_property
    def standings(self) -> Standings:
        """The winner of each cell, and those within Monte Carlo error of it."""
        as_losses = self.as_losses
        takes_part = self.competing & np.isfinite(as_losses) & (self.measure.best is not None)
        lowest = np.where(takes_part, as_losses, np.inf).min(axis=1, keepdims=True)
        best = takes_part & (as_losses <= lowest + ROUNDING * np.abs(self.value))
        winner = best.argmax(axis=1)
        paired = self.differences(winner)
        apart = paired.distinguishable
        if isinstance(self.measure.best, int | float):  # the two may lie on either side of it
            apart = as_losses - lowest > CRITICAL_VALUE * paired.mcse
        # An unreliable mean's error grows with it, and would let it tie however large it is.
        far = np.abs(paired.difference) > np.abs(self.value - paired.difference)
        tied = takes_part & ~best & ~apart & (self.stacked("reliable") | ~far)
        zero = np.inf if self.zero is None else self.zero
        return Standings(winner, best, tied, takes_part.any(axis=1) & (zero < lowest[:, 0]))

    def ranking(self) -> pd.DataFrame:
        """The estimators from best to worst over all the cells. See `Study.ranking`."""
        contest, name = self.standings, self.measure.name
        rows = self.distinct & np.isfinite(self.value[:, self.competing]).any(axis=1)
        rows = rows if rows.any() else self.distinct
        value, as_losses = self.value[rows], pd.DataFrame(self.as_losses[rows])
        ranks = as_losses.loc[:, self.competing].rank(axis=1, na_option="bottom")
        if self.is_loss:
            ratios = value / value[np.arange(len(value)), contest.winner[rows], None]
            overall = {f"relative_{name}": geometric_mean(ratios), "worst_ratio": ratios.max(0)}
        else:
            overall = {name: value.mean(axis=0), "lowest": value.min(0), "highest": value.max(0)}
        columns = {
            **overall,
            "mean_rank": ranks.mean().reindex(as_losses.columns).to_numpy(),
            "wins": contest.best[rows].sum(axis=0),
            "ties": contest.tied[rows].sum(axis=0),
            "unreliable": (~self.stacked("reliable")[rows]).sum(axis=0),
        }
        frame = pd.DataFrame(columns, index=pd.Index(self.estimators, name="estimator"))
        order = [f"relative_{name}", "mean_rank"] if self.is_loss else ["mean_rank"]
        return frame.sort_values(order, kind="stable")


def geometric_mean(values: np.ndarray) -> np.ndarray:
    """The geometric mean over cells."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.exp(np.mean(np.log(values), axis=0))
