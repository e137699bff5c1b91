"""Means of one candidate k for each coordinate."""

import jax.numpy as jnp
from jax import Array

from jaxridge.engine.linalg import total


def arithmetic_mean(values: Array) -> Array:
    """Σx / p."""
    return total(values) / len(values)


def geometric_mean(values: Array) -> Array:
    """(Πx)^(1/p)."""
    return jnp.exp(arithmetic_mean(jnp.log(values)))


def harmonic_mean(values: Array) -> Array:
    """p / Σ(1/x)."""
    return 1 / arithmetic_mean(1 / values)
