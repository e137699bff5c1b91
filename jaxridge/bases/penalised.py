"""M-ridge: the penalty stands inside the robust loss, so any number of columns can be fitted."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.irls import Problem, Root, differentiable, irls, rounding_floor
from jaxridge.bases.losses import Bisquare, Huber
from jaxridge.bases.scales import NORMAL_MAD, Mad
from jaxridge.engine.decompositions import svd
from jaxridge.engine.linalg import dot
from jaxridge.engine.pytrees import pytree

GRID = np.logspace(2, -7, 24)  # the candidates for k, as multiples of X'X's trace ÷ min(n, p)
FOLDS = 5
INTERPOLATING = 0.01  # at this share of the held-out errors, the scale says a lower k is moot


@pytree
@dataclasses.dataclass(frozen=True)
class Penalised:
    """The root of X'·sψ(r/s) = kβ, with Huber's ψ at c and the MAD scale s.

    Unless k is given, it is the one with the smallest robust error in five-fold cross-validation.
    """

    k: Any = None
    c: Any = 1.345


class _Candidate(NamedTuple):
    """One fold's fit on the way down the grid."""

    k: Array
    root: Root
    errors: Array  # on the held-out rows
    is_final: Array  # it all but interpolates, or stands in for one that failed


def penalised_fit(
    X: Array, y: Array, base: Penalised, unpenalized: int
) -> tuple[Problem, Root, Array]:
    """The problem in X's own coordinates, its root, and k.

    The penalised columns must be orthogonal to the others, and those orthonormal.
    """
    n, p = X.shape
    eps = jnp.finfo(y.dtype).eps
    trace = jnp.sum(X[:, unpenalized:] ** 2)
    typical = jnp.where(trace > 0, trace, 1) / min(n, p)
    ks = typical * GRID.astype(y.dtype) if base.k is None else jnp.reshape(base.k, 1)
    rounding = lax.stop_gradient(eps * jnp.sqrt(jnp.mean(X**2, axis=0)))
    problem = Problem(X, y, Huber(base.c), Mad(), rounding, rounding_floor(y))
    best, root = _choose(*lax.stop_gradient((problem, ks)), unpenalized)
    problem = problem._replace(penalty=jnp.where(np.arange(p) < unpenalized, 0, ks[best]))
    return problem, differentiable(problem, root), ks[best]


def _choose(problem: Problem, ks: Array, unpenalized: int) -> tuple[Array, Root]:
    """The best k's index and its fit, found on the principal components: there are at most n."""
    free, columns = problem.q[:, :unpenalized], problem.q[:, unpenalized:]
    components, sizes, directions = svd(columns)
    lengths = jnp.sqrt(sizes**2 + ks[-1])
    q, y = jnp.append(free, components * (sizes / lengths), axis=1), problem.y
    rounding = jnp.full_like(q[0], jnp.finfo(q.dtype).eps / len(q) ** 0.5)

    def fit(q: Array, y: Array, k: Array, start: Root) -> Root:
        penalty = jnp.append(jnp.zeros(unpenalized, q.dtype), k / lengths**2)
        return irls(problem._replace(q=q, y=y, rounding=rounding, penalty=penalty), *start[:2])

    def held_out_errors(fold: tuple[Array, Array]) -> Array:
        test, train = fold

        def descend(last: _Candidate, k: Array) -> tuple[_Candidate, Array]:
            """Fit from the last k's root. A path that has ended repeats its last fit, in a step."""
            root = fit(q[train], y[train], jnp.where(last.is_final, last.k, k), last.root)
            errors = jnp.abs(y[test] - dot(q[test], root.coordinates))
            new = _Candidate(k, root, errors, root.scale < INTERPOLATING * jnp.median(errors))
            counts = ~last.is_final & root.converged & ~jnp.any(jnp.isnan(errors))
            lasting = jnp.where(last.is_final, last.errors, jnp.inf)
            kept = last._replace(errors=lasting, is_final=jnp.array(True))
            now = jax.tree.map(functools.partial(jnp.where, counts), new, kept)
            return now, now.errors

        start = _Candidate(ks[0], zero, jnp.full_like(y[test], jnp.inf), jnp.array(False))
        return lax.scan(descend, start, ks)[1]

    zero = Root(jnp.zeros_like(q[0]), jnp.mean(jnp.abs(y)), jnp.int32(0), jnp.array(False))
    best = jnp.int32(0)
    if len(ks) > 1:
        errors = jnp.concatenate(lax.map(held_out_errors, _folds(len(q))), axis=1)
        scale = jnp.min(jnp.median(errors, axis=1)) / NORMAL_MAD
        best = jnp.argmin(jnp.mean(Bisquare().rho(errors / scale), axis=1))
    root = fit(q, y, ks[best], zero)
    slopes = dot(root.coordinates[unpenalized:] / lengths, directions)
    return best, root._replace(coordinates=jnp.append(root.coordinates[:unpenalized], slopes))


def _folds(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Test and training rows. Each fold tests every fifth row; a remainder is never tested."""
    count = min(FOLDS, n)
    tests = np.arange(n - n % count).reshape(-1, count).T
    return tests, np.array([np.delete(np.arange(n), test) for test in tests])
