"""M-ridge: the penalty stands inside the robust loss, so any number of columns can be fitted."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.base import Base, BaseResult, MFit, Options
from jaxridge.bases.glm.adaptive import AdaptiveGlm
from jaxridge.bases.glm.distributions import Distribution
from jaxridge.bases.irls import Equations, differentiable, equations_of, irls, judge, rounding_of
from jaxridge.bases.losses import Bisquare, Huber
from jaxridge.bases.penalty import Penalising, centre, conclude_penalised
from jaxridge.bases.rows import Rows
from jaxridge.bases.scales import NORMAL_MAD, Mad
from jaxridge.bases.status import Status
from jaxridge.engine.decompositions import svd
from jaxridge.engine.linalg import dot
from jaxridge.engine.pytrees import pytree
from jaxridge.engine.sharding import varying_with
from jaxridge.solvers.reweighting import Root

GRID = np.logspace(2, -7, 24)  # the candidates for k, as multiples of X'X's trace ÷ min(n, p)
FOLDS = 5
INTERPOLATING = 0.01  # at this share of the held-out errors, the scale says a lower k is moot


@pytree
@dataclasses.dataclass(frozen=True)
class Penalised(Penalising):
    """The root of X'·sψ(r/s) = kβ, with Huber's ψ at c and the MAD scale s.

    Unless k is given, it is the one with the smallest robust error in five-fold cross-validation.
    """

    k: Any = None
    c: Any = 1.345

    def require_shape(self, n: int, p: int, options: Options) -> None:
        """Each fold needs a row to spare."""
        if n < options.unpenalized + 2:
            raise ValueError(f"n = {n} is too few rows to cross-validate a penalty")

    def under(self, distribution: Distribution) -> Base:
        """The one robust fit with a penalty inside that other distributions have."""
        if self.k is not None:
            raise ValueError(
                f"a given k has no place in a penalised {distribution.name} fit; "
                "Estimator(name, k=k) shrinks the robust fit by it"
            )
        return AdaptiveGlm(distribution)

    def fit(self, rows: Rows, options: Options) -> BaseResult:
        """Choose k and find its root, then differentiate the equations in X's own coordinates."""
        columns = centre(rows, options)
        q, first = columns.design, columns.first
        squares = rows.sum(q**2)
        trace = jnp.sum(squares[first:])
        typical = jnp.where(trace > 0, trace, 1) / jnp.minimum(rows.n, len(squares))
        ks = typical * GRID.astype(q.dtype) if self.k is None else jnp.reshape(self.k, 1)
        equations = equations_of(rows, jnp.sqrt(squares), Huber(self.c), Mad())
        is_best, root = _choose(*lax.stop_gradient((rows._replace(X=q), equations, ks)), first)

        k = jnp.sum(ks * is_best)
        equations = equations._replace(penalty=jnp.where(np.arange(len(squares)) < first, 0, k))
        root = differentiable(q, equations, root)
        status, weights, _, residuals = judge(rows, q, equations, root, columns.singular, first)
        coef, absent = columns.restore(root.coordinates), jnp.nan * k
        fit = MFit(coef, root.scale, root.steps, status, absent, weights, absent, absent)
        kinked = status == Status.EXACT_FIT.value
        return conclude_penalised(
            rows, columns.spread, fit, k, columns.penalties(k), residuals, None, kinked
        )


class _Candidate(NamedTuple):
    """One fold's fit on the way down the grid."""

    k: Array
    root: Root
    errors: Array
    is_final: Array  # it all but interpolates, or stands in for one that failed


def _choose(rows: Rows, equations: Equations, ks: Array, first: int) -> tuple[Array, Root]:
    """Which k is best, and its fit, found on the principal components: there are at most n."""
    free, columns = jnp.split(rows.X, [first], axis=1)
    _, sizes, directions = svd(columns * jnp.sqrt(rows.times(jnp.ones_like(columns[:, :1]))))
    lengths = jnp.sqrt(sizes**2 + ks[-1])
    q = jnp.append(free, dot(columns, directions.T / lengths), axis=1)
    equations = equations._replace(rounding=rounding_of(rows, jnp.ones_like(q[0])))

    def fit(part: Rows, k: Array, start: Root) -> Root:
        penalty = jnp.append(jnp.zeros(first, q.dtype), k / lengths**2)
        n = jnp.asarray(part.n, q.dtype)
        return irls(q, equations._replace(counts=part.counts, n=n, penalty=penalty), *start[:2])

    def errors_along_grid(train: Array, test: Array) -> Array:
        def descend(last: _Candidate, k: Array) -> tuple[_Candidate, Array]:
            """Fit from the last k's root. A path that has ended repeats its last fit, in a step."""
            root = fit(rows._replace(counts=train), jnp.where(last.is_final, last.k, k), last.root)
            errors = jnp.abs(rows.y - dot(q, root.coordinates))
            held_out = rows._replace(counts=test).median_size(errors)
            new = _Candidate(k, root, errors, root.scale < INTERPOLATING * held_out)
            is_valid = ~last.is_final & root.converged & ~jnp.any(jnp.isnan(errors))
            lasting = jnp.where(last.is_final, last.errors, jnp.inf)
            kept = last._replace(errors=lasting, is_final=~zero.converged)
            now = jax.tree.map(functools.partial(jnp.where, is_valid), new, kept)
            return now, now.errors

        start = _Candidate(ks[0], zero, jnp.full_like(rows.y, jnp.inf), zero.converged)
        return lax.scan(descend, varying_with(start, rows), ks)[1].T

    guess = rows.mean(jnp.abs(rows.y))
    zero = Root(jnp.zeros_like(q[0]), guess, (guess < 0).astype(jnp.int32), guess < 0)
    is_best = jnp.ones(1, bool)
    if len(ks) > 1:
        train, test = _folds(rows)
        errors = lax.map(lambda fold: errors_along_grid(*fold), (train, test)).reshape(-1, len(ks))
        tested = Rows(errors, errors[:, 0], test.ravel())
        scale = jnp.min(tested.median_size(errors)) / NORMAL_MAD
        is_best = jnp.arange(len(ks)) == jnp.argmin(tested.sum(Bisquare().chi(errors / scale)))
    root = fit(rows, jnp.sum(ks * is_best), zero)
    slopes = dot(root.coordinates[first:] / lengths, directions)
    return is_best, root._replace(coordinates=jnp.append(root.coordinates[:first], slopes))


def _folds(rows: Rows) -> tuple[Array, Array]:
    """Training and test weights. Were the rows repeated, each fold would test every fifth.

    A remainder is never tested.
    """
    counts = rows.times(jnp.ones(len(rows.y), rows.y.dtype))
    folds = jnp.minimum(FOLDS, jnp.floor(rows.n)).astype(counts.dtype)
    ends = jnp.minimum(jnp.cumsum(jnp.pad(counts, (1, 0))), rows.n - rows.n % folds)
    fold = jnp.arange(FOLDS, dtype=counts.dtype)[:, None]
    test = jnp.diff((fold < folds) * (ends // folds + jnp.clip(ends % folds - fold, 0, 1)))
    kind = bool if rows.counts is None else rows.counts.dtype
    return jnp.maximum(counts - test, 0).astype(kind), test.astype(kind)
