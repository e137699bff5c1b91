"""An orthonormal basis of the design, in which every fit is well conditioned."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.batching import all_at_once, map_in_lanes
from jaxridge.engine.decompositions import root_by_elimination, triangular_root
from jaxridge.engine.folds import is_folded, lane_count
from jaxridge.engine.linalg import LARGEST_ELIMINATION, dot, stored, total
from jaxridge.engine.products import Folded, times
from jaxridge.engine.sharding import varying_with

ONE_PASS_ERROR = 1e-12  # the loss of orthogonality that is not worth a second pass

Product = Callable[[Array, Array], Array]


class Basis(NamedTuple):
    """X = QR with R upper triangular. *Coordinates* are coefficients on Q's columns."""

    q: Array
    r: Array
    r_inverse: Array

    def reweighted(self, weights: Array) -> tuple["Basis", Array]:
        """The basis that is orthonormal under row weights, and the map to its coordinates."""
        r, r_inverse = triangular_root(dot(self.q.T * weights, self.q))
        return self.divided(r, r_inverse), r

    def divided(self, r: Array, r_inverse: Array, product: Product = dot) -> "Basis":
        """The same X, with the triangular factor r moved out of Q and into R."""
        q = product(self.q, r_inverse)
        return Basis(q, product(r, self.r), product(self.r_inverse, r_inverse))

    @property
    def amplification(self) -> Array:
        """For each column of Q, the factor by which forming it magnified X's rounding."""
        return dot(jnp.max(jnp.abs(self.r), axis=0), jnp.abs(self.r_inverse))

    @property
    def singular(self) -> Array:
        """Whether X, whatever its columns' units, is too ill-conditioned for its floating type."""
        limit = 0.25 * jnp.finfo(self.r.dtype).eps ** -0.5
        return ~(jnp.max(self.amplification) < limit)


def weighted_basis(X: Array, counts: Array | None) -> Basis:
    """The basis that is orthonormal over the counted rows. Those that a mask drops hold zeros."""
    return factorise(X, None if counts is None or counts.dtype == bool else counts)


def scaled_basis(X: Array, counts: Array | None, factors: Array) -> Basis:
    """The basis that is orthonormal over the counted rows, each times its factor."""
    basis = weighted_basis(X * factors[:, None], counts)
    return basis._replace(q=basis.q / factors[:, None])


@jax.custom_jvp
def factorise(X: Array, weights: Array | None = None) -> Basis:
    """QR by two Cholesky passes, which unlike Householder's method batch well on any device.

    The first pass only preconditions X. The second sees nearly orthonormal columns, so no digits
    are lost to squaring.
    """
    if weights is None:
        return all_at_once(_factorise_all, X)
    roots = jnp.sqrt(weights)[:, None]
    basis = all_at_once(_factorise_all, X * roots)
    return basis._replace(q=basis.q / jnp.where(roots > 0, roots, 1))


@factorise.defjvp
def _factorise_jvp(primals: Any, tangents: Any) -> tuple[Basis, Basis]:
    """One more pass, which takes no square root of a weight, and so has a derivative at 0."""
    _, r, r_inverse = factorise(*lax.stop_gradient(primals))
    return jax.jvp(functools.partial(_second_pass, r, r_inverse), primals, tangents)


def _second_pass(r: Array, r_inverse: Array, X: Array, weights: Array | None = None) -> Basis:
    basis = Basis(dot(X, r_inverse), r, r_inverse)
    return basis.reweighted(jnp.ones((), X.dtype) if weights is None else weights)[0]


def _factorise_all(designs: Array, _: tuple[()]) -> Basis:
    if not is_folded(len(designs)) or designs.shape[-1] > LARGEST_ELIMINATION:
        return jax.vmap(lambda X: _second_pass(*triangular_root(dot(X.T, X)), X))(designs)
    return map_in_lanes(_factorise_lanes, designs)


def _factorise_lanes(designs: Array) -> Basis:
    """The same passes, with the lanes on the last axis. A well-conditioned X needs only one."""
    n, p, lanes = designs.shape

    def one_pass(state: tuple[Basis, Array, Array]) -> tuple[Basis, Array, Array]:
        basis, is_due, is_first = state
        gram = Folded(basis.q).gram(jnp.ones((n, lanes), designs.dtype))
        r, r_inverse = root_by_elimination(stored(jnp.where(is_due, gram, identity)))
        inflation = total(total(r**2) * total((r_inverse**2).swapaxes(0, 1)))  # Σ VIF
        is_due = is_first & ~(inflation * jnp.finfo(designs.dtype).eps < ONE_PASS_ERROR)
        return basis.divided(r, r_inverse, times), is_due, ~is_first

    identity = jnp.broadcast_to(jnp.eye(p, dtype=designs.dtype)[..., None], (p, p, lanes))
    start = Basis(designs, identity, identity), jnp.ones(lanes, bool), jnp.array(True)
    return lax.while_loop(lambda state: lane_count(state[1]) > 0, one_pass, varying_with(start))[0]
