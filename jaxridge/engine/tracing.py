"""Users' functions as values that `jit` and `grad` can see into.

A function may close over a variable that changes between calls, or over a number that is being
differentiated. Tracing it afresh on each call turns those into explicit arguments, and makes what
it computes, not which object it is, decide whether compiled code is reused.
"""

import contextlib
import dataclasses
import itertools
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxridge.engine.identity import contents, digest, equations_of, structure
from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.engine.unstable import evaluate_jaxpr


@dataclasses.dataclass(frozen=True)
class _Program:
    digest: str
    run: Callable[..., Any] = dataclasses.field(compare=False, repr=False)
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
        jaxpr, tree, constants = closed.jaxpr, jax.tree.structure(result), list(closed.consts)
        parts = [*contents(jaxpr), *structure(tree), *_derivative(function, examples, jaxpr)]

        def run(constants: Any, *args: Any) -> Any:
            results = evaluate_jaxpr(jaxpr, list(constants), *jax.tree.leaves(args))
            return jax.tree.unflatten(tree, results)

        if evaluate_jaxpr is None:
            parts += [uuid.uuid4().hex if _is_traced(x) else x for x in constants]
            run, constants = _converted(function, examples)
    ranks = tuple(map(jnp.ndim, constants))
    return Traced(_Program(digest(parts), run, ranks, bool(jaxpr.effects)), constants)


def elementwise(function: Callable[[Array], Any], dtype: Any) -> Callable[[Array], Array]:
    """`trace` for a function of one number, which then serves arrays of any shape."""
    traced = trace(lambda x: jnp.asarray(function(x), dtype), jax.ShapeDtypeStruct((), dtype))
    # `vmap` would write a print out once for each entry.
    return Partial(lambda x: function(x)) if traced.program.has_effects else Partial(_each, traced)


def _each(traced: Traced, x: Array) -> Array:
    """The constants may have gained lanes on a last axis, as x has."""
    ranks = traced.program.ranks
    constants = [
        jnp.moveaxis(constant, -1, 0) if jnp.ndim(constant) > rank else constant
        for constant, rank in zip(traced.constants, ranks, strict=True)
    ]
    cores = [",".join(f"d{i}_{j}" for j in range(rank)) for i, rank in enumerate(ranks)]
    signature = ",".join(f"({core})" for core in ["", *cores]) + "->()"
    each = jnp.vectorize(lambda x, *own: traced.program.run(own, x), signature=signature)
    return each(x, *constants)


def trace_hash(function: Callable[..., Any], *examples: Any) -> str:
    """A digest of what a function computes, and of every number that it closes over."""
    closed = _jaxpr(function, examples)[0]
    return digest(itertools.chain(contents(closed.jaxpr), closed.consts))


def _jaxpr(function: Callable[..., Any], examples: Any) -> tuple[Any, Any]:
    # The new lambda defeats JAX's own cache, which would return an earlier trace.
    return jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)


def _derivative(function: Callable[..., Any], examples: Any, jaxpr: Any) -> Iterator[Any]:
    """Two functions can differ in a custom derivative alone, which only differentiating shows."""

    def backward(*args: Any) -> Any:
        value, pull_back = jax.vjp(function, *args)
        return pull_back(value)

    if any(e.primitive.name in ("custom_jvp_call", "custom_vjp_call") for e in equations_of(jaxpr)):
        with contextlib.suppress(ValueError, TypeError, NotImplementedError):  # it has none
            yield from contents(_jaxpr(backward, examples)[0].jaxpr)


def _converted(function: Callable[..., Any], examples: Any) -> tuple[Any, list[Any]]:
    """Public JAX makes arguments only of what is being differentiated."""
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), examples)
    converted, constants = jax.closure_convert(lambda *args: function(*args), *zeros)
    return lambda constants, *args: converted(*args, *constants), list(constants)


def _is_traced(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer)
