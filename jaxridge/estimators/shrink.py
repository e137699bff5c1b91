"""From a base fit and some rules to their solutions."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxridge.bases.base import Fitted
from jaxridge.bases.status import Status, first_status
from jaxridge.engine.linalg import dot, total
from jaxridge.estimators.canonical import Canonical, through_canonical_form

Shrinkage = Callable[[Canonical], tuple[Array, Array, Array]]


class Solution(NamedTuple):
    """An estimate. `mse` is the plug-in MSE, which takes the base fit for the truth."""

    coef: Array
    k: Array
    q: Array
    mse: Array
    status: Array


class Options(NamedTuple):
    """How many leading columns are never shrunk, and whether the others are z-scored."""

    unpenalized: int = 0
    standardize: bool = False


@functools.partial(jax.jit, static_argnames="options")
def shrink(fitted: Fitted, rules: list[Shrinkage | None], options: Options) -> list[Solution]:
    """One solution for each rule. `None` stands for the base fit itself."""
    fit, first = fitted.fit, options.unpenalized
    root, inverse = fitted.basis.r[first:, first:], fitted.basis.r_inverse[first:, first:]
    if options.standardize:
        spread = jnp.linalg.norm(root, axis=0) / jnp.sqrt(jnp.sum(fitted.basis_weights) - 1)
        root, inverse = root / spread, inverse * spread[:, None]
    zero = jnp.zeros_like(fit.scale)
    base = Solution(fit.coef, zero, zero + 1, fit.variance * jnp.sum(inverse**2), fit.status)
    shrinking = [rule for rule in rules if rule is not None]
    if not shrinking:
        return [base] * len(rules)

    coordinates, k, q, mse = through_canonical_form(_apply, root, fitted, shrinking)
    coef = dot(coordinates, fitted.basis.r_inverse.T)
    # Columns in wildly different units leave the small eigenvalues with few digits.
    condition = jnp.max(jnp.abs(root)) * jnp.max(jnp.abs(inverse))
    status = first_status(
        (fit.status, fit.status != Status.OK.value),
        (Status.SINGULAR, condition > jnp.finfo(root.dtype).eps ** -0.75),
        (Status.NON_FINITE, ~jnp.isfinite(total(coef.T) + k + q)),
    )
    # With no scale there is no rule; in the limit of a vanishing one, nothing is shrunk.
    unshrunken = (fit.status != Status.OK.value) & (fit.status != Status.STEP_LIMIT.value)
    shrunken = Solution(coef, k, q, mse, status)
    shrunken = jax.tree.map(lambda kept, new: jnp.where(unshrunken, kept, new), base, shrunken)
    rows = iter(zip(*shrunken, strict=True))
    return [base if rule is None else Solution(*next(rows)) for rule in rules]


def _apply(c: Canonical, rules: list[Shrinkage]) -> tuple[Array, Array, Array, Array]:
    k, q, factors = map(jnp.stack, zip(*(rule(c) for rule in rules), strict=True))
    errors = c.variance / c.eigenvalues * factors**2 + ((factors - 1) * c.coef) ** 2
    return c.coordinates(factors), k, q, total(errors.T)
