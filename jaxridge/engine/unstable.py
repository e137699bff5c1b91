"""Every JAX API that carries no promise of stability.

Each of the optional ones is None where JAX lacks what it needs, and in the plain engine. Its caller
then takes a slower way through public JAX.
"""

import importlib
from collections.abc import Callable
from typing import Any

import jax

from jaxridge.engine.platform import PLAIN

# XLA does not document the request for one kernel, so it is made only of versions that passed.
KERNEL_VERSIONS = (0, 10), (0, 13)


def _where_possible(load: Callable[[], Any]) -> Any:
    try:
        return None if PLAIN else load()
    except (ImportError, AttributeError, TypeError):
        return None


@_where_possible
def evaluate_jaxpr() -> Any:
    """`(jaxpr, constants, *arguments)` gives the list of results."""
    from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

    return lambda jaxpr, constants, *args: jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))(*args)


@_where_possible
def trace_state() -> Any:
    """`()` gives a token that is equal only within one trace."""
    from jax.extend.core import get_opaque_trace_state

    return get_opaque_trace_state


@_where_possible
def executables() -> Any:
    """`serialize` and `deserialize_and_load`, for compiled programs."""
    from jax.experimental.serialize_executable import deserialize_and_load, serialize

    return serialize, deserialize_and_load


@_where_possible
def request_kernel() -> Any:
    """`(result)` gives it back, and asks for the jitted call that made it as one CPU kernel."""
    from jax.extend.core import Primitive
    from jax.extend.mlir import ir
    from jax.interpreters import mlir

    def mark_call(context: Any, result: Any) -> list[Any]:  # as XLA's own pass for tiny loops does
        if isinstance(result, ir.OpResult) and _is_one_cpu(context.module_context):
            request = {"xla_cpu_small_call": "true", "inlineable": "false"}
            attributes = ir.DictAttr.get({k: ir.StringAttr.get(v) for k, v in request.items()})
            result.owner.attributes["mhlo.frontend_attributes"] = attributes
        return [result]

    if not KERNEL_VERSIONS[0] <= jax.__version_info__ < KERNEL_VERSIONS[1]:
        return None
    mark = Primitive("one_kernel")
    mark.def_impl(lambda result: result)
    mark.def_abstract_eval(lambda result: result)
    mlir.register_lowering(mark, mark_call, cacheable=False)
    return mark.bind


def _is_one_cpu(module: Any) -> bool:
    """False where XLA may spread the program over devices, which a kernel could not talk to."""
    axes = module.axis_context
    if tuple(module.platforms) != ("cpu",):
        return False
    if hasattr(axes, "manual_axes"):  # inside `shard_map`
        return set(axes.manual_axes) == set(axes.mesh.axis_names)
    return axes.num_devices == 1


def varying_axes(x: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which x differs between devices."""
    kind = jax.typeof(x)
    manual = getattr(kind, "manual_axis_type", None)
    return frozenset(getattr(kind, "vma", ()) if manual is None else manual.varying)


def as_varying(x: Any, axes: tuple[Any, ...]) -> Any:
    """x, typed as differing along these axes of a `shard_map` too."""
    lax: Any = jax.lax
    return lax.pcast(x, axes, to="varying") if hasattr(lax, "pcast") else lax.pvary(x, axes)


def float64() -> Any:
    """A context in which this thread has 64-bit floats. Before JAX 0.8 it was experimental."""
    home: Any = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
    return home.enable_x64(True)
