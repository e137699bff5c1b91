"""One digest, for compiled programs and stored studies.

It is the same in every process, and changes whenever a result could. JAX code is known by its
steps. Other code is known by its instructions and all that they refer to, down to the installed
libraries, which are known by name and version. What is neither has a digest that nothing equals.
"""

import contextlib
import copyreg
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import sys
import sysconfig
import threading
import types
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

INCIDENTAL = {"incidental": True}  # the metadata of a field that a digest leaves out
CALLS = ("jit", "pjit", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call")

_BODIES = ("jaxpr", "call_jaxpr", "call")
_UNSEEN = "unseen-"
_PACKAGE = Path(__file__).parents[1]
_PLAIN = str, bytes, bool, int, float, complex, types.NoneType, types.EllipsisType
_pickling = threading.Lock()  # cloudpickle has one registry for all threads


def digest(value: Any) -> str:
    """Of what the value is made of, to the last bit."""
    try:
        return _Reader().whole(value)
    except Exception:  # a lock or a connection, say, which has no contents to read
        return unseen()


def pickled(value: Any) -> bytes:
    """For another process, with the user's modules as they are now, not as it once imported them.

    Empty if the value cannot be seen through or pickled, and so must stay in this process.
    """
    import cloudpickle

    reader = _Reader()
    with _pickling, contextlib.suppress(Exception), contextlib.ExitStack() as stack:
        reader.whole(value)
        by_name = sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
        for name in reader.own_modules & by_name:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(value)
    return b""


def unseen() -> str:
    """A digest that nothing equals."""
    return _UNSEEN + uuid.uuid4().hex


def is_seen(digest: str) -> bool:
    """False for the digest of something that could not be seen through."""
    return not digest.startswith(_UNSEEN)


@functools.cache
def source() -> str:
    """The digest of this package's code, for which its names stand in all other digests."""
    return digest([file.read_text("utf-8") for file in sorted(_PACKAGE.rglob("*.py"))])


def sha256(contents: bytes) -> str:
    """Of the bytes alone, for checksums and for the names that a file format fixes."""
    return hashlib.sha256(contents).hexdigest()


def is_installed(file: str) -> bool:
    """Whether code in this file is a library's, and not the user's own."""
    homes = sysconfig.get_path("stdlib"), str(_PACKAGE / "_")[:-1], "<frozen", "frozen", "built-in"
    return file.startswith(homes) or "site-packages" in file or "dist-packages" in file


def equations_of(value: Any) -> Iterator[Any]:
    """Every step of a jaxpr, and of the jaxprs inside it."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from equations_of(item)
    for equation in getattr(value, "eqns", ()):
        yield equation
        yield from equations_of(list(equation.params.values()))


class _Reader:
    """One reading of a value. Of a user's module, it reads what some code or text has named."""

    def __init__(self) -> None:
        self.own_modules: set[str] = set()
        self._known: dict[int, tuple[Any, str]] = {}  # with the value, so that its id stays its own
        self._words: set[str] = set()
        self._modules: dict[str, dict[str, Any]] = {}

    def whole(self, value: Any) -> str:
        found, attributes = self.read(value), dict[tuple[str, str], str]()
        while unread := sorted(
            {(name, word) for name, own in self._modules.items() for word in self._words & {*own}}
            - {*attributes}
        ):
            attributes |= {at: self.read(self._modules[at[0]][at[1]]) for at in unread}
        return sha256(repr((found, sorted(attributes.items()))).encode())

    def read(self, value: Any) -> str:
        if type(value) is str:
            if not is_seen(value):
                raise TypeError("a part of it could not be seen through")
            self._words.add(value)
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            parts = [type(value).__name__, *map(self.read, self._parts(value))]
            self._known[id(value)] = value, sha256(repr(parts).encode())
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (tuple, list):
            return value
        if kind in (dict, types.MappingProxyType):
            return value.items()
        if kind in (set, frozenset):
            return sorted(map(self.read, value))
        if kind is np.ndarray or isinstance(value, np.generic | jax.Array):
            return _array(value)
        if kind is jax.tree_util.PyTreeDef:
            return value.node_data(), *value.children()
        if kind.__module__.startswith("jax.") and hasattr(value, "eqns"):
            return _steps(value)
        if isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                self.own_modules.add(value.__name__)
                self._modules[value.__name__] = vars(value)
            return value.__name__, _version(value.__name__)
        if name := _library_name(value):
            return name
        if isinstance(value, type | types.FunctionType) and not _is_library(value.__module__):
            self.own_modules.add(value.__module__)
        return _code(value) or _state(value)


def _array(value: Any) -> list[Any]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return [str(value.dtype), jax.random.key_data(value)]
    array = np.asarray(value)
    contents = array.tolist() if array.dtype.hasobject else sha256(array.tobytes())
    return [str(array.dtype), array.shape, contents]


def _steps(closed: Any) -> Iterator[Any]:
    """A jaxpr, whatever its variables are called."""
    jaxpr, numbers = getattr(closed, "jaxpr", closed), dict[Any, int]()

    def numeric(value: Any) -> Any:
        return value if isinstance(value, jax.Array) else np.asarray(value)

    def names(variables: Iterable[Any]) -> Iterator[Any]:
        for x in variables:
            yield str(x.aval)
            yield numeric(x.val) if hasattr(x, "val") else numbers.setdefault(x, len(numbers))

    yield from map(numeric, getattr(closed, "consts", ()))
    yield from names([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        if "callback" in equation.params:
            raise TypeError("a compiled program would go on calling the same Python object")
        yield equation.primitive.name
        yield from names([*equation.invars, *equation.outvars])
        for key, parameter in sorted(equation.params.items()):
            if equation.primitive.name not in CALLS or key in _BODIES:
                yield from (key, _setting(parameter))
    yield from names(jaxpr.outvars)


def _setting(value: Any) -> Any:
    """A step's parameter. JAX's own, such as a sharding, say all that they are when printed."""
    if isinstance(value, tuple | list):
        return list(map(_setting, value))
    is_data = hasattr(value, "eqns") or hasattr(value, "__array__") or callable(value)
    is_printable = type(value).__module__.startswith("jax") and not is_data
    return repr(value) if is_printable and " at 0x" not in repr(value) else value


def _code(value: Any) -> list[Any]:
    """The parts of a function or class, without files and line numbers. Empty for anything else."""
    if isinstance(value, types.CodeType):
        fields = "code", "consts", "names", "varnames", "argcount", "exceptiontable"
        return [getattr(value, f"co_{field}") for field in fields]
    if isinstance(value, types.FunctionType):
        closed = [cell.cell_contents for cell in value.__closure__ or ()]
        own = [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), closed]
        return own if is_installed(value.__code__.co_filename) else [*own, *_globals(value)]
    if isinstance(value, type):
        # Python keeps its books under such names, and adds to them as the class is used.
        members = [x for x in vars(value).items() if x[0][:2] != "__" or isinstance(x[1], _METHOD)]
        return [value.__qualname__, value.__bases__, [x for x in members if x[0] != "_abc_impl"]]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property | functools.cached_property):
        return [getattr(value, "fget", None), getattr(value, "func", None)]
    is_wrapper = _is_library(type(value).__module__) and not isinstance(value, functools.partial)
    return [value.__wrapped__] if is_wrapper and hasattr(value, "__wrapped__") else []


_METHOD = types.FunctionType | classmethod | staticmethod


def _globals(function: Any) -> Iterator[Any]:
    blocks = [function.__code__]
    for code in blocks:
        blocks += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if step.argval in ("eval", "exec", "globals", "__import__"):
                    raise TypeError("it could refer to anything")
                yield function.__globals__.get(step.argval)
            elif step.opname == "IMPORT_NAME" and not _is_library(step.argval):
                raise TypeError("it imports the user's own code as it runs")


def _state(value: Any) -> list[Any]:
    """Any other object, as pickling would take it apart."""
    kind = type(value)
    if dataclasses.is_dataclass(kind) and kind.__module__.startswith("jaxridge."):
        fields = (f for f in dataclasses.fields(kind) if not f.metadata.get("incidental"))
        return [kind, *(getattr(value, field.name) for field in fields)]
    if hasattr(kind, "get_params"):  # a regressor, without whatever it was last fitted to
        return [kind, value.get_params(deep=False)]
    reduce: Any = copyreg.dispatch_table.get(kind)
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    return [list(x) if isinstance(x, Iterator) else x for x in parts]


def _library_name(value: Any) -> list[Any]:
    """The name and version of a library's class or function. Empty for anything else."""
    home, name = (getattr(value, part, None) for part in ("__module__", "__qualname__"))
    if not (isinstance(home, str) and isinstance(name, str) and _is_library(home)):
        return []
    is_named = isinstance(value, type) or vars(sys.modules[home]).get(name) is value
    return [home, name, _version(home)] if is_named else []


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in sys.modules:
        spec = vars(sys.modules[package]).get("__spec__")
    else:
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
    places = [spec.origin] if spec and spec.origin else spec and spec.submodule_search_locations
    return any(map(is_installed, places or ()))


def _version(module: str) -> str:
    package = sys.modules.get(module.partition(".")[0])
    return str(getattr(package, "__dict__", {}).get("__version__"))
