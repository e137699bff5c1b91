"""The data of each replication.

A replication's standard draws depend on the seed, the shape and its number, and on nothing else.
So cells share them, and neither the rest of the design nor the size of a launch can change them.
"""

import enum
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from jaxridge.engine.batching import one_at_a_time
from jaxridge.study.designs.cell import Cell, OwnPredictors, label
from jaxridge.study.designs.levels import blaming, whole_number


class Sample(NamedTuple):
    """Simulated data, and the coefficients behind them."""

    X: Any
    y: Any
    beta: Any


class Draws(NamedTuple):
    """Some replications on the device. X and `gram` have no leading axis where all share them."""

    X: Array
    y: Array
    beta: Array
    gram: Array  # X'X / n before any row was moved: the metric of the prediction error


class _Stream(enum.IntEnum):
    ERRORS = 0
    PREDICTORS = 1
    GENERATOR = 2


def simulate(cell: Cell, start: int = 0, stop: int | None = None) -> Sample:
    """The data that a sweep fits in replications `start` to `stop` - 1 of a cell, by default all.

    X is (replications, n, p), y (replications, n) and beta (replications, p), in NumPy. An X that
    the replications share is a read-only view of one matrix.
    """
    start = whole_number("the replication", start, 0, cell.replications - 1)
    stop = cell.replications if stop is None else stop
    count = whole_number("stop", stop, start + 1, cell.replications) - start
    with jax.enable_x64(True):
        X, y, beta, _ = jax.device_get(draw(cell, start, count))
    forget_draws()
    return Sample(np.broadcast_to(X, (count, cell.n, cell.p)), y, beta)


def replay(cell: Cell, replication: int) -> Sample:
    """The data of one replication: X (n, p), y (n,) and beta (p,)."""
    return Sample(*(part[0] for part in simulate(cell, replication, replication + 1)))


def draw(cell: Cell, start: int, count: int) -> Draws:
    """`count` replications from number `start` on. Call it with 64-bit floats enabled."""
    if cell.generator is not None:
        return _generated(cell, start, count)
    span = (start, count) if cell.redraw else None
    X, gram, directions = _predictors(cell.seed, cell.predictors, cell.n, cell.p, cell.rho, span)
    errors = _errors(cell.seed, start, cell.degrees_of_freedom, cell.n, count)
    if isinstance(cell.beta, str):
        beta, stretch = directions[cell.beta], 1.0 if cell.length is None else cell.length
    else:
        beta = jnp.asarray(np.array(cell.beta))
        stretch = 1.0 if cell.length is None else cell.length / (math.hypot(*cell.beta) or 1.0)
    if cell.contamination == "leverage":
        X = _moved(X, cell.outlier_rows, cell.distance)
    shift, inflation = (0, cell.inflation) if cell.contamination == "inflated" else (cell.shift, 0)
    settings = np.array([stretch, cell.sigma, cell.outlier_rows, shift, inflation])
    y, beta = _responses(X, beta, errors, settings)
    return Draws(X, y, beta, gram)


def shared_predictors(cell: Cell) -> object:
    """A key that is equal for cells whose replications all have one and the same X."""
    if cell.redraw or cell.generator is not None:
        return cell
    moved = (cell.outlier_rows, cell.distance) if cell.contamination == "leverage" else None
    return cell.predictors, cell.n, cell.p, cell.rho, moved


def forget_draws() -> None:
    """Free the draws that were kept for the next cell."""
    _predictors.cache_clear()
    _errors.cache_clear()


def generate(cell: Cell, key: Array) -> Sample:
    """One data set from the cell's own generator, checked."""
    if not callable(cell.generator):
        raise ValueError(f"the generator {cell.generator!r} is only a name; give the function")
    with blaming(f"the generator {label(cell.generator)!r}"):
        parts = cell.generator(key, cell)
    expected = [(cell.n, cell.p), (cell.n,), (cell.p,)]
    shapes = list(map(np.shape, parts)) if isinstance(parts, tuple | list) else np.shape(parts)
    if shapes != expected:
        raise ValueError(
            f"the generator {label(cell.generator)!r} must return X, y and beta with the shapes "
            f"{expected}, not {shapes}"
        )
    return Sample(*(jnp.asarray(part, jnp.float64) for part in parts))


def _generated(cell: Cell, start: int, count: int) -> Draws:
    # Not under jit: the generator sees plain numbers, and a new cell costs no compile.
    keys = _keys(cell.seed, _Stream.GENERATOR, cell.n, start, count)
    X, y, beta = jax.vmap(functools.partial(generate, cell))(keys)
    if (X[0] == X).all():
        X = X[0]
    return Draws(X, y, beta, _gram(X))


def _keys(seed: Any, stream: _Stream, shape: int, start: Any, count: int) -> Array:
    key = random.key(seed, impl="threefry2x32")
    key = random.fold_in(key, shape * len(_Stream) + stream)
    return jax.vmap(functools.partial(random.fold_in, key))(start + jnp.arange(count))


@functools.lru_cache(maxsize=16)
def _errors(seed: int, start: int, freedom: float, n: int, count: int) -> Array:
    return _draw_errors(seed, start, None if math.isinf(freedom) else freedom, n, count)


@functools.partial(jax.jit, static_argnames=("n", "count"))
def _draw_errors(seed: int, start: int, freedom: float | None, n: int, count: int) -> Array:
    def one(key: Array) -> Array:
        normal = random.normal(key, (n,))
        if freedom is None:
            return normal
        return normal / jnp.sqrt(random.chisquare(random.fold_in(key, n), freedom, (n,)) / freedom)

    return jax.vmap(one)(_keys(seed, _Stream.ERRORS, n, start, count))


Predictors = tuple[Array, Array, dict[str, Array]]  # X, X'X / n and the unit directions for β


@functools.lru_cache(maxsize=4)
def _predictors(
    seed: int,
    kind: str | OwnPredictors,
    n: int,
    p: int,
    rho: float | None,
    span: tuple[int, int] | None,
) -> Predictors:
    """An X for each replication in the span (start, count), or without one an X for all."""
    if span:
        normal = _draw_normals(seed, span[0], (n + 1, p + 1), span[1])
    else:  # So few numbers are not worth a compile, and NumPy promises this stream for good.
        normal = np.random.RandomState([*divmod(seed, 2**32), n, p]).normal(size=(n + 1, p + 1))
    source, own = (kind, None) if isinstance(kind, str) else ("own", kind.values)
    return _build_predictors(normal, rho, own, source)


@functools.partial(jax.jit, static_argnames=("shape", "count"))
def _draw_normals(seed: int, start: int, shape: tuple[int, int], count: int) -> Array:
    keys = _keys(seed, _Stream.PREDICTORS, math.prod(shape), start, count)
    return jax.vmap(lambda key: random.normal(key, shape))(keys)


@functools.partial(jax.jit, static_argnames="source")
def _build_predictors(normal: Array, rho: Array, own: Array, source: str) -> Predictors:
    """The last row of `normal` gives the random direction, and the others X."""
    if normal.ndim == 3:
        return jax.vmap(lambda one: _build_predictors(one, rho, own, source))(normal)
    X = own if source == "own" else _z_scores(_CORRELATE[source](normal[:-1], rho))
    gram = _gram(X)
    vectors = _eigenvectors(gram)
    first, last, anywhere = vectors[:, -1], vectors[:, 0], normal[-1, :-1]
    directions = {
        "first": first * jnp.where(jnp.sum(first) < 0, -1, 1),
        # Its entries sum to about zero, so the sum would leave the sign to rounding.
        "last": last * jnp.where(last @ anywhere < 0, -1, 1),
        "random": anywhere / jnp.linalg.norm(anywhere),
    }
    return X, gram, directions


@one_at_a_time
def _eigenvectors(gram: Array) -> Array:
    return jnp.linalg.eigh(gram)[1]


def _equicorrelated(normal: Array, rho: Array) -> Array:
    return jnp.sqrt(1 - rho**2) * normal[:, :-1] + rho * normal[:, -1:]


def _autoregressive(normal: Array, rho: Array) -> Array:
    def step(previous: Array, innovation: Array) -> tuple[Array, Array]:
        column = rho * previous + jnp.sqrt(1 - rho**2) * innovation
        return column, column

    return jax.lax.scan(step, normal[:, -1], normal[:, :-1].T)[1].T


_CORRELATE = {"paper": _equicorrelated, "ar1": _autoregressive}


def _z_scores(X: Array) -> Array:
    return (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)


def _gram(X: Array) -> Array:
    return X.mT @ X / X.shape[-2]


def _last_rows(n: int, rows: Array) -> Array:
    return jnp.arange(n) >= n - rows


@jax.jit
def _moved(X: Array, rows: Array, distance: Array) -> Array:
    step = distance * X.std(axis=-2, ddof=1, keepdims=True)
    return X + _last_rows(X.shape[-2], rows)[:, None] * step


@jax.jit
def _responses(X: Array, beta: Array, errors: Array, settings: Array) -> tuple[Array, Array]:
    stretch, sigma, rows, shift, inflation = settings
    beta = stretch * beta
    outlier = _last_rows(errors.shape[-1], rows)
    y = jnp.matvec(X, beta) + (sigma + inflation * outlier) * errors + shift * outlier
    return y, jnp.broadcast_to(beta, (len(y), X.shape[-1]))
