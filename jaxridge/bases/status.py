"""How a fit ended."""

import enum
from typing import Any

import jax.numpy as jnp
from jax import Array


class Status(enum.IntEnum):
    """The outcome of one fit. `OK` and `EXACT_FIT` are successes."""

    OK = 0
    EXACT_FIT = 1
    STEP_LIMIT = 2
    COLLAPSED = 3
    SINGULAR = 4
    NON_FINITE = 5
    TOO_FEW_ROWS = 6
    UNWEIGHTED = 7
    SEPARATED = 8
    ALL_ZERO = 9
    OUT_OF_RANGE = 10
    NO_DENSITY = 11
    NO_MEAN = 12

    @property
    def message(self) -> str:
        """What happened and, for a failure, what to try next."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "converged",
    Status.EXACT_FIT: "most rows lie exactly on the fit, so nothing was shrunk",
    Status.STEP_LIMIT: "the iteration did not settle within its step limit; try another base",
    Status.COLLAPSED: (
        "the residual scale collapsed to zero, because there are too few distinct rows for this "
        "many columns; use fewer columns or the estimator 'penalised'"
    ),
    Status.SINGULAR: (
        "the columns are dependent, or too nearly so for this floating type; drop a column or use "
        "the estimator 'penalised'"
    ),
    Status.NON_FINITE: "the data, or a value computed from them, is NaN or infinite",
    Status.TOO_FEW_ROWS: "the weights count rows, and they sum to too few for this many columns",
    Status.UNWEIGHTED: "the base function cannot weigh rows; give it the argument `weights`",
    Status.SEPARATED: (
        "separation: some predictors tell perfectly, or but for rows that a robust fit sets aside, "
        "where the response is 0, so a coefficient is infinite; use the estimator 'adaptive'"
    ),
    Status.ALL_ZERO: "every response is zero, or every label the same, so there is nothing to fit",
    Status.OUT_OF_RANGE: "a response lies outside the distribution's range",
    Status.NO_DENSITY: (
        "the distribution's log_density is NaN or infinite at some of the responses, or has no "
        "second derivative in the mean"
    ),
    Status.NO_MEAN: (
        "under this link, the best fit has some mean at or beyond the limit of the distribution's "
        "range; use a link that keeps within it, such as 'log' or 'logit'"
    ),
}


def succeeded(status: Any) -> Any:
    """True where a status, or each of an array of them, is `OK` or `EXACT_FIT`."""
    return status <= Status.EXACT_FIT.value


def has_estimate(status: Any) -> Any:
    """True where there are coefficients, if only those of an iteration's last step."""
    return status < Status.SINGULAR.value


def is_unbounded(status: Any) -> Any:
    """True where the data are in order, but the estimate that they define is infinite."""
    return (status == Status.SEPARATED.value) | (status == Status.ALL_ZERO.value)


def first_status(*checks: tuple[Status | Array, Array]) -> Array:
    """The status of the first check whose condition holds, or else `OK`."""
    status = jnp.full((), Status.OK.value, jnp.int32)
    for candidate, condition in reversed(checks):
        status = jnp.where(condition, jnp.int32(candidate), status)
    return status
