"""The data of each replication."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from jaxridge.engine.tracing import trace
from jaxridge.study.designs import laws, own
from jaxridge.study.designs.cell import Cell
from jaxridge.study.designs.levels import whole_number
from jaxridge.study.designs.own import Sample
from jaxridge.study.designs.predictors import (
    Model,
    Span,
    forget_predictors,
    fresh_rows,
    predictors,
)
from jaxridge.study.designs.programs import compiled
from jaxridge.study.designs.responses import draw_responses
from jaxridge.study.designs.streams import Stream, fixed_settings, keys

TEST_ROWS = 8  # in each replication; over all of them that is plenty


class Draws(NamedTuple):
    """Some replications. X and `gram` have no leading axis where all share them."""

    X: Any
    y: Array
    beta: Array
    gram: Any  # X'X / n


class _Settings(NamedTuple):
    """The numbers of a cell's model, as arguments, so that one program serves every cell."""

    beta_scale: float
    intercept: float
    sigma: float
    shift: float = 0.0
    inflation: float = 0.0


def simulate(cell: Cell, start: int = 0, stop: int | None = None) -> Sample:
    """The data that a sweep fits in replications `start` to `stop` - 1 of a cell, by default all.

    X is (replications, n, p), y (replications, n) and beta (replications, p), in NumPy. An X that
    the replications share is a read-only view of one matrix. It has no column for the intercept,
    and is on the scale of β whatever the cell's `scaling`.
    """
    start = whole_number("the replication", start, 0, cell.replications - 1)
    stop = cell.replications if stop is None else stop
    count = whole_number("stop", stop, start + 1, cell.replications) - start
    with fixed_settings(), jax.core.eval_context():  # a generator may call this
        X, y, beta, _ = jax.device_get(draw(cell, (start, count)))
    forget_draws()
    return Sample(np.broadcast_to(X, (count, cell.n, cell.p)), y, beta)


def replay(cell: Cell, replication: int) -> Sample:
    """The data of one replication: X (n, p), y (n,) and beta (p,)."""
    return Sample(*(part[0] for part in simulate(cell, replication, replication + 1)))


def draw(cell: Cell, span: Span) -> Draws:
    """The replications in the span. Call it under `fixed_settings`."""
    if cell.generator is not None:
        X, y, beta = _generated(cell, Stream.GENERATOR, span)
        X = X[0] if (X[0] == X).all() else X
        return Draws(X, y, beta, _gram(X))
    X, directions, *_ = predictors(_model(cell), span)
    if isinstance(cell.beta, str):
        beta, beta_scale = directions[cell.beta], 1.0 if cell.length is None else cell.length
    else:
        beta = np.array(cell.beta)
        beta_scale = 1.0 if cell.length is None else cell.length / (math.hypot(*cell.beta) or 1.0)
    outlier = _outliers(cell, span)
    seen = _moved(X, outlier, cell.distance) if cell.contamination == "leverage" else X
    if not cell.response.is_linear:
        y, beta = draw_responses(
            cell, Stream.ERRORS, span, X, beta_scale * np.asarray(beta), outlier
        )
        return Draws(seen, y, beta, _gram(np.asarray(seen)))
    errors = _errors(cell, Stream.ERRORS, span, X)
    contamination = (
        {"inflation": cell.inflation} if cell.contamination == "inflated" else {"shift": cell.shift}
    )
    settings = _Settings(beta_scale, cell.intercept or 0.0, cell.sigma, **contamination)
    return Draws(seen, *_responses(seen, beta, errors, outlier, np.array(settings)))


def draw_test_rows(cell: Cell, span: Span, beta: Array) -> tuple[Any, Array]:
    """New rows of X and y for each replication, from its β, with no outliers added."""
    if cell.generator is not None:
        X, y, other = _generated(cell, Stream.TEST_GENERATOR, span)
        if cell.response.is_linear:
            return X, y + jnp.matvec(X, beta - other)
        if (beta == other).all():
            return X, y
    else:
        X = fresh_rows(_model(cell), span, test_row_count(cell))
    if not cell.response.is_linear:
        return X, draw_responses(cell, Stream.TEST_ERRORS, span, X, beta)[0]
    errors = _errors(cell, Stream.TEST_ERRORS, span, X)
    settings = np.array(_Settings(1.0, cell.intercept or 0.0, cell.sigma))
    return X, _test_responses(X, beta, errors, settings)


def test_row_count(cell: Cell) -> int:
    """How many new rows each replication has."""
    whole = cell.generator is not None or not isinstance(cell.predictors, str)
    return cell.n if whole else min(cell.n, TEST_ROWS)


def has_own_predictors(cell: Cell) -> bool:
    """Whether each replication may have an X of its own."""
    scattered = cell.contamination == "leverage" and cell.placement == "random"
    return cell.redraw or cell.generator is not None or scattered


def shared_predictors(cell: Cell) -> object:
    """A key that is equal for cells whose replications all have one and the same X."""
    if has_own_predictors(cell):
        return cell
    moved = (cell.outlier_rows, cell.distance) if cell.contamination == "leverage" else None
    return _model(cell), moved


def forget_draws() -> None:
    """Free the draws that were kept for the next cell."""
    forget_predictors()
    _standard_errors.cache_clear()


def _model(cell: Cell) -> Model:
    return Model(cell.seed, cell.predictors, cell.n, cell.p, cell.rho, cell.redraw)


def _generated(cell: Cell, stream: Stream, span: Span) -> Sample:
    # Not under jit: the generator sees plain numbers, and a new cell costs no compile.
    each = keys(cell.seed, stream.value, cell.n, *span)
    generate: Any = functools.partial(own.generate, cell)
    try:  # which makes its linear algebra safe
        generate = trace(generate, random.key(0))
    except ValueError as error:  # unless it branches on an array that no key affects
        if not isinstance(error.__cause__, jax.errors.JAXTypeError):
            raise
    return jax.vmap(generate)(each)


def _errors(cell: Cell, stream: Stream, span: Span, X: Any) -> Array:
    """Errors at unit scale, for the rows of X."""
    rows = X.shape[-2]
    if callable(cell.errors):
        function = trace(functools.partial(own.own_errors, cell), random.key(0))
        divisor = cell.sigma if own.applies_sigma(cell) else 1.0
        numbers = divisor, cell.seed, stream.value, span[0]
        return _draw_own(function, *numbers, count=span[1], n=cell.n, rows=rows)
    law = laws.parse(cell.errors)
    errors = _standard_errors(law.draw, law.numbers, cell.seed, stream, span, rows)
    return errors * law.spread(X, *law.numbers) if law.spread else errors


@functools.lru_cache(maxsize=16)
def _standard_errors(
    law: Callable[..., Array], numbers: Any, seed: int, stream: Stream, span: Span, n: int
) -> Array:
    return _draw_errors(numbers, seed, stream.value, span[0], law=law.__name__, count=span[1], n=n)


@compiled
def _draw_errors(
    numbers: Any, seed: int, stream: int, start: int, law: str, count: int, n: int
) -> Array:
    each = keys(seed, stream, n, start, count)
    return jax.vmap(lambda key: getattr(laws, law)(key, n, *numbers))(each)


@compiled
def _draw_own(
    law: Any, divisor: float, seed: int, stream: int, start: int, count: int, n: int, rows: int
) -> Array:
    return jax.vmap(law)(keys(seed, stream, n, start, count))[:, :rows] / divisor


def _outliers(cell: Cell, span: Span) -> Any:
    """True in the outlying rows: (n,), or (replications, n) where they are placed at random."""
    last = np.arange(cell.n) >= cell.n - cell.outlier_rows
    if cell.placement == "last":
        return last
    places = _standard_errors(laws.shuffled, (), cell.seed, Stream.PLACES, span, cell.n)
    return last[np.asarray(places)]


def _gram(X: Any) -> Array:
    return X.mT @ X / X.shape[-2]


@compiled
def _moved(X: Array, outlier: Array, distance: Array) -> Array:
    return X + outlier[..., None] * (distance * X.std(axis=-2, ddof=1, keepdims=True))


@compiled
def _responses(
    X: Array, beta: Array, errors: Array, outlier: Array, numbers: Array
) -> tuple[Array, Array, Array]:
    settings = _Settings(*numbers)
    beta = settings.beta_scale * beta
    y = _response(settings.intercept + jnp.matvec(X, beta), errors, outlier, settings)
    return y, jnp.broadcast_to(beta, (len(y), X.shape[-1])), _gram(X)


@compiled
def _test_responses(X: Array, beta: Array, errors: Array, numbers: Array) -> Array:
    settings = _Settings(*numbers)
    return _response(settings.intercept + jnp.matvec(X, beta), errors, False, settings)


def _response(linear_predictor: Array, errors: Array, outlier: Any, settings: _Settings) -> Array:
    """y in the linear model."""
    scale = settings.sigma + settings.inflation * outlier
    return linear_predictor + scale * errors + settings.shift * outlier
