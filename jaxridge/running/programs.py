"""Compiled programs, each known by what it computes, and only so many of them at a time."""

import collections
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxridge.engine.platform import form_for, using_form
from jaxridge.running import disk, memory
from jaxridge.running.workers import devices

# Each holds hundreds of memory mappings, of which Linux allows a process 65,530.
MOST_PROGRAMS = 96

# XLA leaves half of an AVX-512 register unused unless asked. Where it still has its older CPU
# emitters, they compile in two thirds of the time and run as fast.
CPU_COMPILE: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
if (0, 10) <= jax.__version_info__ < (0, 11):
    CPU_COMPILE["xla_cpu_use_fusion_emitters"] = False
# For work so small that compiling it takes longer than running it.
QUICK_COMPILE = CPU_COMPILE | {"xla_backend_optimization_level": 0}


class _Slot:
    """A place for one program, which only one thread compiles."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Any = None
        self.size = 0  # in bytes, while it runs


_slots: collections.OrderedDict[Any, _Slot] = collections.OrderedDict()
_slots_lock = threading.Lock()


def run_compiled(
    function: Callable[..., Any], *args: Any, quick: bool = False, divisible: bool = False
) -> Any:
    """`jax.jit(function)(*args)` on the default device, from memory or disk if it has run before.

    `function` stands at the top level of one of this package's modules. Whatever else decides what
    it computes must be in `args`: as arrays, or as static fields of pytrees.
    If `quick`, a CPU compiles it faster and runs it slower. If the work is `divisible`, a program
    that holds too much for the device raises `TooLarge`.
    """
    leaves, tree = jax.tree.flatten(args)
    leaves = [x if isinstance(x, np.ndarray | jax.Array) else np.asarray(x) for x in leaves]
    device, shapes = devices()[0], tuple((x.shape, x.dtype) for x in leaves)
    leaves = [x if x.device in ("cpu", device) else jax.device_put(x, device) for x in leaves]
    options: Any = {} if device.platform != "cpu" else QUICK_COMPILE if quick else CPU_COMPILE
    form = form_for(device)
    slot = _slot((function, tree, shapes, device, form, quick, jax.numpy.result_type(float)))

    def flat(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves))

    with slot.lock, using_form(form):
        if slot.program is None:
            name = disk.name_of(function, tree, shapes, device, (form, options))
            program = disk.load(name, device) or disk.save(name, _compile(flat, shapes, options))
            slot.program, slot.size = program, memory.bytes_held(program)
    if divisible:
        return memory.run_in_room(lambda: slot.program(*leaves), slot.size, device)
    return slot.program(*leaves)


def _compile(function: Callable[..., Any], shapes: Any, options: Any) -> Any:
    # The function is new each time, so JAX's own caches let go of the program when we do.
    arguments = (jax.ShapeDtypeStruct(*shape) for shape in shapes)
    return jax.jit(function).lower(*arguments).compile(options)


def _slot(key: Any) -> _Slot:
    with _slots_lock:
        slot = _slots.setdefault(key, _Slot())
        _slots.move_to_end(key)
        while len(_slots) > MOST_PROGRAMS:
            _slots.popitem(last=False)
        return slot
