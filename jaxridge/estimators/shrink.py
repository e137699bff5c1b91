"""From a base fit and some rules to their solutions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import BaseResult, Frame
from jaxridge.bases.status import Status, first_status
from jaxridge.engine.linalg import dot, total
from jaxridge.estimators.canonical import Canonical, shrunken_block, through_canonical_form

Shrinkage = Callable[[Canonical], tuple[Array, Array, Array]]
_Estimates = tuple[Array, Array, Array, Array]


class Solution(NamedTuple):
    """An estimate. `mse` is the plug-in MSE, which takes the base fit for the truth.

    Where each coordinate has its own k, `k` is their mean, weighted by 1 / (λ + k).
    """

    coef: Array
    k: Array
    q: Array
    mse: Array
    status: Array


def unshrunk(result: BaseResult) -> Solution:
    """The base fit itself, as the one row of a solution."""
    fit = result.fit
    solution = Solution(fit.coef, result.k, jnp.ones_like(result.k), result.mse, fit.status)
    return jax.tree.map(lambda x: x[None], solution)


def shrink(base: Solution, frame: Frame, rules: Sequence[Shrinkage]) -> Solution:
    """A row for each rule."""
    return _judged(base, frame, through_canonical_form(_apply, frame, rules))


def shrink_form(base: Solution, c: Canonical, rules: Sequence[Shrinkage]) -> Solution:
    """`shrink` from a finished canonical form, where no derivative is wanted."""
    return _judged(base, c.frame, _apply(c, rules))


def _apply(c: Canonical, rules: Sequence[Shrinkage]) -> _Estimates:
    k, q, factors = map(jnp.stack, zip(*(rule(c) for rule in rules), strict=True))
    errors = c.variance / c.eigenvalues * factors**2 + ((factors - 1) * c.coef) ** 2
    return c.coordinates(factors), k, q, total(errors.T)


def _judged(base: Solution, frame: Frame, estimates: _Estimates) -> Solution:
    coordinates, k, q, mse = estimates
    coef = dot(coordinates, frame.basis.r_inverse.T)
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
    shrunken = Solution(coef, base.k + k, q, mse, status)
    return jax.tree.map(lambda old, new: jnp.where(kept, old, new), base, shrunken)
