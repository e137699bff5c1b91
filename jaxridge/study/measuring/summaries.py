"""Summing up a cell's replications as they stream past, in memory that does not grow with them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxridge.study.measuring.measures import Measure

EXACT_MEDIAN = 20_000  # replications; beyond them, values are rounded and equal ones counted
MANTISSA_BITS = 10  # kept by that rounding, which so errs by under 0.05%

# A mean is unreliable if its Monte Carlo error is large for want of tails, not of replications.
HEAVY_SPREAD = 2.5  # standard deviation over mean size; a squared normal error has 1.4
LARGE_ERROR = 0.1  # Monte Carlo error over mean size


class Totals(NamedTuple):
    """Sums over replications, for each of E estimators."""

    failures: Any  # (E,)
    error: Any  # (E, p) β̂ − β, where the estimate is not infinite
    signal: Any  # (E,) ‖β‖², the loss of guessing zero
    bounded: Any  # (E,) how many replications `error` sums


class Piece(NamedTuple):
    """Consecutive replications of some estimators in one cell."""

    start: int
    estimators: tuple[str, ...]
    values: Mapping[str, np.ndarray]  # (E, replications) for each measure's source
    totals: Totals

    @property
    def stop(self) -> int:
        """The number of the replication after its last."""
        return self.start + self.values["mse"].shape[1]


class Figure(NamedTuple):
    """One measure in one cell, for each of E estimators."""

    count: np.ndarray  # type: ignore[assignment]
    value: np.ndarray
    mcse: np.ndarray
    reliable: np.ndarray
    covariance: np.ndarray  # (E, E) of the values; NaN for a pair that is not known

    @classmethod
    def missing(cls, size: int) -> "Figure":
        """That of estimators which were not run."""
        unknown = (np.full(shape, np.nan) for shape in (size, size, (size, size)))
        value, mcse, covariance = unknown
        return cls(np.zeros(size, int), value, mcse, np.ones(size, bool), covariance)

    def select(self, columns: Sequence[int]) -> "Figure":
        """That of some of the estimators."""
        rows = Figure(*(part[list(columns)] for part in self))
        return rows._replace(covariance=rows.covariance[:, list(columns)])

    @np.errstate(all="ignore")
    def root(self) -> "Figure":
        """That of the square roots, with errors by the delta method."""
        value = np.sqrt(self.value)
        slope = np.where(value == 0, 0, 0.5 / value)
        covariance = self.covariance * np.outer(slope, slope)
        return self._replace(value=value, mcse=self.mcse * slope, covariance=covariance)

    @np.errstate(all="ignore")
    def efficiency(self, reference: int) -> "Figure":
        """That of the reference's value over each, with errors by the delta method."""
        ratio, unit = self.value[reference] / self.value, np.eye(len(self.value))
        # An unknown covariance counts as none, which on common draws overstates the error.
        known = np.where(unit, self.mcse**2, np.nan_to_num(self.covariance))
        logs = known / np.outer(self.value, self.value)
        logs = logs - logs[reference] - logs[:, [reference]] + logs[reference, reference]
        covariance = logs * np.outer(ratio, ratio)
        mcse = np.sqrt(np.maximum(np.diagonal(covariance), 0))
        return Figure(self.count, ratio, mcse, self.reliable & self.reliable[reference], covariance)

    def fill(self, columns: Sequence[int], part: "Figure") -> None:
        """Enter the figure of some of the estimators."""
        for whole, values in zip(self, part, strict=True):
            whole[np.ix_(*[columns] * whole.ndim)] = values


class Summary(NamedTuple):
    """All that a study knows of one cell."""

    figures: Mapping[str, Figure]
    totals: Totals
    values: Mapping[str, np.ndarray] | None = None  # as a `Piece` has them, if they were kept

    def select(self, columns: list[int]) -> "Summary":
        """That of some of the estimators."""
        return Summary(
            {name: figure.select(columns) for name, figure in self.figures.items()},
            Totals(*(part[columns] for part in self.totals)),
            self.values and {name: values[columns] for name, values in self.values.items()},
        )


class Mean:
    """Means and their covariances. If it `skips_nan`, each is over the values that are known."""

    def __init__(self, skips_nan: bool = False) -> None:
        self.skips_nan, self.count = skips_nan, 0
        self.origin: Any = None  # near the means, so that the sums cancel few digits
        self.sums: Any = (0,) * 5

    @np.errstate(all="ignore")
    def add(self, values: np.ndarray) -> None:
        """Take in (E, replications) more values."""
        known = np.ones((1, values.shape[1]))  # one row for all the estimators, which is quicker
        if self.skips_nan:
            known, values = 1.0 * ~np.isnan(values), np.where(np.isnan(values), 0, values)
        if self.origin is None:
            self.origin = values.sum(axis=1) / np.maximum(known.sum(axis=1), 1)
        centred = values - self.origin[:, None] * (known if self.skips_nan else 1)
        sizes = np.abs(values).sum(axis=1), np.count_nonzero(values, axis=1)
        new = centred @ centred.T, centred @ known.T, known @ known.T, *sizes
        self.sums, self.count = tuple(map(np.add, self.sums, new)), self.count + values.shape[1]

    @np.errstate(all="ignore")
    def figure(self) -> Figure:
        """The means so far."""
        products, sums, pairs, size, nonzero = self.sums
        sums, pairs = (np.broadcast_to(x, products.shape) for x in (sums, pairs))
        known = np.diagonal(pairs)
        mean = np.diagonal(sums) / known
        products = products - sums * mean - (sums * mean).T + pairs * np.outer(mean, mean)
        figure = figure_of_means(known, self.origin + mean, products, size / known, nonzero / known)
        return figure._replace(count=np.full(len(mean), self.count))


@np.errstate(all="ignore")
def figure_of_means(
    count: Any, mean: np.ndarray, products: np.ndarray, size: np.ndarray, nonzero: Any = 1
) -> Figure:
    """From the sums of products about the means, the mean sizes, and the shares that are not 0."""
    pairs = np.multiply.outer(*[count * (count - 1.0)] * 2) ** 0.5
    covariance = _finite(products / np.where(pairs > 0, pairs, np.nan))
    mcse = np.sqrt(np.maximum(np.diagonal(covariance), 0))
    mean_square = np.diagonal(products) / count + mean**2
    # Among the values that are not 0, or any rate of rare events would count as heavy.
    heavy = (mean_square * nonzero > (1 + HEAVY_SPREAD**2) * size**2) & (mcse > LARGE_ERROR * size)
    return Figure(np.full(len(mean), count), _finite(mean), mcse, ~heavy, covariance)


class Median:
    """Medians: exact up to `EXACT_MEDIAN` replications, and whatever the order, within 0.05%."""

    def __init__(self, skips_nan: bool = False) -> None:
        self.skips_nan, self.count = skips_nan, 0
        self.known: Any = 0  # for each estimator
        self.waiting: list[np.ndarray] = []
        self.counted: list[tuple[np.ndarray, np.ndarray]] = []  # distinct values, and how often

    def add(self, values: np.ndarray) -> None:
        """Take in (E, replications) more values."""
        self.count += values.shape[1]
        self.known = self.known + np.sum(~(np.isnan(values) & self.skips_nan), axis=1)
        self.waiting.append(values)
        if sum(part.shape[1] for part in self.waiting) > EXACT_MEDIAN:
            self._compact()

    @np.errstate(all="ignore")
    def figure(self) -> Figure:
        """The medians so far. Their errors come from the ranks that bound a 95% interval."""
        count = np.maximum(self.known, 1)
        middle, half_width = (count - 1) / 2, np.minimum(0.98 * count**0.5, (count - 1) / 2)
        places = np.column_stack([middle, middle - half_width, middle + half_width, count - 1])
        below, above = map(self._ranked(), (np.floor(places), np.ceil(places)))
        median, low, high, last = (below + places % 1 * (above - below)).T
        spoilt = np.isnan(above[:, -1])  # NaN sorts last
        figure = Figure.missing(len(last))
        figure.count[:] = self.count
        figure.value[:] = np.where(spoilt, np.nan, median)
        figure.mcse[:] = np.where(spoilt, np.nan, (high - low) / (4 * half_width) * count**0.5)
        return figure

    def _ranked(self) -> Any:
        """A function from ranks to each estimator's values there."""
        if not self.counted:
            ordered = np.sort(np.concatenate(self.waiting, axis=1))
            return lambda ranks: np.take_along_axis(ordered, ranks.astype(int), axis=1)
        self._compact()
        return lambda ranks: np.array(
            [
                x[np.searchsorted(np.cumsum(often), own, "right")]
                for (x, often), own in zip(self.counted, ranks, strict=True)
            ]
        )

    def _compact(self) -> None:
        if not self.waiting:
            return
        fraction, exponent = np.frexp(np.concatenate(self.waiting, axis=1))
        rounded = np.ldexp(
            np.rint(fraction * 2 ** (MANTISSA_BITS + 1)), exponent - MANTISSA_BITS - 1
        )
        new = [np.unique(row, return_counts=True) for row in rounded]
        self.counted = list(map(_merged, self.counted, new)) or new
        self.waiting = []


def accumulator_for(measure: Measure, skips_nan: bool = False) -> Mean | Median:
    """An empty accumulator of the kind that the measure needs.

    Labels and counts are now and then separated by chance, which must not make a whole cell NaN.
    """
    return Median(skips_nan) if measure.median else Mean(skips_nan)


def figure_of(measure: Measure, accumulator: Mean | Median) -> Figure:
    """What the measure reports of its accumulator."""
    return accumulator.figure().root() if measure.root else accumulator.figure()


class CellAccumulator:
    """Sums up a cell from its pieces, which come in order and all have the same estimators."""

    def __init__(self, measures: Sequence[Measure], keep: bool, skips_nan: bool = False) -> None:
        self._accumulators = {measure: accumulator_for(measure, skips_nan) for measure in measures}
        self._kept: list[Mapping[str, np.ndarray]] | None = [] if keep else None
        self._totals: Any = Totals(0, 0, 0, 0)

    def add(self, piece: Piece) -> None:
        """Take in the next piece."""
        for measure, accumulator in self._accumulators.items():
            accumulator.add(piece.values[measure.source])
        self._totals = Totals(*map(np.add, self._totals, piece.totals))
        if self._kept is not None:
            self._kept.append(piece.values)

    def summary(self) -> Summary:
        """The cell so far."""
        figures = {
            measure.name: figure_of(measure, accumulator)
            for measure, accumulator in self._accumulators.items()
        }
        if not (kept := self._kept):
            return Summary(figures, self._totals)
        values = {name: np.hstack([part[name] for part in kept]) for name in kept[0]}
        return Summary(figures, self._totals, values)


def _merged(*sides: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    values, often = map(np.concatenate, zip(*sides, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, often)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), np.nan, values)
