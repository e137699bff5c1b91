"""Derivatives that are right or NaN, and that stay within their own member of a batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxridge.engine.batching import anyone
from jaxridge.engine.sharding import varying_with


def _spoil(tangent: Array, flag: Array) -> Array:
    """NaN in place of each nonzero tangent where a flag is set, and zero elsewhere.

    No product with NaN leaves zeros alone. Posed as a linear solve, this does the same to
    cotangents, so a masked result contributes nothing.
    """

    def mark(_: Any, x: Array) -> Array:
        return jnp.where(flag & (x != 0), jnp.nan, jnp.zeros_like(x))

    return lax.custom_linear_solve(lambda x: x, tangent, mark, symmetric=True)


def is_perturbed(tangents: Any) -> bool:
    """Whether a derivative is being taken with respect to any of these inputs."""
    return not all(isinstance(t, SymbolicZero) for t in jax.tree.leaves(tangents))


@jax.custom_jvp
def is_differentiated(x: Array) -> Array:
    """Whether any transformation is taking a derivative with respect to x."""
    return jnp.array(False)


@functools.partial(is_differentiated.defjvp, symbolic_zeros=True)
def _is_differentiated_jvp(primals: Any, tangents: Any) -> tuple[Array, Any]:
    flag = is_differentiated(*primals) | is_perturbed(tangents)
    return flag, zero_from_primal(flag)


def linearize(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any, Any]:
    """The value, the derivative in the perturbed inputs alone, and those inputs' tangents."""
    leaves, tree = jax.tree.flatten(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if is_perturbed(t)}

    def of_moving(values: dict[int, Array]) -> Any:
        return function(*jax.tree.unflatten(tree, [values.get(i, x) for i, x in enumerate(leaves)]))

    return *jax.linearize(of_moving, {i: leaves[i] for i in moving}), moving


def spoiled(changes: Any, causes: Any, flags: Any) -> Any:
    """`changes`, made NaN where their `flags` are set and any tangent in `causes` is nonzero."""
    causes = [t for t in jax.tree.leaves(causes) if is_perturbed(t)]

    def spoil(change: Array, flag: Array) -> Array:
        if change.dtype == jax.dtypes.float0 or not causes:
            return change
        return change + _spoil(jnp.broadcast_to(alarm.astype(change.dtype), change.shape), flag)

    # One flag for a whole batch, or a tangent that its members share would be copied for each.
    anywhere = anyone(functools.reduce(jnp.logical_or, map(jnp.any, jax.tree.leaves(flags))))
    alarm = sum((jnp.sum(_spoil(t, anywhere)) for t in causes), jnp.zeros(()))
    return jax.tree.map(spoil, changes, flags)


class Flags(NamedTuple):
    """What stands in the way of a result's derivative."""

    failed: Array
    kinked: Array
    has_nan: Array  # inside. Each member with its own flag needs its own copy of a shared tangent


def guarded(function: Callable[[Any, Any], Any], data: Any, settings: Any) -> Any:
    """Call `function(data, settings)`, which returns a result and its `Flags`.

    A failed result has NaN derivatives. A kinked one has NaN derivatives in the data and none in
    the settings. Either way, nothing that went wrong inside reaches the inputs' gradients unless
    the result is used.
    """
    # Under `jit`, `custom_jvp` fails on a NumPy array that `vmap` maps over, but not on its copy.
    arguments = jax.tree.map(lambda x: x.copy() if isinstance(x, Tracer) else x, (data, settings))
    return _guarded(function, *varying_with(arguments))


def _evaluate(function: Callable[[Any, Any], Any], data: Any, settings: Any) -> Any:
    return varying_with(function(data, settings), data)


_guarded = jax.custom_jvp(_evaluate, nondiff_argnums=(0,))


@functools.partial(_guarded.defjvp, symbolic_zeros=True)
def _guarded_jvp(function: Callable[[Any, Any], Any], primals: Any, tangents: Any) -> Any:
    evaluate = functools.partial(_evaluate, function)
    value, derivative, moving = linearize(evaluate, primals, tangents)
    result, (failed, kinked, has_nan) = value

    def gate(flag: Array, tangents: Any) -> Any:
        return jax.tree.map(
            lambda x: x if x.dtype == jax.dtypes.float0 else jnp.where(flag, 0, x), tangents
        )

    changes = gate(failed | kinked, derivative(gate(has_nan, moving))[0])
    for causes, flag in zip(tangents, (failed | kinked, failed), strict=True):
        changes = spoiled(changes, causes, jax.tree.map(lambda _, flag=flag: flag, result))
    return value, (changes, zero_from_primal(value[1]))
