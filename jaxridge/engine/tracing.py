"""Users' functions as values that `jit` and `grad` can see into.

A function may close over a variable that changes between calls, or over a number that is being
differentiated. Tracing it afresh on each call turns those into explicit arguments, and makes what
it computes, not which object it is, decide whether compiled code is reused.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, jaxprs_in_params

from jaxridge.engine.pytrees import STATIC, pytree


@dataclasses.dataclass(frozen=True)
class _Program:
    text: str
    jaxpr: Jaxpr = dataclasses.field(compare=False)
    result_tree: Any = dataclasses.field(compare=False)


@pytree
@dataclasses.dataclass(frozen=True)
class Traced:
    """A function, as a pytree whose leaves are the arrays that it closed over."""

    program: _Program = dataclasses.field(metadata=STATIC)
    constants: list[Any]

    def __call__(self, *args: Any) -> Any:
        """Evaluate the function on arguments of the shapes that it was traced for."""
        closed = ClosedJaxpr(self.program.jaxpr, self.constants)
        return self.program.result_tree.unflatten(jaxpr_as_fun(closed)(*jax.tree.leaves(args)))


def trace(function: Callable[..., Any], *examples: Any) -> Traced:
    """Trace a function as it is now, on arrays or `ShapeDtypeStruct`s."""
    # The new lambda defeats JAX's own cache, which would return an earlier trace.
    with jax.default_matmul_precision("highest"):
        closed, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*examples)
    text = str(closed.jaxpr) + _digest(_inner_constants(closed.jaxpr))
    return Traced(_Program(text, closed.jaxpr, jax.tree.structure(result)), list(closed.consts))


def trace_hash(function: Callable[..., Any], *examples: Any) -> str:
    """A digest of what a function computes, and of every number that it closes over."""
    traced = trace(function, *examples)
    return _digest([traced.program.text, *traced.constants])


def _inner_constants(jaxpr: Jaxpr) -> list[Any]:
    """The arrays held by jitted functions inside, which a jaxpr's text leaves out."""
    found = []
    for equation in jaxpr.eqns:
        found += [x for value in equation.params.values() for x in getattr(value, "consts", ())]
        found += [x for inner in jaxprs_in_params(equation.params) for x in _inner_constants(inner)]
    return found


def _digest(values: list[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
            value.dtype, jax.dtypes.prng_key
        )
        digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return digest.hexdigest()
