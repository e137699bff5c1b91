"""Users' functions as values that `jit` and `grad` can see into.

A function may close over a variable that changes between calls, or over a number that is being
differentiated. Tracing it afresh on each call turns those into explicit arguments, and makes what
it computes, not which object it is, decide whether compiled code is reused.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxridge.engine.identity import CALLS, INCIDENTAL, digest, equations_of, is_installed
from jaxridge.engine.lapack import calls_lapack, looped, unbatched
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.unstable import evaluate_jaxpr

_CODE_DIGEST = jax.make_user_context()  # JAX reuses a trace only while this has the same value


@dataclasses.dataclass(frozen=True)
class _Program:
    digest: str
    run: Callable[..., Any] = dataclasses.field(compare=False, repr=False, metadata=INCIDENTAL)
    ranks: tuple[int, ...]  # of the constants
    has_effects: bool


@pytree
@dataclasses.dataclass(frozen=True)
class Traced:
    """A function, as a pytree whose leaves are the arrays that it closed over."""

    program: _Program = dataclasses.field(metadata=STATIC)
    constants: list[Any]

    def __call__(self, *args: Any) -> Any:
        """Evaluate the function on arguments of the shapes that it was traced for."""
        return self.program.run(self.constants, *args)


def trace(function: Callable[..., Any], *examples: Any) -> Traced:
    """Trace a function as it is now, on arrays or `ShapeDtypeStruct`s."""
    with jax.default_matmul_precision("highest"):
        closed, result = _jaxpr(function, examples)
        # JAX remembers a loop's body, or a jitted helper, as it was when it first met it.
        code_digest = digest(function) if any(map(_holds_own_code, closed.eqns)) else None
        with _CODE_DIGEST(code_digest):
            if code_digest:
                closed, result = _jaxpr(function, examples)
            jaxpr, tree, constants = closed.jaxpr, jax.tree.structure(result), list(closed.consts)
            steps = {equation.primitive.name for equation in equations_of(jaxpr)}
            if steps & {"pure_callback", "io_callback"}:
                raise ValueError(
                    "a callback cannot run here, as XLA's threads would round its numbers to 32 "
                    "bits; write it with jax.numpy, or race NumPy code as an External"
                )
            parts = [jaxpr, tree]
            if steps & {"custom_jvp_call", "custom_vjp_call"}:
                parts.append(_derivative(function, examples))

            def run(constants: Any, *args: Any) -> Any:
                results = evaluate_jaxpr(unbatched(jaxpr), list(constants), *jax.tree.leaves(args))
                return jax.tree.unflatten(tree, results)

            if evaluate_jaxpr is None:
                parts.append(closed)
                run, constants = _converted(function, examples)
                run = looped(run) if calls_lapack(jaxpr) else run
    ranks = tuple(map(jnp.ndim, constants))
    return Traced(_Program(digest(parts), run, ranks, bool(jaxpr.effects)), constants)


def elementwise(function: Callable[..., Any], dtype: Any, arguments: int = 1) -> Any:
    """`trace` for a function of single numbers, which then serves arrays that broadcast."""
    examples = [jax.ShapeDtypeStruct((), dtype)] * arguments
    traced = trace(lambda *x: jnp.asarray(function(*x), dtype), *examples)
    # `vmap` would write a print out once for each entry.
    return (
        Partial(lambda *x: function(*x)) if traced.program.has_effects else Partial(_each, traced)
    )


def _each(traced: Traced, *arrays: Array) -> Array:
    """The constants may have gained lanes on a last axis, as the arrays have."""
    ranks = traced.program.ranks
    constants = [
        jnp.moveaxis(constant, -1, 0) if jnp.ndim(constant) > rank else constant
        for constant, rank in zip(traced.constants, ranks, strict=True)
    ]
    cores = [",".join(f"d{i}_{j}" for j in range(rank)) for i, rank in enumerate(ranks)]
    signature = ",".join(f"({core})" for core in [""] * len(arrays) + cores) + "->()"
    count, dtype = len(arrays), jnp.result_type(*arrays)
    each = jnp.vectorize(lambda *x: traced.program.run(x[count:], *x[:count]), signature=signature)
    return each(*(jnp.asarray(x, dtype) for x in arrays), *constants)


def _jaxpr(function: Callable[..., Any], examples: Any) -> tuple[Any, Any]:
    # The new lambda defeats JAX's own cache, which would return an earlier trace.
    return jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)


def _holds_own_code(equation: Any) -> bool:
    """Whether a step has steps inside it, and is no call of a library's function."""
    bodies = [x for x in equation.params.values() if any(equations_of(x))]
    if equation.primitive.name not in CALLS:
        return bool(bodies)
    places = (getattr(body, "jaxpr", body).debug_info.func_src_info for body in bodies)
    return not all(is_installed(place.partition(" at ")[2]) for place in places)


def _derivative(function: Callable[..., Any], examples: Any) -> Any:
    """Two functions can differ in a custom derivative alone, which only differentiating shows."""

    def backward(*args: Any) -> Any:
        value, pull_back = jax.vjp(function, *args)
        return pull_back(value)

    try:
        return _jaxpr(backward, examples)[0].jaxpr
    except (ValueError, TypeError, NotImplementedError):  # it has none
        return None


def _converted(function: Callable[..., Any], examples: Any) -> tuple[Any, list[Any]]:
    """Public JAX makes arguments only of what is being differentiated."""
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), examples)
    converted, constants = jax.closure_convert(lambda *args: function(*args), *zeros)
    return lambda constants, *args: converted(*args, *constants), list(constants)
