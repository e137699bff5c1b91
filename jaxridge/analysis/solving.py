"""Running the core on one standardised problem, and the choice of the default estimator."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxridge.analysis.problem import Problem
from jaxridge.bases.mm import MM
from jaxridge.bases.penalised import Penalised
from jaxridge.bases.status import Status, succeeded
from jaxridge.estimators.catalogue import resolve
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.plan import Plan, make_plan
from jaxridge.estimators.shrink import Options
from jaxridge.running.batch import QUICK_COMPILE

DEFAULT_ESTIMATOR = "adaptive"
FEW_ROWS_ESTIMATOR = "penalised"
SMALL_DESIGN = 1000  # cells up to which compiling a fit takes far longer than running it


@dataclass(frozen=True)
class Solved:
    """A successful run of the core, in NumPy arrays and standardised units."""

    problem: Problem
    choice: Any  # as the user gave it, because a name pickles and a rule may not
    solution: Any  # a Solution
    base: Any  # an MFit
    setback: str | None = None  # why the default estimator gave way

    @property
    def estimator(self) -> Estimator:
        """The estimator that ran."""
        return resolve(self.choice)[0]

    @property
    def base_residuals(self) -> np.ndarray:
        """The residuals of the base fit, weighted like the problem's rows."""
        return self.problem.response.values - self.problem.design @ self.base.coef

    @property
    def trust(self) -> np.ndarray:
        """How much each row's X counts toward the precision of the base fit."""
        is_mm = isinstance(self.estimator.base, MM)
        return self.base.weights if is_mm else np.ones_like(self.base.weights)

    @property
    def unshrunk(self) -> Estimator | None:
        """The estimator's base alone. A penalised fit has none."""
        base = self.estimator.base
        return None if isinstance(base, Penalised) else Estimator("unshrunk", base=base)


def solve_problem(problem: Problem, choice: Any) -> Solved:
    """Run an estimator, or the default for None. A failure raises ValueError with its cause."""
    if choice is not None:
        return _solve(problem, choice)
    if problem.saturated:
        return _solve(problem, FEW_ROWS_ESTIMATOR)
    try:
        return _solve(problem, DEFAULT_ESTIMATOR)
    except _Failure as failure:
        return replace(_solve(problem, FEW_ROWS_ESTIMATOR), setback=str(failure).partition(";")[0])


class _Failure(ValueError):
    """The data were acceptable, but the estimator found no answer."""


def _solve(problem: Problem, choice: Any) -> Solved:
    estimator, *others = resolve(choice)
    if others:
        raise ValueError("fit takes one estimator; `compare` takes several")
    explain = compiled(Plan.explain, problem.design.size <= SMALL_DESIGN)
    found = run_plan(explain, estimator, problem, problem.design, problem.response.values)
    solved = Solved(problem, choice, *found)
    status = Status(int(solved.solution.status))
    if not succeeded(status):
        raise _Failure(f"the {estimator.name} fit failed: {status.message}")
    if status == Status.EXACT_FIT and solved.unshrunk is not None:
        exact = problem.design[solved.base.weights > 0.5]
        if np.linalg.matrix_rank(exact) < exact.shape[1]:
            raise _Failure(
                f"the {estimator.name} fit failed: repeated rows or tied responses make the "
                "residual scale zero, and those rows do not determine every coefficient; a "
                "least-squares estimator such as 'RR' needs no robust scale"
            )
    return solved


@functools.cache
def compiled(function: Callable[..., Any], quick: bool, static: tuple[int, ...] = ()) -> Any:
    """`jax.jit` of a function. If `quick`, it compiles faster and runs slower."""
    return jax.jit(function, static_argnums=static, compiler_options=QUICK_COMPILE if quick else {})


def run_plan(method: Callable[..., Any], estimators: Any, like: Problem, X: Any, y: Any) -> Any:
    """A compiled method of the estimators' `Plan`, in float64, on data posed like a problem."""
    options = Options(like.unpenalized, like.standardize)
    with jax.enable_x64(True):
        plan = make_plan(estimators, like.design.shape, np.dtype(float), options)
        return jax.tree.map(np.asarray, method(plan, X, y))
