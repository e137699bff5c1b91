"""Solving one data set with any estimators, as pure functions."""

from collections.abc import Callable
from typing import Any

import jax
from jax.typing import ArrayLike

from jaxridge.bases.base import Base, MFit, Options
from jaxridge.bases.losses import Huber
from jaxridge.bases.rows import as_rows
from jaxridge.distributions.catalogue import as_distribution
from jaxridge.estimators.catalogue import Estimators, OneEstimator, is_single
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.plan import make_plan
from jaxridge.estimators.shrink import Outcome, Solution


def solve(
    X: ArrayLike,
    y: ArrayLike,
    estimators: Estimators,
    *,
    weights: ArrayLike | None = None,
    unpenalized: int = 0,
    standardize: bool = False,
    distribution: Any = "normal",
    link: Any = None,
    offset: ArrayLike | None = None,
) -> Solution:
    """Estimate the coefficients of y (n,) on X (n, p), under `jit`, `vmap` and `grad` too.

    With a sequence of estimators, each field gains a leading axis, and one fit of each base serves
    them all. Trouble with the values is reported in `status`; a wrong shape raises.

    `weights` (n,) count rows: 3 is the row three times, and 0 is no row, even if it holds NaN.

    X and y are taken as given, unless asked: the first `unpenalized` columns (an intercept, say)
    are fitted but never shrunk, and `standardize` has the rules see the others z-scored. `coef` is
    in X's units either way.

    Under another `distribution` or `link`, least squares becomes maximum likelihood, and Huber's
    fit the robust quasi-likelihood one. An `offset` (n,) is added to the linear predictor.
    """
    rows = as_rows(X, y, weights, offset)
    solution, _ = make_plan(
        estimators, rows, Options(unpenalized, standardize, as_distribution(distribution, link))
    )(rows)
    return _only(solution) if is_single(estimators) else solution.solution


def explain(
    X: ArrayLike,
    y: ArrayLike,
    estimator: OneEstimator,
    *,
    weights: ArrayLike | None = None,
    unpenalized: int = 0,
    standardize: bool = False,
    distribution: Any = "normal",
    link: Any = None,
    offset: ArrayLike | None = None,
) -> tuple[Solution, MFit]:
    """As `solve` with one estimator, and the base fit behind it: weights, covariance, steps."""
    rows = as_rows(X, y, weights, offset)
    plan = make_plan(
        estimator, rows, Options(unpenalized, standardize, as_distribution(distribution, link))
    )
    solution, (fit, *others) = plan(rows, explained=True)
    if others or fit is None:
        raise ValueError("explain takes one estimator")
    return _only(solution), fit


def m_estimate(
    X: ArrayLike,
    y: ArrayLike,
    base: Base | Callable[..., Any] = Huber(),  # noqa: B008
    *,
    weights: ArrayLike | None = None,
    distribution: Any = "normal",
    link: Any = None,
    offset: ArrayLike | None = None,
) -> MFit:
    """Fit y (n,) on X (n, p) robustly, as given: no intercept is added and nothing is scaled.

    With the default base this is R's `MASS::rlm`, run to convergence; under another
    `distribution` it is `robustbase::glmrob`.
    """
    estimator = Estimator("base", base=base)  # type: ignore[arg-type]
    distribution = as_distribution(distribution, link)
    return explain(X, y, estimator, weights=weights, distribution=distribution, offset=offset)[1]


@jax.jit
def _only(outcome: Outcome) -> Solution:
    return Solution(*(field[0] for field in outcome.solution))
