"""The canonical form: a fit seen along the eigenvectors of X'X."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import get_opaque_trace_state

from jaxridge.bases.base import Fitted
from jaxridge.engine.decompositions import svd
from jaxridge.engine.derivatives import is_perturbed, linearize, spoiled
from jaxridge.engine.linalg import dot
from jaxridge.engine.pytrees import pytree

LARGEST_K = 1e8  # times λ₁; the estimate has reached its limit there


class Spectrum(NamedTuple):
    """The part of a canonical form that most rules need."""

    eigenvalues: Array
    coef: Array
    variance: Array


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Canonical:
    """What a rule sees of one data set.

    `eigenvalues` (descending) are those of X'X, `coef` is the base fit along the eigenvectors, and
    `variance` is σ̂² or A². Within tied eigenvalues, `coef` has equal components. The signs of
    `coef` are arbitrary.
    """

    eigenvalues: Array
    coef: Array
    variance: Array
    _fitted: Fitted
    _rotation: Array  # the left singular vectors of R's penalised block

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self._fitted.residuals)

    @property
    def p(self) -> int:
        """The number of columns that are shrunk."""
        return len(self.eigenvalues)

    @property
    def dof(self) -> int:
        """The residual degrees of freedom."""
        return self.n - len(self._fitted.coordinates)

    @property
    def vif(self) -> Array:
        """Each column's variance inflation factor."""
        r, inverse = (x[-self.p :, -self.p :] for x in self._fitted.basis[1:])
        return jnp.sum(r**2, axis=0) * jnp.sum(inverse**2, axis=1)

    def coordinates(self, factors: Array) -> Array:
        """The fit on the orthonormal basis, with each canonical coefficient times its factor."""
        kept, penalised = self._split(self._fitted.coordinates)
        shrunken = dot(factors * dot(penalised, self._rotation), self._rotation.T)
        return jnp.append(jnp.broadcast_to(kept, factors.shape[:-1] + kept.shape), shrunken, -1)

    def estimate(self, factors: Array) -> Array:
        """The coefficients of the shrunken columns at these factors, in X's coordinates."""
        return dot(self._fitted.basis.r_inverse[-self.p :], self.coordinates(factors))

    def residuals(self, factors: Array) -> Array:
        """The residuals at these factors; on a robust base, those of the pseudo-observations."""
        lost = self._fitted.coordinates - self.coordinates(factors)
        return self._fitted.residuals + dot(self._rows, lost)

    def leverages(self, factors: Array) -> Array:
        """The diagonal of the hat matrix at these factors."""
        kept, penalised = self._split(self._rows)
        return jnp.sum(kept**2, axis=1) + dot(dot(penalised, self._rotation) ** 2, factors)

    def _split(self, columns: Array) -> tuple[Array, Array]:
        return columns[..., : -self.p], columns[..., -self.p :]

    @property
    def _rows(self) -> Array:
        return self._fitted.basis.q * self._fitted.basis_weights[:, None] ** 0.5


def capped(c: Canonical | Spectrum, k: Array) -> Array:
    """k, or 1e8·λ₁ if that is smaller."""
    cap = LARGEST_K * c.eigenvalues[0]
    return jnp.where(k > cap, cap, k)


def computed_once(rule: Callable[[Canonical], Array]) -> Callable[[Canonical], Array]:
    """Share a costly rule's value among all the estimators of a data set."""

    @functools.wraps(rule)
    def shared(c: Canonical) -> Array:
        known = vars(c).setdefault("_known", {})
        trace = get_opaque_trace_state()  # a value from inside another trace must not leak out
        if rule not in known or known[rule][0] != trace:
            known[rule] = trace, rule(c)
        return known[rule][1]

    return shared


def canonical_form(root: Array, fitted: Fitted) -> Canonical:
    """The form of a fit whose penalised columns have the Gram matrix root'root."""
    rotation, singular_values, same = _decompose(root)
    tied, share = jnp.sum(same, axis=1) > 1, same / jnp.sum(same, 1, root.dtype, keepdims=True)
    coef = dot(fitted.coordinates[-len(root) :], rotation) / singular_values
    mean_square = dot(share, coef**2)
    equalise = tied & (mean_square > 0)
    coef = jnp.where(equalise, jnp.sqrt(jnp.where(equalise, mean_square, 1)), coef)
    return Canonical(dot(share, singular_values**2), coef, fitted.fit.variance, fitted, rotation)


def _decompose(root: Array) -> tuple[Array, Array, Array]:
    """Left singular vectors, singular values, and which pairs of these are tied."""
    rotation, values, _ = svd(root)
    apart = values[:-1] - values[1:] > jnp.finfo(root.dtype).eps ** 0.6 * values[:-1]
    group = jnp.append(0, jnp.cumsum(apart))
    return rotation, values, (group[:, None] == group).astype(root.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def through_canonical_form(
    function: Callable[[Canonical, Any], Any], root: Array, fitted: Fitted, settings: Any
) -> Any:
    """`function(canonical_form(root, fitted), settings)`, differentiable at tied eigenvalues too.

    Every array in the result has one row for each estimator.
    """
    return function(canonical_form(root, fitted), settings)


@functools.partial(through_canonical_form.defjvp, symbolic_zeros=True)
def _jvp_across_ties(function: Callable[[Canonical, Any], Any], primals: Any, tangents: Any) -> Any:
    """Eigenvectors have no derivative at a tie, though many estimators do.

    So we split the tie by a small step either way, and average the two derivatives. That is right
    to second order if the estimator is smooth, and if it is not, the two values betray it.
    """

    def evaluate(root: Array, fitted: Fitted, settings: Any) -> Any:
        return function(canonical_form(root, fitted), settings)

    if not is_perturbed(tangents[0]):
        value, derivative, moving = linearize(evaluate, primals, tangents)
        return value, derivative(moving)

    step = jnp.finfo(primals[0].dtype).eps ** 0.3
    tied = jnp.sum(_decompose(lax.stop_gradient(primals[0]))[2]) > len(primals[0])

    def on_either_side(root: Array, fitted: Fitted, settings: Any) -> Any:
        nudge = step * _tie_breaker(*lax.stop_gradient((root, fitted)))
        sides = jax.vmap(evaluate, (0, None, None))(
            jnp.stack([root + nudge, root - nudge]), fitted, settings
        )
        return jax.tree.map(lambda x: (x[0] + x[1]) / 2, sides)

    def differs(exact: Array, near: Array) -> Array:
        exact, near = exact.reshape(len(exact), -1), near.reshape(len(near), -1)
        return ~(jnp.max(jnp.abs(near - exact), 1) <= step**1.4 * jnp.max(jnp.abs(exact), 1))

    value = through_canonical_form(function, *primals)
    # As a checkpoint, the rare branch reserves no memory for the backward pass.
    either = functools.partial(lax.cond, tied, jax.checkpoint(on_either_side), evaluate)
    near, derivative, moving = linearize(either, primals, tangents)
    rough = tied & jax.tree.reduce(jnp.logical_or, jax.tree.map(differs, value, near))
    flags = jax.tree.map(lambda x: rough.reshape(-1, *[1] * (x.ndim - 1)), value)
    return value, spoiled(derivative(moving), moving, flags)


def _tie_breaker(root: Array, fitted: Fitted) -> Array:
    """A change of `root` that splits all its ties.

    It gathers the fit into one coordinate of each tie, the opposite of equal components, so that a
    rule that depends on this choice shows it.
    """
    p = len(root)
    rotation, _, same = _decompose(root)
    along = dot(fitted.coordinates[-p:], rotation)
    along = jnp.nan_to_num(along / jnp.sqrt(dot(same, along**2)))
    generic = np.random.default_rng(0).normal(size=(p, p)).astype(root.dtype) / (8 * p**0.5)
    direction = same * (jnp.outer(along, along) + generic + generic.T)
    return dot(dot(rotation, direction), dot(rotation.T, root))
