"""Which form of the engine runs: the tuned one, or the plain one that is its reference."""

import os
from typing import Any

import jax

_ENGINE = os.environ.get("JAXRIDGE_ENGINE", "tuned")
if _ENGINE not in ("tuned", "plain"):
    raise ValueError(f"JAXRIDGE_ENGINE is 'tuned' or 'plain', not {_ENGINE!r}")
PLAIN = _ENGINE == "plain"


def chosen_device() -> Any:
    """The device or platform that `jax.default_device` names, or None."""
    return getattr(jax.config, "jax_default_device")  # noqa: B009 (JAX does not declare it)


def on_gpu() -> bool:
    """Whether the device that JAX would compute on now is an accelerator."""
    device = chosen_device() or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"


def tuned_for_cpu() -> bool:
    """Whether to work around the habits of XLA's CPU compiler."""
    return not PLAIN and not on_gpu()
