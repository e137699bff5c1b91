"""X, and the directions that β can take in it."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from jaxridge.engine.batching import one_at_a_time
from jaxridge.study.designs.cell import OwnPredictors
from jaxridge.study.designs.programs import compiled
from jaxridge.study.designs.streams import Stream, keys

Span = tuple[int, int]  # the first replication, and how many


class Model(NamedTuple):
    """All that the predictors depend on."""

    seed: int
    kind: str | OwnPredictors
    n: int
    p: int
    rho: float | None
    redraw: bool


class Predictors(NamedTuple):
    """Each part has a leading axis of replications if X is redrawn."""

    X: Any
    directions: dict[str, Any]  # of unit length
    centre: Any  # what z-scoring took from each column,
    spread: Any  # and what it divided it by


def predictors(model: Model, span: Span) -> Predictors:
    """An X for each replication in the span, or one for all."""
    return _predictors(model, span if model.redraw else None)


@functools.lru_cache(maxsize=4)
def fresh_rows(model: Model, span: Span, rows: int) -> Any:
    """New rows for each replication, on the scale of its X. A user's own matrix stays as it is."""
    if isinstance(model.kind, OwnPredictors):
        return model.kind.values
    normal = _test_normals(model.seed, Stream.TEST_PREDICTORS, span, (rows, model.p + 1))
    *_, centre, spread = predictors(model, span)
    return _rows_like(normal, model.rho, centre, spread, kind=model.kind)


def forget_predictors() -> None:
    """Free what was kept for the next cell."""
    _predictors.cache_clear()
    fresh_rows.cache_clear()
    _test_normals.cache_clear()


@functools.lru_cache(maxsize=4)
def _predictors(model: Model, span: Span | None) -> Predictors:
    seed, kind, n, p, rho, _ = model
    if span:
        normal = _normals(seed, Stream.PREDICTORS, span, (n + 1, p + 1))
        return _build_each(normal, rho, kind=kind)
    # So few numbers are not worth a compile, and NumPy promises this stream for good.
    shared = np.random.RandomState([*divmod(seed, 2**32), n, p]).normal(size=(n + 1, p + 1))
    return _build(shared, rho, kind)


def _normals(seed: int, stream: Stream, span: Span, shape: tuple[int, int]) -> Array:
    return _draw_normals(seed, stream.value, span[0], count=span[1], shape=shape)


@compiled
def _draw_normals(seed: int, stream: int, start: int, count: int, shape: tuple[int, int]) -> Array:
    size = math.prod(shape)  # the same numbers as in the shape itself, and quicker to compile
    flat = jax.vmap(lambda key: random.normal(key, (size,)))(keys(seed, stream, size, start, count))
    return flat.reshape(count, *shape)


_test_normals = functools.lru_cache(maxsize=2)(_normals)


@compiled
def _build_each(normal: Array, rho: Array, kind: str) -> Predictors:
    return jax.vmap(lambda one: _build(one, rho, kind))(normal)


@compiled
def _rows_like(normal: Array, rho: Array, centre: Array, spread: Array, kind: str) -> Array:
    return (_CORRELATE[kind](normal, rho) - centre[..., None, :]) / spread[..., None, :]


def _build(normal: Any, rho: Any, kind: str | OwnPredictors) -> Predictors:
    """In NumPy or JAX. The last row of `normal` gives the random direction, and the others X."""
    xp = np if isinstance(normal, np.ndarray) else jnp
    if isinstance(kind, OwnPredictors):
        X, centre, spread, rank = kind.values, None, None, len(kind.values)
    else:
        raw = _CORRELATE[kind](normal[:-1], rho)
        centre, spread = raw.mean(axis=0), raw.std(axis=0, ddof=1)
        X, rank = (raw - centre) / spread, len(raw) - 1
    gram = X.T @ X / len(X)
    vectors = np.linalg.eigh(gram)[1] if xp is np else _eigenvectors(gram)
    # With p >= n, the last direction is the last that X does not lose.
    first, last, anywhere = vectors[:, -1], vectors[:, -rank:][:, 0], normal[-1, :-1]
    directions = {
        "first": first * xp.where(first.sum() < 0, -1, 1),
        # Its entries sum to about zero, so the sum would leave the sign to rounding.
        "last": last * xp.where(last @ anywhere < 0, -1, 1),
        "random": anywhere / xp.linalg.norm(anywhere),
    }
    return Predictors(X, directions, centre, spread)


@one_at_a_time
def _eigenvectors(gram: Array) -> Array:
    return jnp.linalg.eigh(gram)[1]


def _equicorrelated(normal: Any, rho: Any) -> Any:
    return (1 - rho**2) ** 0.5 * normal[..., :-1] + rho * normal[..., -1:]


def _autoregressive(normal: Any, rho: Any) -> Any:
    """Each column is ρ times the one before it, plus an innovation."""
    columns = np.arange(normal.shape[-1] - 1)
    lag = columns - columns[:, None]
    innovations = (1 - rho**2) ** 0.5 * normal[..., :-1] @ (rho ** np.abs(lag) * (lag >= 0))
    return innovations + normal[..., -1:] * rho ** (columns + 1)


_CORRELATE = {"paper": _equicorrelated, "ar1": _autoregressive}
