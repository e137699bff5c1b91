"""Tight, isolated clusters at a remote x, whose rows would vouch for each other."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.bases.adaptive.tuning import Tuning
from jaxridge.engine.linalg import dot
from jaxridge.engine.sampling import distinct_ranks

PROBES = 1 - np.linspace(0.1, 0.57, 8) ** 2  # quantiles of the rows' distance, closer at the top
NAMED = 0.5  # the share of a cluster's membership that makes it a level of a discrete column


def cluster_sizes(
    z: Array, y_z: Array, is_discrete: Array, counts: Array, distance: Array, tuning: Tuning
) -> Array:
    """For each row, about how many are in its cluster, or else 1.

    `distance` is each row's from the core, over the median one. Comparing all pairs would take n²
    steps, so a few remote rows serve as probes. Rows at the very same x are replicates, as in a
    designed experiment, and make no cluster.
    """
    ranks = distinct_ranks(lax.stop_gradient(distance), counts)
    wanted = jnp.floor((jnp.max(ranks) + 1) * (PROBES.astype(z.dtype) + 1e-4))
    chosen = jnp.where(ranks == wanted[:, None], counts, 0)
    chosen /= jnp.maximum(jnp.sum(chosen, axis=1, keepdims=True), 1e-9)
    x, n = jnp.where(is_discrete, 0, z), jnp.sum(counts)
    probes, y_probes = dot(chosen, x), dot(chosen, y_z)[:, None]

    squares = jnp.sum(probes**2, axis=1, keepdims=True)
    x_gaps = squares + jnp.sum(x**2, axis=1) - 2 * dot(probes, x.T)
    per_square = 1 / (squares + y_probes**2 + 1)
    gaps = jnp.minimum((x_gaps + (y_z - y_probes) ** 2) * per_square, 100)
    tight, around = (1 / (1 + (gaps * radius**-2) ** 4) for radius in (tuning.tight, tuning.around))
    others = dot(tight * (x_gaps * per_square > jnp.finfo(z.dtype).eps ** 0.7), counts)

    size, wider = dot(tight, counts) + 1e-6, dot(around, counts) + 1e-6
    levels = jnp.where(is_discrete, z - dot(counts, z) / n, 0)
    shifts = dot(tight * counts, levels) ** 2 / (dot(counts, levels**2) + 1e-6)
    named = jnp.max(shifts, axis=1) / size
    others *= _ramp(size / wider, tuning.isolated, 1) * _ramp(named, NAMED, NAMED / 2)
    others *= _ramp(wider / n, tuning.largest_cluster, 2 / 3 * tuning.largest_cluster)
    return 1 + _ramp(distance, 1, 2) * jnp.max(tight * others[:, None], axis=0)


def _ramp(x: Array, none: float, full: float) -> Array:
    return jnp.clip((x - none) / (full - none), 0, 1)
