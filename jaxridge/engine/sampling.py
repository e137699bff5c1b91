"""Random subsets of rows that depend on what the rows hold, and not on where they stand."""

import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.linalg import dot, stored, total
from jaxridge.engine.sharding import varying_with


def distinct_ranks(keys: Array, counts: Array | None) -> Array:
    """0, 1, 2, … up the keys, shared by those equal but for rounding; −1 at weight zero."""
    absent = False if counts is None else counts == 0
    ordered, order = lax.sort_key_val(jnp.where(absent, jnp.inf, keys), jnp.arange(len(keys)))
    rises = jnp.diff(ordered) > jnp.finfo(keys.dtype).eps ** 0.75 * ordered[:-1]
    ranks = jnp.cumsum(jnp.pad(rises, (1, 0)), dtype=jnp.int32)
    return jnp.where(absent, -1, jnp.zeros_like(ranks).at[order].set(ranks, unique_indices=True))


def independent_rows(q: Array, ranks: Array, count: int) -> Array:
    """Indices (p, count) of rows drawn at random, passing over those that add no new direction.

    So dummy columns never give a singular subset. A row's draws follow from its rank.
    """
    n, p = q.shape
    draws = _scrambled(
        ranks.astype(jnp.uint32)[:, None] * count + jnp.arange(count, dtype="uint32")
    )
    lengths = jnp.where(ranks < 0, jnp.inf, jnp.sum(q**2, axis=1))[:, None]

    def pick(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        directions, unexplained = state
        tickets = jnp.where(unexplained > jnp.finfo(q.dtype).eps ** 0.75 * lengths, draws, 0)
        places = lax.broadcasted_iota(jnp.int32, tickets.shape, 0)
        row = jnp.max(jnp.where(tickets == jnp.max(tickets, axis=0), places, 0), axis=0)
        new = stored(q[row].T)
        overlaps = total(directions.swapaxes(0, 1) * new[:, None])
        new = stored(new - total(directions * overlaps[:, None]))
        new *= lax.rsqrt(total(new**2))
        return (directions.at[j].set(new), unexplained - dot(q, new) ** 2), row

    start = jnp.zeros((p, p, count), q.dtype), jnp.broadcast_to(lengths, (n, count))
    return lax.scan(pick, varying_with(start), jnp.arange(p))[1]


def _scrambled(numbers: Array) -> Array:
    """Pseudo-random bits from MurmurHash3's last step, whatever JAX's own generator is set to."""
    bits = numbers + jnp.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits
