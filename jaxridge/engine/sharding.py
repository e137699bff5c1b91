"""Running under `shard_map` and on explicit meshes, where the types of arrays name devices."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.sharding import PartitionSpec

from jaxridge.engine.unstable import as_varying, varying_axes

Tree = TypeVar("Tree")


def varies(tree: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which any of these arrays differs between devices."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    return frozenset().union(*map(varying_axes, jax.tree.leaves(tree)))


def varying_with(start: Tree, *others: Any) -> Tree:
    """A loop's start, typed as varying wherever it or the others do, as its later states will."""
    axes = varies((start, others))

    def cast(x: Any) -> Any:
        missing = tuple(axes - varying_axes(x))
        return as_varying(x, missing) if missing else x

    return jax.tree.map(cast, start) if axes else start


def in_mesh_of(tree: Any) -> contextlib.AbstractContextManager[Any]:
    """Make constants belong to the explicit mesh that these arrays lie on, as `vmap` requires."""
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(tree))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None or not jax.sharding.get_abstract_mesh().empty:
        return contextlib.nullcontext()
    return jax.sharding.use_abstract_mesh(mesh)


def shard_by_shard(rule: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """A `vmap` rule from `rule(size, is_batched, *args)`, whose results are all batched.

    Where the batch is split over an explicit mesh, each device runs the rule on its own part.
    """

    def on_any_mesh(size: int, is_batched: Any, *args: Any) -> tuple[Any, Any]:
        flags = tuple(is_batched)
        pairs = zip(jax.tree.leaves(args), jax.tree.leaves(flags), strict=True)
        mapped = [jax.typeof(x).sharding for x, flag in pairs if flag]
        split = next((s for s in mapped if s.spec and s.spec[0] is not None), None)
        if split is None:
            result = rule(size, flags, *args)
        else:
            part = PartitionSpec(split.spec[0])
            specs = jax.tree.map(lambda flag: part if flag else PartitionSpec(), flags)
            local = functools.partial(rule, split.update(spec=part).shard_shape((size,))[0], flags)
            shardings = jax.tree.map(lambda spec: split.update(spec=spec), specs)
            result = jax.shard_map(
                local, mesh=split.mesh, in_specs=specs, out_specs=part, check_vma=False
            )(*jax.sharding.reshard(args, shardings))
        return result, jax.tree.map(lambda _: True, result)

    return on_any_mesh
