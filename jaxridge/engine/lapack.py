"""Users' linear algebra, made safe under `vmap` as `decompositions` makes our own.

A batched LAPACK call waits for XLA's threads from among them, so two at once can wait for ever.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxridge.engine.batching import one_at_a_time
from jaxridge.engine.identity import equations_of

_ROUTINES = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"),
    *("ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"),
}


def calls_lapack(value: Any) -> bool:
    """Whether a jaxpr does, at any depth."""
    return any(equation.primitive.name in _ROUTINES for equation in equations_of(value))


def looped(function: Callable[..., Any], batch_axes: int = 0) -> Callable[..., Any]:
    """The function with its own derivative, as a loop over any `vmap` and so many leading axes."""
    each = one_at_a_time(function)
    for _ in range(batch_axes):
        each = jax.vmap(each)
    call = jax.custom_jvp(each)
    call.defjvp(functools.partial(jax.jvp, function))
    return call


def unbatched(value: Any) -> Any:
    """A jaxpr, or a parameter of one of its steps, that gives LAPACK one matrix at a time."""
    if not calls_lapack(value):
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(unbatched, value))
    return _rewritten(value)


@functools.lru_cache(64)  # JAX knows a jaxpr by its identity, and would compile a copy again
def _rewritten(jaxpr: Any) -> Any:
    if getattr(jaxpr, "jaxpr", jaxpr) is not jaxpr:
        return jaxpr.replace(jaxpr=_rewritten(jaxpr.jaxpr))
    return jaxpr.replace(eqns=list(map(_step, jaxpr.eqns)))


def _step(equation: Any) -> Any:
    if equation.primitive.name == "custom_vmap_call":  # it has a rule of its own
        return equation
    if equation.primitive.name not in _ROUTINES:
        return equation.replace(params={key: unbatched(x) for key, x in equation.params.items()})

    def routine(*operands: Any) -> Any:
        return equation.primitive.bind(*operands, **equation.params)

    operands = [x.aval for x in equation.invars]
    call = looped(routine, batch_axes=max(x.ndim for x in operands) - 2)
    (step,) = jax.make_jaxpr(call)(*operands).eqns
    return equation.replace(primitive=step.primitive, params=step.params)
