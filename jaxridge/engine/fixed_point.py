"""The one loop behind every iteration: stopping and batching."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxridge.engine.batching import FEWEST_LANES, all_at_once, lanes_last
from jaxridge.engine.folds import lane_count
from jaxridge.engine.kernels import one_kernel, repeat_while
from jaxridge.engine.platform import on_gpu
from jaxridge.engine.sharding import varying_with

STEP_LIMIT = 1000
# Numbers that the members in flight may touch in a step: a core's cache, or enough to fill a GPU.
CPU_WORKING_SET = 20_000
GPU_WORKING_SET = 2**22

Step = Callable[[Any], tuple[Any, Array]]
Prepare = Callable[[Any, int], Step]


class Progress(NamedTuple):
    """A state, the steps taken to reach it, and whether it is final."""

    state: Any
    steps: Array
    converged: Array

    @property
    def running(self) -> Array:
        """True where another step is due."""
        return ~self.converged & (self.steps < STEP_LIMIT)


def iterate(prepare: Prepare, start: Any, data: Any, size: int) -> Progress:
    """Repeat a step from `start` until it reports convergence. Derivatives do not pass through.

    The call is for one member, and `vmap` turns it into one tuned loop over all of them.
    `prepare(data, lanes)` gets the data of the members in flight, the *lanes*, on a leading axis,
    whose length is 1 for what they share. The step that it returns maps a state to the next one
    and a convergence flag, with the lanes on the last axis. `size` is how many numbers a step
    touches for each member.
    """

    def run(start: Any, data: Any) -> Progress:
        return _run_all(prepare, start, data, _pool_size(size, data))

    return all_at_once(run, start, data)


def _pool_size(size: int, data: Any) -> int:
    if on_gpu():
        return max(FEWEST_LANES, GPU_WORKING_SET // size)
    own = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(data) if len(x) > 1 and x.ndim > 2)
    # An odd multiple of the cache line keeps a lane's rows from competing for one cache set.
    return max(FEWEST_LANES, CPU_WORKING_SET // (size + own // 2) // 16 * 16 + 8)


def _run_all(prepare: Prepare, start: Any, data: Any, lanes: int) -> Progress:
    """Pass a batch through a few lanes, refilling them, so that nobody waits for a straggler."""
    count = len(jax.tree.leaves(start)[0])
    batch = Progress(start, jnp.zeros(count, jnp.int32), jnp.zeros(count, bool))
    table, unpack = _pack(lanes_last(batch))
    if count <= lanes:
        finished = _advance(prepare(data, count), unpack(table), 0)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), finished)

    def refill(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, members, waiting = carry

        def take(x: Array) -> Array:
            return x if len(x) == 1 else x.at[members].get(mode="clip")

        progress = unpack(take(table))
        progress = progress._replace(converged=progress.converged | (members >= count))
        stragglers = jnp.where(waiting < count, lanes - lanes // (2 if on_gpu() else 3), 0)
        progress = _advance(prepare(jax.tree.map(take, data), lanes), progress, stragglers)
        table = table.at[members].set(_pack(progress)[0], mode="drop", unique_indices=True)
        freed = jnp.cumsum(~progress.running, dtype=jnp.int32)
        members = jnp.where(progress.running, members, waiting + freed - 1)
        return table, members, waiting + freed[-1]

    first = varying_with((table, jnp.arange(lanes, dtype=jnp.int32), jnp.int32(lanes)))
    table, *_ = lax.while_loop(lambda carry: jnp.any(carry[1] < count), refill, first)
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), unpack(table))


def _advance(step: Step, progress: Progress, stragglers: Array | int) -> Progress:
    """Step until at most `stragglers` lanes still run. A finished lane keeps its state."""

    def body(old: Progress) -> Progress:
        state, converged = step(old.state)
        new = Progress(state, old.steps + 1, converged)
        # Computed apart, it spares a GPU two copies of what it is computed from.
        running = lax.optimization_barrier(old.running) if on_gpu() else old.running
        return jax.tree.map(lambda new, kept: jnp.where(running, new, kept), new, old)

    def busy(now: Progress) -> Array:
        return lane_count(now.running) > stragglers

    return one_kernel(lambda: repeat_while(busy, body, progress))


def _pack(progress: Progress) -> tuple[Array, Callable[[Array], Progress]]:
    """One row for each lane, so that moving a member is one gather; and the way back."""
    leaves, tree = jax.tree.flatten(progress)
    rows = [x.reshape(-1, x.shape[-1]).astype(leaves[0].dtype) for x in leaves]
    ends = np.cumsum([len(row) for row in rows])

    def unpack(table: Array) -> Progress:
        parts = zip(jnp.split(table.T, ends[:-1]), leaves, strict=True)
        shaped = [part.reshape(*x.shape[:-1], -1).astype(x.dtype) for part, x in parts]
        return jax.tree.unflatten(tree, shaped)

    return jnp.concatenate(rows).T, unpack
