"""What a study keeps of its replications: sums, from which every reported figure follows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.status import Status, succeeded
from jaxridge.engine.linalg import total


class Sums(NamedTuple):
    """Sums over the replications of one cell, for E estimators. The loss is ‖β̂ − β‖²."""

    replications: Any  # ()
    signal: Any  # () ‖β‖², the loss of guessing zero
    failures: Any  # (E,)
    error: Any  # (E, p) β̂ − β
    loss: Any  # (E,)
    loss_products: Any  # (E, E) for the errors of means and of paired differences
    prediction: Any  # (E,) ‖X(β̂ − β)‖² / n
    prediction_squares: Any  # (E,)


def sum_block(coef: Array, status: Array, beta: Array, wanted: Array, gram: Array) -> Sums:
    """The sums over the wanted ones of a block of replications, which lie on the first axis."""
    has_estimate = (status != Status.SINGULAR.value) & (status != Status.NON_FINITE.value)
    error = jnp.where(has_estimate[..., None], coef - beta[:, None], jnp.nan)
    error = jnp.where(wanted[:, None, None], error, 0)
    loss, prediction = (total(jnp.moveaxis(error * x, -1, 0)) for x in (error, error @ gram))
    return Sums(
        replications=jnp.sum(wanted),
        signal=jnp.sum(jnp.where(wanted[:, None], beta**2, 0)),
        failures=jnp.sum(wanted[:, None] & ~succeeded(status), axis=0),
        error=jnp.sum(error, axis=0),
        loss=jnp.sum(loss, axis=0),
        loss_products=loss.T @ loss,
        prediction=jnp.sum(prediction, axis=0),
        prediction_squares=jnp.sum(prediction**2, axis=0),
    )


def add_blocks(so_far: Sums | None, blocks: Sums) -> Sums:
    """Add blocks to a total strictly in order, so that rounding ignores how they were grouped."""
    if so_far is not None:
        blocks = jax.tree.map(lambda t, b: np.concatenate([t[None], b]), so_far, blocks)
    with np.errstate(over="ignore", invalid="ignore"):
        return Sums(*(_overflow_as_nan(np.cumsum(part, axis=0)[-1, ...]) for part in blocks))


def select_estimators(sums: Sums, columns: list[int]) -> Sums:
    """The sums of some of the estimators."""
    return sums._replace(
        failures=sums.failures[columns],
        error=sums.error[columns],
        loss=sums.loss[columns],
        loss_products=sums.loss_products[np.ix_(columns, columns)],
        prediction=sums.prediction[columns],
        prediction_squares=sums.prediction_squares[columns],
    )


def _overflow_as_nan(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), np.nan, values) if values.dtype.kind == "f" else values.copy()
