"""A study's own small programs, in the runner's bounded cache."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.running.programs import run_compiled


@dataclasses.dataclass(frozen=True)
class _Function:
    name: str
    run: Callable[..., Any] = dataclasses.field(repr=False)  # its address differs between runs


@pytree
@dataclasses.dataclass(frozen=True)
class _Call:
    function: _Function = dataclasses.field(metadata=STATIC)
    keywords: tuple[tuple[str, Any], ...] = dataclasses.field(metadata=STATIC)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`. Arguments given by keyword are static, and their `repr` must say all."""
    named = _Function(f"{function.__module__}.{function.__qualname__}", function)

    @functools.wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        return run_compiled(_call, _Call(named, tuple(keywords.items())), *args)

    return run


def _call(call: _Call, *args: Any) -> Any:
    return call.function.run(*args, **dict(call.keywords))
