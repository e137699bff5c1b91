"""The engine's three forms: tuned for a CPU, tuned for a GPU, and the plain one that checks them.

The runner knows its device, and names the form before it traces. Under a user's own `jit` the
platform is known only once JAX lowers the program, so `by_platform` leaves the choice until then.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxridge.engine.identity import INCIDENTAL
from jaxridge.engine.unstable import PLAIN, call_at_lowering, evaluate_jaxpr

# JAX's caches tell the values of such a context apart.
_form = jax.make_user_context("plain" if PLAIN else None)


def current_form() -> str | None:
    """One of "cpu", "gpu" and "plain", or None while the platform is unknown."""
    return _form.value


def using_form(form: str | None) -> contextlib.AbstractContextManager[Any]:
    """Trace in this form, in this thread, whatever the platform."""
    return _form(form)


def form_for(device: Any) -> str:
    """The form for a device, or for a platform's name, unless one is in use already."""
    return current_form() or ("cpu" if getattr(device, "platform", device) == "cpu" else "gpu")


def on_gpu() -> bool:
    """Whether to trace for few kernels and few waits for the host."""
    return current_form() == "gpu"


def tuned_for_cpu() -> bool:
    """Whether to work around the habits of XLA's CPU compiler."""
    return current_form() == "cpu"


def is_plain() -> bool:
    """Whether to use only ordinary `vmap`, sorts and library products."""
    return current_form() == "plain"


def chosen_device() -> Any:
    """The device or platform that `jax.default_device` names, or None."""
    return getattr(jax.config, "jax_default_device")  # noqa: B009 (JAX does not declare it)


def by_platform(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of arrays, in the form of whichever platform it comes to be compiled for.

    It is traced for the default device, and once more only if it is compiled for another kind.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if current_form():
            return function(*args)
        if call_at_lowering is None:
            return _both_forms(function, *args)
        leaves, tree = jax.tree.flatten(args)
        forms = _Forms(lambda *leaves: function(*jax.tree.unflatten(tree, leaves)))
        closed, shapes = forms.trace(form_for(chosen_device() or jax.default_backend()), leaves)
        if closed.effects or any(isinstance(x, jax.core.Tracer) for x in closed.consts):
            results = _both_forms(forms, *leaves)  # these cannot wait for lowering
        else:
            results = call_at_lowering(*leaves, call=closed, forms=forms)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _both_forms(function: Callable[..., Any], *args: Any) -> Any:
    """Public JAX's way, which traces twice."""
    cpu, gpu = (functools.partial(_in_form, form, function) for form in ("cpu", "gpu"))
    return lax.platform_dependent(*args, cpu=cpu, default=gpu)


def _in_form(form: str, function: Callable[..., Any], *args: Any) -> Any:
    with using_form(form):
        return function(*args)


@dataclasses.dataclass(eq=False)
class _Forms:
    """A function of arrays of fixed shapes, which is traced at most once in each form."""

    # A digest reads the form that was traced first.
    function: Callable[..., Any] = dataclasses.field(repr=False, metadata=INCIDENTAL)
    traces: dict[str, Any] = dataclasses.field(
        default_factory=dict, repr=False, metadata=INCIDENTAL
    )

    def __call__(self, *args: Array) -> list[Array]:
        closed, _ = self.trace(str(current_form()), args)
        return evaluate_jaxpr(closed.jaxpr, closed.consts, *args)

    def trace(self, form: str, args: Any) -> Any:
        if form not in self.traces:
            with using_form(form):
                self.traces[form] = jax.make_jaxpr(self.function, return_shape=True)(*args)
        return self.traces[form]

    def lowered(self, form: str, *args: Array) -> list[Array]:
        return _in_form(form, self, *args)

    def mapped(self, axes: Any, *args: Array) -> list[Array]:
        return by_platform(jax.vmap(self, tuple(axes)))(*args)

    def differentiated(self, primals: Any, tangents: Any) -> Any:
        return jax.jvp(functools.partial(_both_forms, self), primals, tangents)
