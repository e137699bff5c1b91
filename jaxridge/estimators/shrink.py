"""From a base fit and some rules to their solutions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.bases.base import BaseResult, Frame
from jaxridge.bases.status import Status, first_status
from jaxridge.engine.linalg import dot, total
from jaxridge.estimators.canonical import Canonical, shrunken_block, through_canonical_form
from jaxridge.estimators.estimator import Shrinkage

Rules = Sequence[Callable[[Canonical], Shrinkage]]


class Solution(NamedTuple):
    """An estimate. `mse` is the plug-in MSE, which takes the base fit for the truth.

    Where each coordinate has its own k, `k` is their mean, weighted by 1 / (λ + k).
    """

    coef: Array
    k: Array
    q: Array
    mse: Array
    status: Array


class Outcome(NamedTuple):
    """A `Solution`, which users may unpack, and a family's second parameter, or NaN."""

    coef: Array
    k: Array
    q: Array
    mse: Array
    status: Array
    d: Array

    @classmethod
    def of(cls, coef: np.ndarray) -> "Outcome":
        """That of fits made on the host, which have only coefficients: NaN where they failed."""
        status = np.where(np.isnan(coef[..., -1]), Status.NON_FINITE, Status.OK).astype(np.int32)
        lacking = np.full(status.shape, np.nan)
        return cls._make([coef, lacking, lacking, lacking, status, lacking])

    @property
    def solution(self) -> Solution:
        """All but d."""
        return Solution(*self[:-1])


def unshrunk(result: BaseResult) -> Outcome:
    """The base fit itself, as the one row of a solution."""
    fit, q, d = result.fit, jnp.ones_like(result.k), jnp.full_like(result.k, jnp.nan)
    solution = Outcome(fit.coef, result.k, q, result.mse, fit.status, d)
    return jax.tree.map(lambda x: x[None], solution)


def shrink(base: Outcome, frame: Frame, rules: Rules) -> Outcome:
    """A row for each rule."""
    return _judged(base, frame, through_canonical_form(_apply, frame, rules))


def shrink_form(base: Outcome, c: Canonical, rules: Rules) -> Outcome:
    """`shrink` from a finished canonical form, where no derivative is wanted."""
    return _judged(base, c.frame, _apply(c, rules))


def _apply(c: Canonical, rules: Rules) -> tuple[Array, Shrinkage, Array]:
    """The coordinates, the shrinkage and the plug-in MSE, with a row for each rule."""
    found = [rule(c) for rule in rules]
    k, q, d, factors = map(jnp.stack, zip(*(one[:4] for one in found), strict=True))
    errors = c.variance / c.eigenvalues * factors**2 + ((factors - 1) * c.coef) ** 2
    coordinates, mse, coef = c.coordinates(factors), total(errors.T), None
    for row, one in enumerate(found):
        if one.coef is not None:  # which the plug-in formula does not cover
            coordinates = coordinates.at[row].set(c.coordinates_at(one.coef))
            coef = (jnp.full_like(factors, jnp.nan) if coef is None else coef).at[row].set(one.coef)
            mse = mse.at[row].set(jnp.nan)
    return coordinates, Shrinkage(k, q, d, None, coef), mse  # type: ignore[arg-type]


def _judged(base: Outcome, frame: Frame, applied: tuple[Array, Shrinkage, Array]) -> Outcome:
    coordinates, (k, q, d, _, own), mse = applied
    coef = dot(coordinates, frame.basis.r_inverse.T)
    if own is not None:  # as they were given, so that a zero stays exact
        slopes = np.s_[:, -own.shape[1] :]
        coef = coef.at[slopes].set(jnp.where(jnp.isnan(own), coef[slopes], own))
    # Columns in wildly different units leave the small eigenvalues with few digits.
    block, inverse = shrunken_block(frame)
    condition = jnp.max(jnp.abs(block)) * jnp.max(jnp.abs(inverse))
    status = first_status(
        (base.status, base.status != Status.OK.value),
        (Status.SINGULAR, frame.basis.singular | (condition > jnp.finfo(k.dtype).eps ** -0.75)),
        (Status.NON_FINITE, ~jnp.isfinite(total(coef.T) + k + q)),
    )
    mse = jnp.where(jnp.isnan(base.mse), jnp.nan, mse)  # a penalised base has no fit to plug in
    # With no scale there is no rule; in the limit of a vanishing one, nothing is shrunk.
    kept = (base.status[0] != Status.OK.value) & (base.status[0] != Status.STEP_LIMIT.value)
    shrunken = Outcome(coef, base.k + k, q, mse, status, d)
    return jax.tree.map(lambda old, new: jnp.where(kept, old, new), base, shrunken)
