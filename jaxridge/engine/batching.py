"""What `vmap` does with a function, where its usual rule would be slow or unsafe."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxridge.engine.kernels import one_kernel
from jaxridge.engine.linalg import on_gpu, stored

FEWEST_LANES = 40


def one_at_a_time(function: Callable[..., Any], on_a_gpu: int | None = None) -> Callable[..., Any]:
    """A function of arrays that `vmap` loops over. Reverse mode needs a rule of its own.

    A GPU takes so many at a time, or by default all.
    """
    looped = custom_vmap(function)

    @looped.def_vmap
    def _(size: int, is_batched: list[bool], *args: Array) -> tuple[Any, Any]:
        def one(index: Array) -> Any:
            own = (x[index] if flag else x for x, flag in zip(args, is_batched, strict=True))
            return (function if on_gpu() else looped)(*own)

        together = min(size, on_a_gpu or size) if on_gpu() else None
        return _batched(lax.map(one, jnp.arange(size), batch_size=together))

    return functools.wraps(function)(lambda *args: looped(*args))


def all_at_once(function: Callable[[Any, Any], Any], own: Any, data: Any = ()) -> Any:
    """Call `function(own, data)` for one member. Under any `vmap`, one call takes all the members.

    It gets them on a leading axis, whose length is 1 for `data` that they share, and returns them
    so. Derivatives do not pass through.
    """
    run = custom_vmap(function)

    @run.def_vmap
    def _(outer: int, is_batched: Any, *args: Any) -> tuple[Any, Any]:
        return _batched(_merge_batches(run, outer, tuple(is_batched), args))

    one_member = jax.tree.map(lambda x: lax.stop_gradient(jnp.asarray(x))[None], (own, data))
    return jax.tree.map(lambda x: x[0], run(*one_member))


def map_in_lanes(function: Callable[[Array], Any], members: Array) -> Any:
    """Apply a function of lanes, on the last axis, to a few of the members at a time."""
    count = len(members)
    lanes = min(count, FEWEST_LANES)

    def run(first: Array) -> Any:
        part = jnp.moveaxis(lax.dynamic_slice_in_dim(members, first, lanes), 0, -1)
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), function(stored(part)))

    def fill(index: Array, results: Any) -> Any:  # the last part overlaps the one before it
        write = functools.partial(
            lax.dynamic_update_slice_in_dim, start_index=index * lanes, axis=0
        )
        return jax.tree.map(write, results, run(index * lanes))

    empty = jax.tree.map(
        lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), jax.eval_shape(run, 0)
    )
    return one_kernel(lambda: lax.fori_loop(0, -(-count // lanes), fill, empty))


def _batched(result: Any) -> tuple[Any, Any]:
    return result, jax.tree.map(lambda _: True, result)


def _merge_batches(run: Callable[..., Any], outer: int, is_batched: Any, args: Any) -> Any:
    """Run `outer` batches as one, unless that would copy much data that each batch shares."""
    leaves, tree = jax.tree.flatten(args)
    flags = jax.tree.leaves(is_batched)
    members = [x.shape[flag] for x, flag in zip(leaves, flags, strict=True)]
    inner = members[0]
    if inner >= FEWEST_LANES and any(
        flag and count == 1 and x.ndim > 3
        for x, flag, count in zip(leaves, flags, members, strict=True)
    ):

        def run_one(index: Array) -> Any:
            part = [x[index] if flag else x for x, flag in zip(leaves, flags, strict=True)]
            return run(*jax.tree.unflatten(tree, part))

        return lax.map(run_one, jnp.arange(outer))

    def merge(x: Array, flag: bool, may_share: bool) -> Array:
        if may_share and not flag and len(x) == 1:
            return x
        shape = x.shape[1 + flag :]
        return jnp.broadcast_to(x, (outer, inner, *shape)).reshape(outer * inner, *shape)

    own = jax.tree.map(lambda x, flag: merge(x, flag, False), args[0], is_batched[0])
    data = jax.tree.map(lambda x, flag: merge(x, flag, True), args[1], is_batched[1])
    return jax.tree.map(lambda x: x.reshape(outer, inner, *x.shape[1:]), run(own, data))
