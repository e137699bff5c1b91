"""The random keys of each replication.

They depend on the seed, the shape and the replication's number, and on nothing else. So cells share
their draws, and neither the rest of the design nor the size of a launch can change them.
"""

import contextlib
import enum
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, random

from jaxridge.engine.unstable import float64

_FIRST_STREAMS = 3  # these share a level of the key tree, and so keep their released draws


class Stream(enum.IntEnum):
    """What a key is for."""

    ERRORS = 0
    PREDICTORS = 1
    GENERATOR = 2
    PLACES = 3
    TEST_ERRORS = 4
    TEST_PREDICTORS = 5
    TEST_GENERATOR = 6


def keys(seed: Any, stream: Any, shape: int, start: Any, count: int) -> Array:
    """A key for each of `count` replications from number `start` on."""
    key = random.key(seed, impl="threefry2x32")
    first = shape * _FIRST_STREAMS + stream
    later = 2**32 - 1 - stream  # beyond any shape's
    key = random.fold_in(key, jnp.where(stream < _FIRST_STREAMS, first, later))
    return jax.vmap(functools.partial(random.fold_in, key))(start + jnp.arange(count))


@contextlib.contextmanager
def fixed_settings() -> Iterator[None]:
    """Float64, and the same random numbers whatever JAX's global settings are."""
    with (
        float64(),
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
    ):
        yield
