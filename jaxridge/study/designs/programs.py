"""A study's own small programs, in the runner's bounded cache."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxridge.engine.pytrees import STATIC, pytree
from jaxridge.running.programs import run_compiled


@pytree
@dataclasses.dataclass(frozen=True)
class _Call:
    function: Callable[..., Any] = dataclasses.field(metadata=STATIC)
    keywords: tuple[tuple[str, Any], ...] = dataclasses.field(metadata=STATIC)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`. Arguments given by keyword are static."""

    @functools.wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        return run_compiled(_call, _Call(function, tuple(keywords.items())), *args)

    return run


def _call(call: _Call, *args: Any) -> Any:
    return call.function(*args, **dict(call.keywords))
