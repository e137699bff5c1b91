"""Resampling a fit's errors, and the intervals that follow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from jaxridge.analysis.diagnostics import left_in_residuals
from jaxridge.analysis.inference import require_level
from jaxridge.analysis.inputs.frames import require_size
from jaxridge.analysis.runs import Run, following
from jaxridge.analysis.scaling import standardize_y
from jaxridge.bases.rows import Rows
from jaxridge.bases.status import Status
from jaxridge.estimators.estimator import Estimator
from jaxridge.running.batch import run as run_batch

MAX_RESAMPLES = 1_000_000
LEAST_SUCCESS = 0.75
REJECTED = 1e-12  # a robust weight
_CELLS_AT_ONCE = 10_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """Refits on resampled data. `coef`, `k` and `q` have a row for each refit that succeeded."""

    coef: pd.DataFrame
    k: np.ndarray
    q: np.ndarray
    failures: int
    _estimate: np.ndarray
    _unshrunk: np.ndarray | None
    _errors: tuple[np.ndarray, ...]  # the unshrunk refits' studentised errors, for each scheme

    def intervals(
        self, level: float = 0.95, kind: Literal["confidence", "stability"] = "confidence"
    ) -> pd.DataFrame:
        """Each term's `estimate`, with `lower` and `upper` bounds.

        A "confidence" interval covers the true coefficient about as often as `level` says. It is
        centred on the unshrunk fit, because the data cannot tell how much bias shrinkage has
        added. A "stability" interval holds that share of the shrunken refits: it shows how far
        the estimate moves with the noise, ignores its bias, and is no confidence interval.
        """
        require_level(level)
        if kind not in ("confidence", "stability"):
            raise ValueError(f"kind is 'confidence' or 'stability', not {kind!r}")
        if (min(map(len, self._errors)) + 1) * (1 - level) < 1:
            raise ValueError(f"{len(self.coef)} resamples are too few for the level {level}")
        if kind == "stability":
            lower, upper = np.quantile(self.coef, [(1 - level) / 2, (1 + level) / 2], axis=0)
        elif self._unshrunk is None:
            raise ValueError(
                "a penalised fit has no unshrunk one to give confidence intervals; "
                "kind='stability' shows how its estimates vary"
            )
        else:
            reaches = [np.quantile(e, level, axis=0, method="weibull") for e in self._errors]
            reach = np.max(reaches, axis=0)
            lower, upper = self._unshrunk - reach, self._unshrunk + reach
        bounds = {"estimate": self._estimate, "lower": lower, "upper": upper}
        return pd.DataFrame(bounds, self.coef.columns)

    def __repr__(self) -> str:
        return f"<Bootstrap: {len(self.coef)} refits, and {self.failures} that failed>"


def bootstrap(run: Run, terms: pd.Index, resamples: int, seed: int) -> Bootstrap:
    """Add fresh errors to the unshrunk fit, with X as it is, and run the estimator and that fit.

    Resampling whole rows would repeat some, and a robust scale collapses onto repeated rows.
    """
    require_resamples(resamples)
    run.require_unchanged()
    truth = run.unshrunk or run
    if truth.base.status == Status.EXACT_FIT:
        raise ValueError("an exact fit has no errors to resample")
    # Each copy of a repeated row needs an error of its own.
    copies = run.data.copies
    require_size(copies.sum(), run.data.X.shape[1])
    rows = np.repeat(np.arange(len(copies)), copies)
    draw = _error_source(truth, rows, seed)
    batches = math.ceil(resamples / max(1, _CELLS_AT_ONCE // len(rows)))
    wild = np.arange(resamples) % 2 == 1
    parts = [_refits(run, truth, rows, draw(part)) for part in np.array_split(wild, batches)]
    refits, plain = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    good = usable(np.maximum(refits.status, plain.status))
    shown = slice(-len(terms), None)
    base = truth.standardised.restore(truth.base.coef)[shown]
    errors = np.abs(plain.coef[good, shown] - base) / np.sqrt(plain.mse[good, None])
    return Bootstrap(
        coef=pd.DataFrame(refits.coef[good, shown], columns=terms),
        k=refits.k[good],
        q=refits.q[good],
        failures=int((~good).sum()),
        _estimate=run.standardised.restore(run.solution.coef)[shown],
        _unshrunk=None if run.unshrunk is None else base,
        _errors=(errors[wild[good]], errors[~wild[good]]),
    )


def require_resamples(resamples: int) -> None:
    """Refuse too few or too many."""
    if not 2 <= resamples <= MAX_RESAMPLES:
        raise ValueError(f"resamples must be from 2 to {MAX_RESAMPLES:,}, not {resamples}")


def usable(status: np.ndarray) -> np.ndarray:
    """Which refits succeeded. If too few did, an error says why."""
    good = status == Status.OK
    if good.mean() < LEAST_SUCCESS:
        cause = Status(int(np.bincount(status[~good]).argmax())).message
        raise ValueError(f"{1 - good.mean():.0%} of the resamples have no usable fit: {cause}")
    return good


def _error_source(run: Run, rows: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Draws a row of errors for each flag: residuals with random signs.

    In a *wild* resample each row keeps its own residual, which is right when the errors' spread
    varies. In the others it takes any row's, which is more accurate in small samples.
    """
    rng, left = np.random.default_rng(seed), left_in_residuals(run)[rows]
    telling = left > 1e-12
    own = run.base_residuals[rows] / np.where(telling, left, 1)
    # A rejected row stays rejected: with a good error, it would lend the fit a false precision.
    rejected = run.base.weights[rows] < REJECTED
    pool = own[telling & ~rejected]

    def draw(wild: np.ndarray) -> np.ndarray:
        stays = rejected | (wild[:, None] & telling)
        errors = np.where(stays, own, rng.choice(pool, stays.shape))
        return errors * rng.choice([-1.0, 1.0], stays.shape)

    return draw


def _refits(run: Run, truth: Run, rows: np.ndarray, errors: np.ndarray) -> list[Any]:
    """The estimator's `Outcome` by resample, and the unshrunk fit's, in the user's units.

    `mse` is relative to that of the observed data. For an unshrunk fit, it is a ratio of variances.
    """
    seen, residuals = truth.standardised, truth.base_residuals[rows]
    scaled = seen.response.values[rows] - residuals + np.vstack([residuals, errors])
    y = scaled / seen.row_scale[rows] * seen.response.spread + seen.response.centre
    counts = (seen.counts / np.ceil(seen.counts))[rows]
    response = standardize_y(y, seen.row_scale[rows], counts, run.data.intercept, seen.y_scale)

    def refit(like: Run, estimators: list[Estimator]) -> list[Any]:
        design, options = like.standardised.design, like.standardised.options
        batch: Any = (
            design[None, rows],
            response.values,
            None if (counts == 1).all() else counts[None],
        )
        found = jax.tree.map(
            lambda x: x.swapaxes(0, 1), run_batch(estimators, Rows(*batch), options)[0]
        )
        mse = found.mse * response.spread[:, 0] ** 2
        found = found._replace(
            coef=like.standardised.restore(found.coef, response), mse=mse / mse[:, :1]
        )
        return [jax.tree.map(lambda x, i=i: x[i, 1:], found) for i in range(len(estimators))]

    if truth is not run:
        plain = following(truth.estimator, truth.base.weights[rows], len(truth.base.coef))
        return refit(run, [run.estimator]) + refit(truth, [plain])
    return refit(run, [run.estimator, Estimator("unshrunk", base=run.estimator.base)])
