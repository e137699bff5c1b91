"""The built-in laws of the errors, at unit scale."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax, random

_FORM = re.compile(r"t(?P<freedom>[1-9]\d*(\.\d+)?)|(?P<name>[a-z]+1?)(\((?P<numbers>[^()]+)\))?")


def normal(key: Array, n: int, *_: Array) -> Array:
    """Standard normal errors."""
    return random.normal(key, (n,))


def student(key: Array, n: int, freedom: Array) -> Array:
    """Student's t, whose variance is above 1."""
    return normal(key, n) / jnp.sqrt(random.chisquare(_second(key, n), freedom, (n,)) / freedom)


def autoregressive(key: Array, n: int, correlation: Array) -> Array:
    """A stationary AR(1) series down the rows, with variance 1."""

    def step(previous: Array, innovation: Array) -> tuple[Array, Array]:
        return correlation * previous + jnp.sqrt(1 - correlation**2) * innovation, previous

    innovations = normal(key, n)
    return lax.scan(step, innovations[0], jnp.roll(innovations, -1))[1]


def skewed(key: Array, n: int, skewness: Array) -> Array:
    """A gamma variable with mean 0 and variance 1. At a skewness of 2 it is exponential."""
    shape = 4 / skewness**2
    return (random.gamma(key, shape, (n,)) - shape) * skewness / 2


def contaminated(key: Array, n: int, share: Array, scale: Array) -> Array:
    """Tukey's mixture: each normal error has a chance of being on a larger scale."""
    return normal(key, n) * jnp.where(random.uniform(_second(key, n), (n,)) < share, scale, 1)


def shuffled(key: Array, n: int) -> Array:
    """No errors, but the rows' numbers in a random order."""
    return random.permutation(key, n)


def unequal_spread(X: Array, ratio: float) -> Array:
    """Each row's scale: rising `ratio`-fold with its rank in the first column, mean square 1."""
    rank = jnp.argsort(jnp.argsort(X[..., 0]))
    spread = ratio ** (rank / max(X.shape[-2] - 1, 1))
    return spread / jnp.sqrt(jnp.mean(spread**2, axis=-1, keepdims=True))


class Law(NamedTuple):
    """How to draw errors, the numbers that settle the law, and which of those are allowed."""

    draw: Callable[..., Array]
    numbers: tuple[float, ...] = ()
    allowed: Callable[..., bool] = lambda: True
    needs: str = "no numbers"
    spread: Callable[..., Array] | None = None  # of X and the numbers


_LAWS = {
    "normal": Law(normal),
    "ar1": Law(autoregressive, (0.5,), lambda r: abs(r) < 1, "a correlation between -1 and 1"),
    "unequal": Law(normal, (3.0,), lambda ratio: ratio > 0, "a ratio above 0", unequal_spread),
    "skewed": Law(skewed, (2.0,), lambda g: abs(g) >= 1e-3, "a skewness other than 0"),
    "contaminated": Law(
        contaminated,
        (0.1, 10.0),
        lambda share, scale: 0 <= share <= 1 and scale > 0,
        "a share from 0 to 1 and a scale above 0",
    ),
}


def parse(text: Any) -> Law:
    """The law that a level such as "t3", "ar1" or "ar1(0.8)" names."""
    found = _FORM.fullmatch(text) if isinstance(text, str) else None
    if found and found["freedom"]:
        return Law(student, (float(found["freedom"]),))
    if not found or found["name"] not in _LAWS:
        raise ValueError(
            f"errors must be one of {', '.join(map(repr, _LAWS))}; 't' and at least 1 degree of "
            f"freedom, as in 't3'; or a function of (key, cell); not {text!r}"
        )
    law = _LAWS[found["name"]]
    numbers = tuple(map(_number, found["numbers"].split(","))) if found["numbers"] else law.numbers
    if len(numbers) != len(law.numbers) or not (
        math.isfinite(sum(numbers)) and law.allowed(*numbers)
    ):
        raise ValueError(f"the errors {found['name']!r} take {law.needs}, not {text!r}")
    return law._replace(numbers=numbers)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _second(key: Array, n: int) -> Array:
    return random.fold_in(key, n)
