"""Loops that cost few launches: one kernel on a CPU, and few waits for the host on a GPU.

XLA launches a kernel for each operation, and on a few dozen small data sets the launches cost more
than the arithmetic. It can compile a loop in one piece, but unasked does so only if it is tiny.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxridge.engine.identity import equations_of
from jaxridge.engine.platform import on_gpu, tuned_for_cpu
from jaxridge.engine.sharding import varies, varying_with
from jaxridge.engine.unstable import evaluate_jaxpr, request_kernel

Result = TypeVar("Result")

STEPS_BETWEEN_CHECKS = 4

# What is known to need neither a library nor XLA's runtime, which a kernel cannot call.
_ELEMENTWISE = frozenset(
    [
        "abs",
        "add",
        "add_any",
        "and",
        "atan",
        "atan2",
        "bitcast_convert_type",
        "broadcast_in_dim",
        "ceil",
        "clamp",
        "clz",
        "concatenate",
        "cond",
        "convert_element_type",
        "copy",
        "cos",
        "custom_jvp_call",
        "custom_vmap_call",
        "div",
        "dynamic_slice",
        "dynamic_update_slice",
        "eq",
        "erf",
        "erfc",
        "exp",
        "expm1",
        "floor",
        "gather",
        "ge",
        "gt",
        "identity_with_cpu_form",
        "integer_pow",
        "iota",
        "is_finite",
        "jit",
        "le",
        "lgamma",
        "log",
        "log1p",
        "logistic",
        "lt",
        "max",
        "min",
        "mul",
        "ne",
        "neg",
        "not",
        "one_kernel",
        "optimization_barrier",
        "or",
        "pad",
        "pow",
        "rem",
        "reshape",
        "round",
        "rsqrt",
        "scan",
        "select_n",
        "shift_left",
        "shift_right_arithmetic",
        "shift_right_logical",
        "sign",
        "sin",
        "slice",
        "split",
        "sqrt",
        "square",
        "squeeze",
        "stack",
        "stop_gradient",
        "sub",
        "tanh",
        "transpose",
        "unstack",
        "while",
        "xor",
    ]
)


def one_kernel(function: Callable[[], Result]) -> Result:
    """`function()`, in one kernel if it is all elementwise. Keep it from `grad` and `vmap`."""
    if not (tuned_for_cpu() and request_kernel and evaluate_jaxpr):
        return function()
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    used = {equation.primitive.name for equation in equations_of(closed.jaxpr)}
    if used <= _ELEMENTWISE and not varies(closed.consts):
        results = _in_one_piece(closed.jaxpr, closed.consts)
    else:
        results = evaluate_jaxpr(closed.jaxpr, closed.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def repeat(times: int, step: Callable[[Array, Result], Result], start: Result) -> Result:
    """`lax.fori_loop`, in one kernel if it can be."""
    return one_kernel(lambda: lax.fori_loop(0, times, step, varying_with(start)))


def repeat_while(
    busy: Callable[[Result], Array], step: Callable[[Result], Result], start: Result
) -> Result:
    """`lax.while_loop`, for a step that does no harm if it is taken too often.

    The host waits for a GPU at each check, but not within a loop of known length.
    """

    def several(state: Result) -> Result:
        return lax.fori_loop(0, STEPS_BETWEEN_CHECKS, lambda _, state: step(state), state)

    return lax.while_loop(busy, several if on_gpu() else step, start)


def _in_one_piece(jaxpr: Any, constants: list[Array]) -> list[Array]:
    @jax.jit
    def kernel(inputs: list[Array]) -> tuple[list[Array], Array]:
        # XLA aborts on a kernel with an unused input, so one more result reads them all.
        corners = (lax.slice(x, [0] * x.ndim, [1] * x.ndim).reshape(()) for x in inputs)
        witness = sum((corner.astype(jnp.float32) for corner in corners), jnp.float32(0))
        return evaluate_jaxpr(jaxpr, inputs), witness

    # One barrier keeps XLA from folding a constant input away, and the other keeps the witness.
    results, witness = kernel(lax.optimization_barrier(constants))
    return lax.optimization_barrier((results, request_kernel(witness)))[0]
