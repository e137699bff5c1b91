"""Every JAX API that carries no promise of stability.

Each of the optional ones is None where JAX lacks what it needs, and in the plain engine. Its caller
then takes a slower way through public JAX.
"""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import jax

_ENGINE = os.environ.get("JAXRIDGE_ENGINE", "tuned")
if _ENGINE not in ("tuned", "plain"):
    raise ValueError(f"JAXRIDGE_ENGINE is 'tuned' or 'plain', not {_ENGINE!r}")
PLAIN = _ENGINE == "plain"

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
def call_at_lowering() -> Any:
    """`(*arrays, call, forms)` runs what `forms` gives for the platform, such as `call`."""
    from jax.extend.core import Primitive, jaxpr_as_fun
    from jax.interpreters import ad, batching, mlir

    def lower(form: str, context: Any, *args: Any, call: Any, forms: Any) -> Any:
        return mlir.lower_fun(functools.partial(forms.lowered, form), True)(context, *args)

    def batch(args: Any, axes: Any, call: Any, forms: Any) -> Any:
        return forms.mapped(axes, *args), [0] * len(call.out_avals)

    def jvp(primals: Any, tangents: Any, call: Any, forms: Any) -> Any:
        return forms.differentiated(list(primals), [ad.instantiate_zeros(t) for t in tangents])

    late = Primitive("by_platform")
    late.multiple_results = True
    late.def_impl(lambda *args, call, forms: jaxpr_as_fun(call)(*args))
    late.def_abstract_eval(lambda *_, call, forms: call.out_avals)
    batching.primitive_batchers[late], ad.primitive_jvps[late] = batch, jvp
    mlir.register_lowering(late, functools.partial(lower, "cpu"), "cpu")
    mlir.register_lowering(late, functools.partial(lower, "gpu"))
    return late.bind


def identity_with_cpu_form(cpu_form: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function that gives its argument back, by way of `cpu_form` if compiled for a CPU."""

    def load() -> Any:
        from jax.extend.core import Primitive
        from jax.interpreters import ad, batching, mlir

        identity = Primitive("identity_with_cpu_form")
        identity.def_impl(lambda x: x)
        identity.def_abstract_eval(lambda x: x)
        ad.deflinear2(identity, lambda cotangent, _: [identity.bind(cotangent)])
        batching.defvectorized(identity)
        mlir.register_lowering(identity, mlir.lower_fun(cpu_form, False), "cpu")
        mlir.register_lowering(identity, lambda _, x: [x])
        return identity.bind

    return _where_possible(load) or (lambda x: x)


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
