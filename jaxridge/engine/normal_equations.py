"""Ridge's equations X'a = Kβ, where a holds each row's score, in the smaller of n and p unknowns.

The two forms have the same methods. A `score` maps the residuals, in the form's `unit`, to a: for
weighted ridge it multiplies them by the weights W. A `misfit` maps Xβ to the residuals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.decompositions import inverse
from jaxridge.engine.linalg import counted, dot, fitted

Map = Callable[[Array], Array]
Factorise = Callable[
    [Array], Map
]  # from a positive definite matrix to the product with its inverse


class Primal(NamedTuple):
    """The unknowns are the coefficients."""

    X: Array
    penalties: Array

    @property
    def unit(self) -> Any:
        """Of the residuals."""
        return 1

    @property
    def residual_share(self) -> Any:
        """Roughly, how much of a change in y reaches the residuals."""
        return 1

    def at(self, k: Array) -> "Primal":
        """With another penalty, where all the penalised columns share one."""
        return self._replace(penalties=jnp.where(self.penalties > 0, k, 0))

    def coef(self, unknowns: Array, score: Map) -> Array:
        """β."""
        return unknowns

    def residuals(self, unknowns: Array, y: Any) -> Array:
        """y − Xβ."""
        return y - fitted(self.X, unknowns)

    def equations(self, unknowns: Array, misfit: Map, score: Map) -> Array:
        """Zero at the solution."""
        return dot(score(misfit(fitted(self.X, unknowns))), self.X) - self.penalties * unknowns

    def side(self, y: Array, score: Map) -> Array:
        """The right-hand side for a linear score."""
        return self.side_of_scores(score(y))

    def side_of_scores(self, scores: Array) -> Array:
        """What a constant added to the scores adds to it."""
        return dot(scores, self.X)

    def solver(self, weights: Array | None, factorise: Factorise) -> Map:
        """From a right-hand side to the unknowns."""
        return factorise(dot(counted(weights, self.X.T), self.X) + jnp.diag(self.penalties))

    def by_row(self, unknowns: Array, factors: Array) -> Array:
        """With each that belongs to a row times that row's factor. Here none does."""
        return unknowns

    def importance(self, weights: Array | None) -> Array:
        """How much each unknown bears on the fit."""
        return jnp.sqrt(jnp.sum(counted(weights, self.X.T**2), axis=1) + self.penalties)

    def cancellation(self, unknowns: Array, score: Map) -> Any:
        """The factor by which `coef` magnifies the unknowns' rounding."""
        return 1


class Dual(NamedTuple):
    """With K = k/V, the unknowns are the free coefficients and the residuals over k; β is VX'a.

    A fit that nearly interpolates has residuals of the order of k. As y − Xβ they would lose their
    digits, and so would every derivative in k.
    """

    X: Array
    free: Array  # X's first columns, which have no penalty
    variances: Any  # V
    unit: Array  # k
    kernel: Array  # XVX', which only the solver reads: `equations` is exact without it

    @property
    def penalties(self) -> Array:
        """The diagonal of K."""
        is_free = jnp.arange(self.X.shape[1]) < self.free.shape[1]
        return jnp.where(is_free, 0, self.unit / self.variances)

    @property
    def residual_share(self) -> Array:
        """Roughly, how much of a change in y reaches the residuals."""
        return self.unit / (self.unit + jnp.mean(jnp.diag(self.kernel)))

    def at(self, k: Array) -> "Dual":
        """With another penalty, where all the penalised columns share one."""
        return self._replace(unit=k)

    def coef(self, unknowns: Array, score: Map) -> Array:
        """β."""
        free, residuals = jnp.split(unknowns, [self.free.shape[1]])
        coef = self.variances * dot(score(residuals), self.X)
        return coef + jnp.pad(free, (0, len(coef) - len(free))) if len(free) else coef

    def residuals(self, unknowns: Array, y: Any) -> Array:
        """(y − Xβ) / k."""
        return unknowns[self.free.shape[1] :]

    def equations(self, unknowns: Array, misfit: Map, score: Map) -> Array:
        """Zero at the solution."""
        residuals = self.residuals(unknowns, None)
        gaps = misfit(fitted(self.X, self.coef(unknowns, score))) - self.unit * residuals
        return jnp.append(-dot(score(residuals), self.free), gaps)

    def side(self, y: Array, score: Map) -> Array:
        """The right-hand side for a linear score."""
        return jnp.pad(y, (self.free.shape[1], 0))

    def side_of_scores(self, scores: Array) -> Array:
        """What a constant added to the scores adds to it."""
        return -jnp.append(dot(scores, self.free), dot(scores, self.kernel))

    def solver(self, weights: Array | None, factorise: Factorise) -> Map:
        """From a right-hand side to the unknowns. Schur's complement gives the free ones."""
        solve, first = self._solver_of_rows(weights, factorise), self.free.shape[1]
        if not first:
            return solve
        per_free, weighted = jax.vmap(solve)(self.free.T), counted(weights, self.free.T)
        complement = inverse(dot(weighted, per_free.T))

        def solve_all(side: Array) -> Array:
            residuals = solve(side[first:])
            free = dot(complement, dot(weighted, residuals) - side[:first])
            return jnp.append(free, residuals - dot(free, per_free))

        return solve_all

    def by_row(self, unknowns: Array, factors: Array) -> Array:
        """With each that belongs to a row times that row's factor."""
        return unknowns * jnp.pad(factors, (self.free.shape[1], 0), constant_values=1)

    def importance(self, weights: Array | None) -> Array:
        """How much each unknown bears on the fit."""
        by_row = counted(weights, jnp.diag(self.kernel) + self.unit)
        return jnp.append(jnp.max(jnp.abs(counted(weights, self.free.T)), axis=1), by_row)

    def cancellation(self, unknowns: Array, score: Map) -> Array:
        """The factor by which `coef` magnifies the unknowns' rounding."""
        terms = dot(score(self.residuals(unknowns, None)) ** 2, jnp.diag(self.kernel))
        squares = jnp.sum(self.coef(unknowns, score) ** 2 / self.variances)
        return jnp.sqrt(jnp.where(terms == 0, 0, terms / squares))

    def _solver_of_rows(self, weights: Array | None, factorise: Factorise) -> Map:
        """(kI + XVX'W)⁻¹, through the symmetric kI + √W XVX' √W."""
        ridge = self.unit * jnp.eye(len(self.kernel), dtype=self.kernel.dtype)
        if weights is None:
            return factorise(self.kernel + ridge)
        roots = jnp.sqrt(weights)
        symmetric = factorise(roots[:, None] * self.kernel * roots + ridge)
        per_root = jnp.where(roots > 0, 1 / roots, 0)
        per_unit = jnp.where(roots > 0, 0, 1 / self.unit)

        def solve(side: Array) -> Array:
            scaled = symmetric(roots * side)
            return scaled * per_root + (side - dot(roots * scaled, self.kernel)) * per_unit

        return solve


Form = Primal | Dual


def normal_equations(X: Array, first: int, k: Array) -> Form:
    """For a penalty k, or one for each column, on all but the `first`, which are orthonormal."""
    n, p = X.shape
    if p < n:
        return Primal(X, jnp.pad(jnp.broadcast_to(k, p - first), (first, 0)))
    unit, variances = (k, jnp.ones_like(k)) if k.ndim == 0 else (jnp.ones_like(k[0]), 1 / k)
    free, columns = jnp.split(X, [first], axis=1)
    kernel = dot(columns if k.ndim == 0 else columns * variances, columns.T)
    if first:  # Any V will do for free columns. This one keeps the kernel well conditioned.
        typical = lax.stop_gradient(jnp.mean(jnp.diag(kernel))) + jnp.finfo(X.dtype).eps ** 2
        kernel += typical * dot(free, free.T)
        variances = jnp.append(jnp.full(first, typical), jnp.broadcast_to(variances, p - first))
    return Dual(X, free, variances, unit, lax.stop_gradient(kernel))
