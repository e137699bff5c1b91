"""Dataclasses that JAX's transformations can take as arguments."""

import dataclasses
from typing import Any, TypeVar

import jax

Class = TypeVar("Class", bound=type)
STATIC = {"static": True}  # the metadata of a field that is configuration, not data


def pytree(cls: Class) -> Class:
    """Register a frozen dataclass.

    `jax.tree_util.register_dataclass` will not do: it takes two classes with the same fields for
    equal, and `jit` then now and again runs Huber's program for the bisquare.
    """
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in static]

    def flatten(instance: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(instance)
        return [values[name] for name in data], (cls, *(values[name] for name in static))

    def unflatten(settings: tuple[Any, ...], children: Any) -> Any:
        instance = object.__new__(settings[0])  # JAX passes placeholders that checks would refuse
        vars(instance).update(zip(static + data, [*settings[1:], *children], strict=True))
        return instance

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
    return cls
