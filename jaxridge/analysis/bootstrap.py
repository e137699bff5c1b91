"""Resampling a fit's errors, and the intervals that follow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from jaxridge.analysis.scaling import standardize_y
from jaxridge.analysis.solving import Solved
from jaxridge.bases.status import Status
from jaxridge.running.batch import solve_batch

MAX_RESAMPLES = 1_000_000
LEAST_SUCCESS = 0.75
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
        if not 0 < level < 1:
            raise ValueError(f"level is a share between 0 and 1, such as 0.95, not {level}")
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


def bootstrap(solved: Solved, terms: pd.Index, resamples: int, seed: int) -> Bootstrap:
    """Add fresh errors to the base fit, with X as it is, and run the estimator and its base.

    Resampling whole rows would repeat some, and a robust scale collapses onto repeated rows.
    """
    if not 2 <= resamples <= MAX_RESAMPLES:
        raise ValueError(f"resamples must be from 2 to {MAX_RESAMPLES:,}, not {resamples}")
    if solved.base.status == Status.EXACT_FIT:
        raise ValueError("an exact fit has no errors to resample")
    problem, draw = solved.problem, _error_source(solved, seed)
    batches = math.ceil(resamples / max(1, _CELLS_AT_ONCE // len(problem.design)))
    wild = np.arange(batches * math.ceil(resamples / batches)) % 2 == 1
    parts = [_refit(solved, draw(part)) for part in np.split(wild, batches)]
    refits = jax.tree.map(lambda *fields: np.concatenate(fields)[:resamples], *parts)
    good = (refits.status == Status.OK).all(axis=1)
    if good.mean() < LEAST_SUCCESS:
        cause = Status(int(np.bincount(refits.status[refits.status > 0]).argmax())).message
        raise ValueError(f"{1 - good.mean():.0%} of the resamples have no usable fit: {cause}")
    shown = slice(-len(terms), None)
    coef, base = refits.coef[good][..., shown], problem.restore(solved.base.coef)[shown]
    errors, wild = np.abs(coef[:, -1] - base) / np.sqrt(refits.mse[good, -1:]), wild[:resamples]
    return Bootstrap(
        coef=pd.DataFrame(coef[:, 0], columns=terms),
        k=refits.k[good, 0],
        q=refits.q[good, 0],
        failures=int((~good).sum()),
        _estimate=problem.restore(solved.solution.coef)[shown],
        _unshrunk=None if solved.unshrunk is None else base,
        _errors=(errors[wild[good]], errors[~wild[good]]),
    )


def _error_source(solved: Solved, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Draws a row of errors for each flag: residuals with random signs.

    In a *wild* resample each row keeps its own residual, which is right when the errors' spread
    varies. In the others it takes any row's, which is more accurate in small samples.
    """
    rng, left = np.random.default_rng(seed), _left_in_residuals(solved)
    telling = left > 1e-12
    own = solved.base_residuals / np.where(telling, left, 1)
    # A rejected row stays rejected: with a good error, it would lend the fit a false precision.
    rejected = solved.base.weights == 0
    pool = own[telling & ~rejected]

    def draw(wild: np.ndarray) -> np.ndarray:
        stays = rejected | (wild[:, None] & telling)
        errors = np.where(stays, own, rng.choice(pool, stays.shape))
        return errors * rng.choice([-1.0, 1.0], stays.shape)

    return draw


def _left_in_residuals(solved: Solved) -> np.ndarray:
    """The factor by which each row's residual understates its error."""
    design = solved.problem.design
    if solved.unshrunk is not None:
        unexplained = 1 - _leverages(design * np.sqrt(solved.trust)[:, None])
        return np.sqrt(np.where(unexplained > 1e-8, unexplained, 0))
    # A penalised fit may all but interpolate, so it takes leave-one-out residuals.
    penalty = np.sqrt(solved.solution.k) * np.eye(design.shape[1])[solved.problem.unpenalized :]
    weighted = design * np.sqrt(solved.base.weights)[:, None]
    return 1 - _leverages(np.vstack([weighted, penalty]))[: len(design)]


def _leverages(design: np.ndarray) -> np.ndarray:
    return (np.linalg.qr(design).Q ** 2).sum(axis=1)


def _refit(solved: Solved, errors: np.ndarray) -> Any:
    """A `Solution` by resample and estimator, with `coef` in the user's units.

    `mse` is relative to that of the observed data. For an unshrunk fit, it is a ratio of variances.
    """
    problem, residuals = solved.problem, solved.base_residuals
    weighted = problem.response.values - residuals + np.vstack([residuals, errors])
    y = weighted / problem.root * problem.response.spread + problem.response.centre
    response = standardize_y(y, problem.root, problem.unpenalized > 0, problem.y_scale)
    refits: Any = solve_batch(
        problem.design,
        response.values,
        [estimator for estimator in (solved.estimator, solved.unshrunk) if estimator is not None],
        unpenalized=problem.unpenalized,
        standardize=problem.standardize,
    )
    coef = problem.restore(refits.coef.swapaxes(0, 1), response).swapaxes(0, 1)
    mse = refits.mse * response.spread**2
    return jax.tree.map(lambda field: field[1:], refits._replace(coef=coef, mse=mse / mse[0]))
