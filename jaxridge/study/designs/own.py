"""The user's own functions of (key, cell): a law for the errors, or a generator of whole data."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxridge.engine.identity import digest, is_seen
from jaxridge.engine.tracing import trace
from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.designs.levels import blaming
from jaxridge.study.designs.responses import traced_draw


class Sample(NamedTuple):
    """Simulated data, and the coefficients behind them."""

    X: Any
    y: Any
    beta: Any


def generate(cell: Cell, key: Array) -> Sample:
    """One data set from the cell's own generator, checked."""
    assert cell.generator is not None
    with blaming(_whose(cell)):
        parts = cell.generator(key, cell)
    expected = [(cell.n, cell.p), (cell.n,), (cell.p,)]
    shapes = list(map(np.shape, parts)) if isinstance(parts, tuple | list) else np.shape(parts)
    if shapes != expected:
        raise ValueError(
            f"{_whose(cell)} must return X, y and beta with the shapes {expected}, not {shapes}"
        )
    return Sample(*(jnp.asarray(part, jnp.float64) for part in parts))


def own_errors(cell: Cell, key: Array) -> Array:
    """One replication's errors from the cell's own law, checked."""
    assert callable(cell.errors)
    with blaming(_whose(cell)):
        errors = jnp.asarray(cell.errors(key, cell), jnp.float64)
    if errors.shape != (cell.n,):
        raise ValueError(f"{_whose(cell)} must return the shape {(cell.n,)}, not {errors.shape}")
    return errors


def applies_sigma(cell: Cell) -> bool:
    """Whether the cell's own law depends on σ, and so must not be multiplied by it again."""
    wider = dataclasses.replace(cell, sigma=3 * cell.sigma)
    if is_seen(own := fingerprint(cell)):
        return own != fingerprint(wider)
    key = jax.random.key(0)
    return bool(jnp.any(own_errors(cell, key) != own_errors(wider, key)))


def fingerprint(cell: Cell) -> str:
    """A digest of what the user's functions draw in this cell. Empty if there are none."""
    if not _has_function(cell):
        is_own = not isinstance(cell.distribution, str) or not isinstance(cell.link, str | None)
        return digest(traced_draw(cell, cell.n)) if is_own else ""
    with blaming(_whose(cell)):
        return digest(trace(functools.partial(_run, cell), jax.random.key(0)))


def check_randomness(cells: Iterable[Cell]) -> None:
    """Refuse randomness from outside JAX, which `vmap` would repeat in every replication.

    Also warn of responses that call for another distribution.
    """
    same = functools.partial(np.allclose, rtol=1e-12, atol=0, equal_nan=True)
    for cell in {_whose(cell): cell for cell in cells if _has_function(cell)}.values():
        first, again, other = (_run(cell, jax.random.key(seed)) for seed in (0, 0, 1))
        if not all(map(same, first, again)) or same(first[0], other[0]):
            raise ValueError(
                f"{_whose(cell)} must draw all its random numbers from its key, with jax.random"
            )
        y = np.asarray([first[0], other[0]])
        if cell.generator and cell.response.is_linear and ((y >= 0) & (y % 1 == 0)).all():
            kind, name = ("labels", "binomial") if y.max() <= 1 else ("counts", "poisson")
            words = f"gives {kind}, but the fits are linear; pass distribution={name!r} to Design"
            warnings.warn(f"{_whose(cell)} {words}", stacklevel=3)


def _run(cell: Cell, key: Array) -> tuple[Array, ...]:
    """All that the function returns, the part that must be random first."""
    if cell.generator is None:
        return (own_errors(cell, key),)
    X, y, beta = generate(cell, key)
    return y, X, beta


def _has_function(cell: Cell) -> bool:
    return cell.generator is not None or callable(cell.errors)


def _whose(cell: Cell) -> str:
    if cell.generator is None:
        return f"the error law {label(cell.errors)!r}"
    return f"the generator {label(cell.generator)!r}"
