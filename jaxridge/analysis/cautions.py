"""What `fit` warns of, and the other notes under a summary."""

import numpy as np

from jaxridge.analysis import diagnostics
from jaxridge.analysis.inference import obstacle
from jaxridge.analysis.runs import Run
from jaxridge.bases.status import Status
from jaxridge.spelling import listed

MANY_ROWS, MUCH_OF_TOTAL = 0.08, 0.1


def cautions(run: Run) -> list[str]:
    """A line for each thing about the data that the user should check."""
    data, names, found = run.data, run.data.encoder.names, []
    constant, dependent = diagnostics.redundant_columns(run)
    for row, column in diagnostics.remote_cells(run):
        found.append(
            f"row {data.index[row]}, column {names[column]!r} is so far from the other "
            "rows that it steers the fit; check that it is real"
        )
    if empty := [term for term, at in data.encoder.terms.items() if not at]:
        found.append(f"a factor with one level is constant, and is left out: {listed(empty)}")
    if constant.any():
        found.append(f"constant columns get the slope 0: {listed(names[constant])}")
    if dependent.any():
        found.append(
            f"the columns {listed(names[dependent])} are linearly dependent, so their "
            "slopes are the minimum-norm ones and mean nothing singly"
        )
    if run.solution.status == Status.EXACT_FIT and run.base.weights.min() < diagnostics.LOW_WEIGHT:
        ignored = run.base.weights < diagnostics.LOW_WEIGHT
        found.append(
            f"{(~ignored).sum()} of {len(ignored)} rows lie exactly on the fit, which leaves "
            f"no spread to judge the others by, so it ignores {listed(data.index[ignored])}"
        )
    if run.own_base.allows_any_variance and run.solution.status == Status.OK:
        found += _set_aside(run)
    return found


def _set_aside(run: Run) -> list[str]:
    """No method can tell every wild true value from a wrong one, so a large loss is reported."""
    data, is_out = run.data, run.base.weights == 0
    rows, sizes = data.counts @ is_out, data.counts * np.abs(data.y)
    share, is_amount = rows / data.counts.sum(), abs(data.counts @ data.y) > sizes.sum() / 2
    carried = sizes @ is_out / sizes.sum() if is_amount else 0
    if not (share >= MANY_ROWS and rows >= 10 or carried >= max(MUCH_OF_TOTAL, 2 * share)):
        return []
    total = f", which carry {carried:.0%} of the total of {data.response}" if is_amount else ""
    return [
        f"the fit sets aside {rows:.0f} of {data.counts.sum():.0f} rows as wrong{total}: "
        f"{listed(data.index[is_out], 6)}. If they are right, use the estimator 'ML'"
    ]


def notes(run: Run, warned: list[str]) -> list[str]:
    """Which fit the figures belong to, and then all else that a reader should know."""
    found = [_provenance(run), *(f"Note: {caution}." for caution in warned)]
    if diagnostics.is_saturated(run):
        found.append(
            "With so few rows the fit can pass through nearly all of them, so the scale says "
            "little about the errors; `compare` measures those."
        )
    if run.unshrunk is not None and run.unshrunk.penalties.any():
        found.append(
            "The data are separated: some predictors tell perfectly where the response is 0, or "
            "where it is 1. So the unshrunk fit is Firth's, which is finite. The size of such a "
            "term is unknown, and only its bound nearer to 0 means much."
        )
    if len(run.data.dropped):
        found.append(f"Rows left out for a missing value: {listed(run.data.dropped)}.")
    return found


def _provenance(run: Run) -> str:
    if reason := obstacle(run):
        return f"There are no standard errors, p-values or intervals: {reason}."
    if run.unshrunk is run and not run.estimator.shrinks:
        return "Nothing is shrunk, so every figure belongs to the one fit."
    is_linear = run.data.distribution.is_linear
    figures = ", R-squared and residual scale" if is_linear else " and deviance"
    return (
        f"The estimates{figures} are the shrunken fit's; the standard errors, p-values and "
        "intervals are the unshrunk fit's."
    )
