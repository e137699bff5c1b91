"""The canonical form: a fit seen along the eigenvectors of X'X."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.base import Frame
from jaxridge.engine.batching import anyone
from jaxridge.engine.decompositions import svd
from jaxridge.engine.derivatives import is_perturbed, linearize, spoiled
from jaxridge.engine.linalg import counted, dot, root_or_zero
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.sharding import varying_with
from jaxridge.engine.unstable import trace_state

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
    frame: Frame
    _rotation: Array  # the left singular vectors of R's shrunken block

    @property
    def n(self) -> Any:
        """The number of rows; with weights, their sum."""
        frame = self.frame
        return frame.n if frame.trust is None or frame.counts is not None else len(frame.trust)

    @property
    def p(self) -> int:
        """The number of columns that are shrunk."""
        return len(self.eigenvalues)

    @property
    def dof(self) -> Any:
        """The residual degrees of freedom."""
        return self.n - len(self.frame.coordinates)

    @property
    def vif(self) -> Array:
        """Each column's variance inflation factor."""
        r, inverse = shrunken_block(self.frame)
        return jnp.sum(r**2, axis=0) * jnp.sum(inverse**2, axis=1)

    @property
    def eigenvectors(self) -> Array:
        """In columns, so that `eigenvectors @ coef` is the base's estimate of the p coefficients.

        Where rules see the columns z-scored, each row is divided by its column's spread.
        """
        sizes = jnp.sqrt(self.eigenvalues)
        vectors = dot(self.frame.basis.r_inverse[-self.p :, -self.p :], self._rotation) * sizes
        # Within each tie, a Householder reflection takes the fit to its equal components.
        fit = dot(self.frame.coordinates[-self.p :], self._rotation) / sizes
        same = _ties(lax.stop_gradient(sizes))
        sign = jnp.where(dot(same, fit * self.coef) < 0, -1, 1)
        normal = fit + sign * self.coef
        squares = dot(same, normal**2)
        mirror = 2 * same * jnp.outer(normal, normal) / jnp.where(squares > 0, squares, 1)
        tied = jnp.sum(same, axis=1) > 1
        return jnp.where(tied, sign * (dot(vectors, mirror) - vectors), vectors)

    @property
    def covariance(self) -> Array:
        """That of the base's estimate of the p coefficients."""
        return self.frame.covariance[0][-self.p :, -self.p :]  # type: ignore[index]

    @property
    def covariance_dof(self) -> Array:
        """The degrees of freedom of its scale: infinite where that is known, as for counts."""
        return self.frame.covariance[1]  # type: ignore[index]

    @property
    def weights(self) -> Array:
        """How often each row counts."""
        return counted(self.frame.counts, jnp.ones_like(self.frame.trust))

    def coordinates(self, factors: Array) -> Array:
        """The fit on the orthonormal basis, with each canonical coefficient times its factor."""
        kept, penalised = self._split(self.frame.coordinates)
        shrunken = dot(factors * dot(penalised, self._rotation), self._rotation.T)
        return jnp.append(jnp.broadcast_to(kept, factors.shape[:-1] + kept.shape), shrunken, -1)

    def estimate(self, factors: Array) -> Array:
        """The coefficients of the shrunken columns at these factors, in X's coordinates."""
        return dot(self.frame.basis.r_inverse[-self.p :], self.coordinates(factors))

    def shrunk(self, coef: Array, factors: Array) -> Array:
        """Any p coefficients, with the component along each eigenvector times its factor."""
        _, r, r_inverse = self.frame.basis
        lost = (1 - factors) * dot(dot(r[-self.p :, -self.p :], coef), self._rotation)
        return coef - dot(r_inverse[-self.p :, -self.p :], dot(self._rotation, lost))

    def coordinates_at(self, coef: Array) -> Array:
        """As `coordinates`, for these p coefficients and the free ones that suit them best."""
        kept, _ = self._split(self.frame.coordinates)
        return jnp.append(kept, dot(self.frame.basis.r[-self.p :, -self.p :], coef))

    def residuals(self, factors: Array) -> Array:
        """The residuals at these factors; on a robust base, those of the pseudo-observations."""
        lost = self.frame.coordinates - self.coordinates(factors)
        return self.frame.residuals + dot(self._rows, lost)

    def leverages(self, factors: Array) -> Array:
        """The diagonal of the hat matrix at these factors; for a repeated row, that of one copy."""
        kept, penalised = self._split(self._rows)
        return jnp.sum(kept**2, axis=1) + dot(dot(penalised, self._rotation) ** 2, factors)

    def without_rows(self) -> "Canonical":
        """The part whose shapes do not depend on n."""
        return dataclasses.replace(self, frame=self.frame.without_rows())

    def _split(self, columns: Array) -> tuple[Array, Array]:
        return columns[..., : -self.p], columns[..., -self.p :]

    @property
    def _rows(self) -> Array:
        return self.frame.basis.q * root_or_zero(self.frame.trust)[:, None]


def capped(c: Canonical | Spectrum, k: Array) -> Array:
    """k, or 1e8·λ₁ if that is smaller."""
    cap = LARGEST_K * c.eigenvalues[0]
    return jnp.where(k > cap, cap, k)


def computed_once(rule: Callable[[Canonical], Array]) -> Callable[[Canonical], Array]:
    """Share a costly rule's value among all the estimators of a data set."""

    @functools.wraps(rule)
    def shared(c: Canonical) -> Array:
        known = vars(c).setdefault("_known", {})
        # A value from inside another trace must not leak out.
        trace = trace_state() if trace_state else object()
        if rule not in known or known[rule][0] != trace:
            known[rule] = trace, rule(c)
        return known[rule][1]

    return shared


def reads_rows(rule: Callable[[Canonical], Array]) -> Callable[[Canonical], Array]:
    """Mark a rule of the catalogue that calls `residuals` or `leverages`."""
    vars(rule)["reads_rows"] = True
    return rule


def shrunken_block(frame: Frame) -> tuple[Array, Array]:
    """The triangular factor of the shrunken columns as rules see them, and its inverse."""
    p, (_, r, r_inverse) = len(frame.spread), frame.basis
    return r[-p:, -p:] / frame.spread, r_inverse[-p:, -p:] * frame.spread[:, None]


def canonical_form(block: Array, frame: Frame) -> Canonical:
    """The form of a fit whose shrunken columns have the Gram matrix block'block."""
    rotation, singular_values, same = _decompose(block)
    tied, share = jnp.sum(same, axis=1) > 1, same / jnp.sum(same, 1, block.dtype, keepdims=True)
    coef = dot(frame.coordinates[-len(block) :], rotation) / singular_values
    mean_square = dot(share, coef**2)
    equalise = tied & (mean_square > 0)
    coef = jnp.where(equalise, jnp.sqrt(jnp.where(equalise, mean_square, 1)), coef)
    return Canonical(dot(share, singular_values**2), coef, frame.variance, frame, rotation)


def _decompose(block: Array) -> tuple[Array, Array, Array]:
    """Left singular vectors, singular values, and which pairs of these are tied."""
    rotation, values, _ = svd(block)
    return rotation, values, _ties(values)


def _ties(values: Array) -> Array:
    apart = values[:-1] - values[1:] > jnp.finfo(values.dtype).eps ** 0.6 * values[:-1]
    group = jnp.cumsum(jnp.pad(apart, (1, 0)))
    return (group[:, None] == group).astype(values.dtype)


def through_canonical_form(
    function: Callable[[Canonical, Any], Any], frame: Frame, rules: Any
) -> Any:
    """`function(the canonical form, rules)`, differentiable at tied eigenvalues too.

    Every array in the result has one row for each estimator.
    """
    return _through_ties(function, shrunken_block(frame)[0], frame, rules)


def _evaluate(
    function: Callable[[Canonical, Any], Any], block: Array, frame: Frame, rules: Any
) -> Any:
    return varying_with(function(canonical_form(block, frame), rules), frame)


_through_ties = jax.custom_jvp(_evaluate, nondiff_argnums=(0,))


@functools.partial(_through_ties.defjvp, symbolic_zeros=True)
def _jvp_across_ties(function: Callable[[Canonical, Any], Any], primals: Any, tangents: Any) -> Any:
    """Eigenvectors have no derivative at a tie, though many estimators do.

    So we split the tie by a small step either way, and average the two derivatives. That is right
    to second order if the estimator is smooth, and if it is not, the two values betray it.
    """
    evaluate = functools.partial(_evaluate, function)
    if not is_perturbed(tangents[0]):
        value, derivative, moving = linearize(evaluate, primals, tangents)
        return value, derivative(moving)

    step = jnp.finfo(primals[0].dtype).eps ** 0.3
    tied = jnp.sum(_decompose(lax.stop_gradient(primals[0]))[2]) > len(primals[0])

    def on_either_side(block: Array, frame: Frame, rules: Any) -> Any:
        nudge = jnp.where(tied, step * _tie_breaker(*lax.stop_gradient((block, frame))), 0)
        sides = jax.vmap(evaluate, (0, None, None))(
            jnp.stack([block + nudge, block - nudge]), frame, rules
        )
        return jax.tree.map(lambda x: (x[0] + x[1]) / 2, sides)

    def differs(exact: Array, near: Array) -> Array:
        # What an estimator lacks, such as a d, is NaN on either side.
        exact, near = (jnp.where(jnp.isnan(exact), 0, x).reshape(len(x), -1) for x in (exact, near))
        return ~(jnp.max(jnp.abs(near - exact), 1) <= step**1.4 * jnp.max(jnp.abs(exact), 1))

    value = _through_ties(function, *primals)
    # As a checkpoint, the rare branch reserves no memory for the backward pass.
    either = functools.partial(lax.cond, anyone(tied), jax.checkpoint(on_either_side), evaluate)
    near, derivative, moving = linearize(either, primals, tangents)
    rough = tied & jax.tree.reduce(jnp.logical_or, jax.tree.map(differs, value, near))
    flags = jax.tree.map(lambda x: rough.reshape(-1, *[1] * (x.ndim - 1)), value)
    return value, spoiled(derivative(moving), moving, flags)


def _tie_breaker(block: Array, frame: Frame) -> Array:
    """A change of `block` that splits all its ties.

    It gathers the fit into one coordinate of each tie, the opposite of equal components, so that a
    rule that depends on this choice shows it.
    """
    p = len(block)
    rotation, _, same = _decompose(block)
    along = dot(frame.coordinates[-p:], rotation)
    along = jnp.nan_to_num(along / jnp.sqrt(dot(same, along**2)))
    generic = np.random.default_rng(0).normal(size=(p, p)).astype(block.dtype) / (8 * p**0.5)
    direction = same * (jnp.outer(along, along) + generic + generic.T)
    return dot(dot(rotation, direction), dot(rotation.T, block))
