"""Whole loops as one CPU kernel.

XLA launches a kernel for each operation, and on a few dozen small data sets the launches cost more
than the arithmetic. It can compile a loop in one piece, but unasked does so only if it is tiny.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, jaxpr_as_fun, jaxprs_in_params
from jax.extend.mlir import ir
from jax.interpreters import mlir

from jaxridge.engine.linalg import on_gpu

Result = TypeVar("Result")

# XLA does not document the request, so it is made only of versions that have passed the tests.
FIRST_UNTESTED_JAX = (0, 13)
# Primitives that may need a library or XLA's runtime, which a kernel cannot call.
_LAUNCHED = ("dot", "reduce", "arg", "cum", "scatter", "sort", "cholesky", "triangular", "random")


def one_kernel(function: Callable[[], Result]) -> Result:
    """`function()`, in one kernel if it is all elementwise. Keep it from `grad` and `vmap`."""
    if on_gpu() or jax.__version_info__ >= FIRST_UNTESTED_JAX:
        return function()
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    results = _in_one_piece(closed) if _is_elementwise(closed.jaxpr) else jaxpr_as_fun(closed)()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _in_one_piece(closed: ClosedJaxpr) -> list[Array]:
    @jax.jit
    def kernel(inputs: list[Array]) -> tuple[list[Array], Array]:
        # XLA aborts on a kernel with an unused input, so one more result reads them all.
        corners = (lax.slice(x, [0] * x.ndim, [1] * x.ndim).reshape(()) for x in inputs)
        witness = sum((corner.astype(jnp.float32) for corner in corners), jnp.float32(0))
        return jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, inputs))(), witness

    # One barrier keeps XLA from folding a constant input away, and the other keeps the witness.
    results, witness = kernel(lax.optimization_barrier(closed.consts))
    return lax.optimization_barrier((results, _mark_p.bind(witness)))[0]


def _is_elementwise(jaxpr: Jaxpr) -> bool:
    return all(
        not equation.primitive.name.startswith(_LAUNCHED)
        and all(map(_is_elementwise, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _mark_call(context: Any, result: Any) -> list[Any]:
    """Ask for the call that made `result` as one kernel, as XLA's own pass for tiny loops does."""
    if isinstance(result, ir.OpResult) and not _is_partitioned(context.module_context.axis_context):
        request = {"xla_cpu_small_call": "true", "inlineable": "false"}
        attributes = ir.DictAttr.get({k: ir.StringAttr.get(v) for k, v in request.items()})
        result.owner.attributes["mhlo.frontend_attributes"] = attributes
    return [result]


def _is_partitioned(axes: Any) -> bool:
    """Whether XLA may spread the program over devices, which a kernel could not talk to."""
    if hasattr(axes, "manual_axes"):  # inside `shard_map`
        return set(axes.manual_axes) != set(axes.mesh.axis_names)
    return axes.num_devices > 1


_mark_p = Primitive("one_kernel")
_mark_p.def_impl(lambda result: result)
_mark_p.def_abstract_eval(lambda result: result)
mlir.register_lowering(_mark_p, _mark_call, cacheable=False)
