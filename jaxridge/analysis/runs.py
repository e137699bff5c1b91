"""Running one estimator on the user's data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxridge.analysis.observations import MAX_PRECISION_RATIO, Observations
from jaxridge.analysis.scaling import Scaling, YScale
from jaxridge.analysis.standardised import Standardised, standardise
from jaxridge.bases.base import Base, MFit, Sources, base_under
from jaxridge.bases.losses import Huber
from jaxridge.bases.status import Status, succeeded
from jaxridge.estimators.catalogue import resolve
from jaxridge.estimators.estimator import Estimator
from jaxridge.estimators.shrink import Outcome
from jaxridge.running.batch import run
from jaxridge.running.sizes import padded_columns, padded_rows

DEFAULT_ESTIMATOR = "adaptive"
_PRECISION = ("variance", "covariance", "dof")  # for a penalised base, these cost p³ and go unused
_UNEVEN = {Status.SINGULAR: 1e6, Status.EXACT_FIT: MAX_PRECISION_RATIO}  # ratios that can cause it


@dataclass(frozen=True)
class Run:
    """A successful run of the core, in NumPy arrays and standard units."""

    data: Observations
    standardised: Standardised
    choice: Any  # as the user gave it, because a name pickles and a rule may not
    solution: Any  # a Outcome
    base: Any  # an MFit
    trust: np.ndarray  # how much each row's X counts toward the precision of the base fit
    penalties: np.ndarray  # inside the base fit
    sources: Sources | None  # of its covariance, with rows of zeros for any padding

    @property
    def estimator(self) -> Estimator:
        """The estimator that ran."""
        return resolve(self.choice)[0]

    @property
    def own_base(self) -> Base:
        """The estimator's base under the data's distribution."""
        return base_under(self.estimator.base, self.data.distribution)

    @property
    def base_residuals(self) -> np.ndarray:
        """The residuals of the base fit, scaled like the standardised rows."""
        return self.standardised.response.values - self.standardised.design @ self.base.coef

    @property
    def scale(self) -> float:
        """That of the base fit's residuals in y's units, for a row of inverse-variance weight 1."""
        precision = np.average(self.data.precisions, weights=self.data.counts)
        precision = precision if self.standardised.precisions is None else 1
        return float(self.base.scale * self.standardised.response.spread[0] * np.sqrt(precision))

    def require_unchanged(self) -> None:
        """Refuse to go on from this run if a user's rule or base has been edited since."""
        seen = self.standardised
        again = run_estimator(self.data, self.choice, seen.y_scale, scaling=seen.scaling)
        gap = np.linalg.norm(again.solution.coef - self.solution.coef)
        if gap > 1e-6 * np.linalg.norm(self.solution.coef):
            raise ValueError(
                f"the estimator {self.estimator.name!r} has changed since the fit: call fit again"
            )

    @cached_property
    def unshrunk(self) -> "Run | None":
        """The run whose base has no penalty: this one, another, or None if there is no such fit."""
        own, seen = self.estimator, self.standardised
        plain = own.unshrunk(self.data.distribution)
        if plain is None or plain is own:
            return None if plain is None or self.penalties.any() else self
        try:
            return run_estimator(self.data, plain, seen.y_scale, self.base.weights, seen.scaling)
        except ValueError:
            return None


def suited(
    estimator: Estimator, data: Observations, scaling: Scaling, y_scale: YScale
) -> Estimator:
    """The estimator, or without predictors its base alone: an intercept is never shrunk."""
    if (scaling, y_scale) != ("none", "none"):
        estimator.refuse_rescaling("scaling='none', and no y_scale")
    if data.X.shape[1]:
        return estimator
    return Estimator(
        estimator.name, base=base_under(estimator.base, data.distribution).unshrunk() or Huber()
    )


def following(unshrunk: Estimator, weights: np.ndarray, p: int) -> Estimator:
    """An unshrunk estimator that is given a first fit's robust weights, for p columns."""
    padding = padded_rows(1, len(weights), p) - len(weights)  # so that many n share a program
    return unshrunk.on(unshrunk.base.after(np.pad(weights, (0, padding))))


def run_estimator(
    data: Observations,
    choice: Any,
    y_scale: YScale,
    after: np.ndarray | None = None,
    scaling: Scaling = "z",
) -> Run:
    """Run an estimator, or the default for None. A failure raises ValueError with its cause.

    An unshrunk fit comes `after` the robust weights of a shrunken one.
    """
    choice = DEFAULT_ESTIMATOR if choice is None else choice
    estimator, *others = resolve(choice)
    if others:
        raise ValueError("fit takes one estimator; `compare` takes several")
    estimator = suited(estimator, data, scaling, y_scale)
    choice = choice if data.X.shape[1] else estimator
    base = base_under(estimator.base, data.distribution)
    standardised = standardise(data, data.counts, y_scale, base.sees_columns, scaling)
    standardised.require_suited(estimator)
    if after is not None:
        estimator = following(estimator, after, standardised.design.shape[1])
    fields = [name for name in MFit._fields if not (base.penalises and name in _PRECISION)]
    wanted = (*fields, "trust", "penalties", "sources")
    batch, (n, p) = standardised.batch, standardised.design.shape
    if base.sees_columns and not estimator.shrinks:  # so that most new formulas compile nothing
        zeros = np.zeros((1, n, padded_columns(n, p) - p))
        batch = batch._replace(X=np.concatenate([batch.X, zeros], axis=2)) if zeros.size else batch
    solutions, details = run(estimator, batch, standardised.options, wanted)
    details |= {name: details[name][:, :p] for name in ("coef", "penalties")}
    solution = Outcome(solutions.coef[0, 0, :p], *(field[0, 0] for field in solutions[1:]))
    fit = MFit(*(details[name][0] if name in details else None for name in MFit._fields))  # type: ignore[arg-type]
    status = Status(int(solution.status))
    is_uneven = data.precisions.max() > _UNEVEN.get(status, np.inf) * np.median(data.precisions)
    if is_uneven and data.distribution.is_linear:
        raise ValueError(
            "most inverse_variance_weights are so far below the largest that those rows are lost "
            "in rounding: leave them out, or bring the weights closer together"
        )
    if not succeeded(status):
        raise ValueError(f"the {estimator.name} fit failed: {status.message}")
    if status == Status.EXACT_FIT and not base.penalises:
        exact = standardised.design[fit.weights > 0.5]
        if np.linalg.matrix_rank(exact) < exact.shape[1]:
            raise ValueError(
                f"the {estimator.name} fit failed: repeated rows or tied responses make the "
                "residual scale zero, and those rows do not determine every coefficient; the "
                "default estimator has no such trouble"
            )
    sources = details["sources"] and Sources(*(x[0] for x in details["sources"]))
    trust, penalties = details["trust"][0], details["penalties"][0]
    return Run(data, standardised, choice, solution, fit, trust, penalties, sources)
