"""Products and sums, in the forms that XLA compiles well."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.platform import current_form
from jaxridge.engine.unstable import identity_with_cpu_form

# GPUs would otherwise round float32 products to ten bits.
dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)

LARGEST_ELIMINATION = 16  # beyond this many columns, LAPACK is the faster solver


def fitted(design: Array, coef: Array) -> Array:
    """design @ coef. Under `vmap` the members then come first, as they do in y."""
    return dot(coef, design.T)


def stored(x: Array) -> Array:
    """x, computed once. XLA's CPU compiler would redo cheap work for each element that reads it."""
    if current_form() in ("gpu", "plain") or x.shape[-1:] in ((), (1,)):
        return x
    return _unfused(x) if current_form() else _unfused_on_a_cpu(x)


def divided(x: Array, divisor: Array) -> Array:
    """x over a divisor that all of its rows share, and that is costly to compute."""
    return x * stored(1 / divisor)


def _unfused(x: Array) -> Array:
    if jax.__version_info__ >= (0, 11):
        return lax.optimization_barrier(x)
    # Here barriers vanish before fusion. XLA never duplicates a division, and only LLVM sees that
    # this one is by 1.
    probe = x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)
    return lax.div(x, lax.bitwise_not(lax.lt(probe, probe)).astype(x.dtype))


_unfused_on_a_cpu = identity_with_cpu_form(_unfused)


def counted(counts: Array | None, values: Array) -> Array:
    """Each row's value times its weight. Weights may be booleans, or None for all ones."""
    if counts is None:
        return values
    return jnp.where(counts, values, 0) if counts.dtype == bool else counts * values


def standardise(residuals: Array, scale: Array) -> Array:
    """r / s, kept finite however absurd a residual is."""
    u, limit = residuals * (1 / stored(scale)), jnp.finfo(residuals.dtype).eps ** -2
    u = jnp.where(u > limit, limit, jnp.where(u < -limit, -limit, u))
    return stored(u) if u.ndim > 1 else u


def per_root(square: Array) -> Array:
    """1 / √x. XLA's own `rsqrt` keeps a CPU's whole loop from vectorising."""
    return stored(1 / stored(jnp.sqrt(square)))


def root_or_zero(square: Array) -> Array:
    """The square root, without its infinite slope at zero spoiling other derivatives."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


@jax.jit
def total(rows: Array) -> Array:
    """The sum over the first axis. Written out, a short one fuses with what computes its terms."""
    if len(rows) > LARGEST_ELIMINATION:
        # XLA hands a plain sum to a library that is slow to compute its terms.
        ones = jnp.ones(len(rows), rows.dtype)
        return jnp.tensordot(ones, rows, 1, precision=lax.Precision.HIGHEST)
    return stored(functools.reduce(lax.add, slices(rows))[0])


def slices(rows: Array) -> list[Array]:
    """The rows, each with a leading axis of length one. Unlike indexing, this traces quickly."""
    return [lax.slice_in_dim(rows, i, i + 1) for i in range(len(rows))]
