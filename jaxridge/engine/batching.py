"""What `vmap` does with a function, where its usual rule would be slow or unsafe."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxridge.engine.kernels import repeat
from jaxridge.engine.linalg import stored
from jaxridge.engine.platform import by_platform, is_plain, on_gpu
from jaxridge.engine.sharding import shard_by_shard, varying_with

FEWEST_LANES = 40


def one_at_a_time(function: Callable[..., Any], on_a_gpu: int | None = None) -> Callable[..., Any]:
    """A function of arrays that `vmap` loops over. Reverse mode needs a rule of its own.

    A GPU takes so many at a time, or by default all.
    """
    looped = custom_vmap(by_platform(function))

    @looped.def_vmap
    @shard_by_shard
    def _(size: int, is_batched: Any, *args: Any) -> Any:
        def each(*args: Any) -> Any:
            def one(index: Array) -> Any:
                own = jax.tree.map(lambda x, flag: x[index] if flag else x, args, is_batched)
                return (function if on_gpu() else looped)(*own)

            together = min(size, on_a_gpu or size) if on_gpu() else None
            return lax.map(one, jnp.arange(size), batch_size=together)

        return by_platform(each)(*args) if size else _nobody(function, is_batched, args)

    return functools.wraps(function)(lambda *args: looped(*args))


def all_at_once(function: Callable[[Any, Any], Any], own: Any, data: Any = ()) -> Any:
    """Call `function(own, data)` for one member. Under any `vmap`, one call takes all the members.

    It gets them on a leading axis, whose length is 1 for `data` that they share, and returns them
    so. Derivatives do not pass through.
    """
    run = custom_vmap(by_platform(function))

    @run.def_vmap
    @shard_by_shard
    def _(outer: int, is_batched: Any, *args: Any) -> Any:
        if outer == 0:
            return _nobody(function, is_batched, args)
        return _merge_batches(run, outer, is_batched, args)

    one_member = jax.tree.map(lambda x: lax.stop_gradient(jnp.asarray(x))[None], (own, data))
    results = (function if is_plain() else run)(*varying_with(one_member))
    return jax.tree.map(lambda x: x[0], results)


def anyone(flag: Array) -> Array:
    """Whether the flag is set in any member of any `vmap`, so that `cond` can skip a branch."""
    shared = custom_vmap(lambda flag: flag)
    shared.def_vmap(lambda _size, _is_batched, flags: (anyone(jnp.any(flags, axis=0)), False))
    return shared(flag)


def map_sharing(function: Callable[..., Any], *args: Any) -> Any:
    """`vmap`, where an argument or a result that the members share has a leading axis of one."""
    axes = jax.tree.map(lambda x: None if len(x) == 1 else 0, args)
    members = jax.tree.map(lambda x: x[0] if len(x) == 1 else x, args)
    if not jax.tree.leaves(axes):
        return jax.tree.map(lambda x: x[None], function(*members))
    found, take = [], custom_vmap(lambda results: ())

    @take.def_vmap
    def _(_size: int, is_batched: Any, results: Any) -> tuple[Any, Any]:
        found.append(jax.tree.map(lambda x, own: x if own else x[None], results, is_batched[0]))
        return (), ()

    jax.vmap(lambda *args: take(function(*args)), axes)(*members)
    return found[0]


def lanes_last(members: Any) -> Any:
    """Move the members from the first axis to the last, where they vectorise."""
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), members)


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
    return repeat(-(-count // lanes), fill, varying_with(empty, members))


def _nobody(function: Callable[..., Any], is_batched: Any, args: Any) -> Any:
    """The results of a batch without members."""
    one = jax.tree.map(lambda x, flag: jnp.zeros(x.shape[flag:], x.dtype), args, is_batched)
    return jax.tree.map(lambda x: jnp.zeros((0, *x.shape), x.dtype), jax.eval_shape(function, *one))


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
