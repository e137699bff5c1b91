"""The products that a fit needs, for many data sets at once, with the lanes on the last axis."""

import functools
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.engine.folds import VECTOR_LANES, is_folded, row_sum
from jaxridge.engine.linalg import LARGEST_ELIMINATION, dot, slices, stored
from jaxridge.engine.platform import is_plain

LARGEST_TABLE = 2**24  # numbers


class Products(Protocol):
    """Products with each lane's design X."""

    def combine(self, coef: Array) -> Array:
        """X @ coef, from (p, lanes) to (n, lanes)."""

    def project(self, *vectors: Array) -> list[Array]:
        """X'v for each v, from (n, lanes) to (p, lanes)."""

    def gram(self, weights: Array) -> Array:
        """X'WX, from (n, lanes) to (p, p, lanes)."""


def products_of(designs: Array, lanes: int) -> Products:
    """The fastest products for designs of shape (lanes or 1, n, p)."""
    count, n, p = designs.shape
    if is_plain():
        return _Batched(designs)
    if is_folded(lanes) and p <= LARGEST_ELIMINATION:
        return Folded(stored(designs.transpose(1, 2, 0)))
    if count == 1 and lanes >= VECTOR_LANES and n * p * p <= LARGEST_TABLE:
        return _Tabled(designs[0])
    return _Batched(designs)


def weighted_gram(design: Array, weights: Array) -> Array:
    """X'WX for one data set. Under a `vmap` that shares X, all of them are one product."""
    n, p = design.shape
    if p > LARGEST_ELIMINATION or n * p * p > LARGEST_TABLE:
        return Single(design).gram(weights)
    (left, right), place = _upper_triangle(p)
    return dot(weights, design[:, left] * design[:, right])[place]


class Single:
    """The same products for one data set, without lanes."""

    def __init__(self, design: Array) -> None:
        self._design = design

    def combine(self, coef: Array) -> Array:
        """X @ coef."""
        return dot(self._design, coef)

    def project(self, *vectors: Array) -> list[Array]:
        """X'v for each v."""
        return [dot(v, self._design) for v in vectors]

    def gram(self, weights: Array) -> Array:
        """X'WX."""
        return dot(self._design.T * weights, self._design)


class Folded:
    """Elementwise products, for few columns on a CPU. The designs are (n, p, lanes or 1)."""

    def __init__(self, designs: Array) -> None:
        self._designs = designs

    def combine(self, coef: Array) -> Array:
        """X @ coef."""
        return times(self._designs, coef[:, None])[:, 0]

    def project(self, *vectors: Array) -> list[Array]:
        """X'v for each v."""
        return [row_sum(lambda x, v: x * v[:, None], self._designs, v) for v in vectors]

    def gram(self, weights: Array) -> Array:
        """X'WX."""
        pairs, place = _upper_triangle(self._designs.shape[1])

        def terms(x: Array, w: Array) -> Array:
            left, right = (x.at[:, columns].get(mode="promise_in_bounds") for columns in pairs)
            return left * right * w[:, None]

        return row_sum(terms, self._designs, weights)[place]


def times(left: Array, right: Array) -> Array:
    """Each lane's matrix product, from (n, p, lanes) and (p, m, lanes) with a small p."""
    terms = (lax.slice_in_dim(left, k, k + 1, axis=1) * row for k, row in enumerate(slices(right)))
    return stored(functools.reduce(lax.add, terms))


class _Tabled:
    """One design for all the lanes. With its x_ij·x_ik in a table, all X'WX are one product."""

    def __init__(self, design: Array) -> None:
        self._design, self._transposed = design, stored(design.T)
        (left, right), self._place = _upper_triangle(design.shape[1])
        self._table = self._transposed[left] * self._transposed[right]

    def combine(self, coef: Array) -> Array:
        return dot(self._design, coef)

    def project(self, *vectors: Array) -> list[Array]:
        return [dot(self._transposed, v) for v in vectors]

    def gram(self, weights: Array) -> Array:
        return dot(self._table, weights)[self._place]


class _Batched:
    """A library product for each lane. The designs are (lanes or 1, n, p)."""

    def __init__(self, designs: Array) -> None:
        self._designs, self._transposed = designs, stored(designs.mT)
        if len(designs) == 1:
            self._designs, self._transposed = self._designs[0], self._transposed[0]

    def combine(self, coef: Array) -> Array:
        return stored(dot(coef.T[:, None], self._transposed)[:, 0].T)

    def project(self, *vectors: Array) -> list[Array]:
        stacked = jnp.stack([stored(stored(v).T) for v in vectors], axis=1)
        return list(stored(dot(stacked, self._designs).transpose(1, 2, 0)))

    def gram(self, weights: Array) -> Array:
        weighted = self._transposed * stored(stored(weights).T)[:, None]
        return stored(dot(weighted, self._designs).transpose(1, 2, 0))


def _upper_triangle(p: int) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The pairs of columns, and each entry of a symmetric matrix's place among them."""
    left, right = np.triu_indices(p)
    place = np.zeros((p, p), np.int32)
    place[left, right] = place[right, left] = np.arange(len(left))
    return (left, right), place
