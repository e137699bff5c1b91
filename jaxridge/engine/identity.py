"""A program's identity: a digest of what it computes, whatever its name and however it prints."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

_CALLS = ("jit", "pjit", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
_BODIES = ("jaxpr", "call_jaxpr", "call")


def digest(parts: Iterable[Any]) -> str:
    """Of texts and arrays, to their last bit."""
    found = hashlib.sha256()
    for part in parts:
        if not isinstance(part, str):
            is_key = isinstance(part, jax.Array) and jax.dtypes.issubdtype(
                part.dtype, jax.dtypes.prng_key
            )
            values = np.asarray(jax.random.key_data(part) if is_key else part)
            found.update(values.tobytes())
            part = f"{values.dtype}{values.shape}"
        found.update(part.encode() + b"\0")
    return found.hexdigest()


def contents(value: Any) -> Iterator[Any]:
    """The texts and arrays that fix what a jaxpr, or a parameter of one of its steps, computes."""
    if hasattr(value, "eqns") and hasattr(value, "constvars"):
        yield from getattr(value, "consts", ())
        yield from _steps(value)
    elif hasattr(value, "jaxpr") and hasattr(value, "consts"):
        yield from contents([value.jaxpr, *map(_as_array, value.consts)])
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from contents(item)
    else:
        yield value if isinstance(value, np.ndarray | jax.Array) else repr(value)


def structure(tree: Any) -> Iterator[str]:
    """The texts that fix a `PyTreeDef`."""
    children = tree.children()
    yield f"{tree.node_data()} of {len(children)}"
    for child in children:
        yield from structure(child)


def equations_of(value: Any) -> Iterator[Any]:
    """Every step of a jaxpr, and of the jaxprs inside it."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from equations_of(item)
    for equation in getattr(value, "eqns", ()):
        yield equation
        yield from equations_of(list(equation.params.values()))


def _steps(jaxpr: Any) -> Iterator[Any]:
    numbers: dict[Any, str] = {}

    def names(variables: Iterable[Any]) -> Iterator[Any]:
        for variable in variables:
            yield str(variable.aval)
            is_literal = hasattr(variable, "val")
            yield variable.val if is_literal else numbers.setdefault(variable, f"#{len(numbers)}")

    yield from names([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from names([*equation.invars, *equation.outvars])
        for key, parameter in sorted(equation.params.items()):
            if equation.primitive.name not in _CALLS or key in _BODIES:
                yield key
                yield from contents(parameter)
    yield from names(jaxpr.outvars)


def _as_array(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else np.asarray(value)
