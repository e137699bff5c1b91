"""Solving one data set with any estimators, as a pure function."""

from jax.typing import ArrayLike

from jaxridge.bases.base import MFit, as_data
from jaxridge.estimators.catalogue import Estimators, OneEstimator
from jaxridge.estimators.plan import make_plan
from jaxridge.estimators.shrink import Options, Solution


def solve(
    X: ArrayLike,
    y: ArrayLike,
    estimators: Estimators,
    *,
    unpenalized: int = 0,
    standardize: bool = False,
) -> Solution:
    """Estimate the coefficients of y (n,) on X (n, p), under `jit`, `vmap` and `grad` too.

    With a sequence of estimators, each field gains a leading axis, and one fit of each base serves
    them all. Trouble with the values is reported in `status`; a wrong shape raises.

    X and y are taken as given, unless asked: the first `unpenalized` columns (an intercept, say)
    are fitted but never shrunk, and `standardize` has the rules see the others z-scored. `coef` is
    in X's units either way.
    """
    X, y = as_data(X, y)
    return make_plan(estimators, X.shape, X.dtype, Options(unpenalized, standardize))(X, y)


def explain(
    X: ArrayLike,
    y: ArrayLike,
    estimator: OneEstimator,
    *,
    unpenalized: int = 0,
    standardize: bool = False,
) -> tuple[Solution, MFit]:
    """As `solve` with one estimator, and the base fit behind it: its scale, weights and steps."""
    X, y = as_data(X, y)
    return make_plan(estimator, X.shape, X.dtype, Options(unpenalized, standardize)).explain(X, y)
