"""Compiled programs on disk, so that a later process neither traces nor compiles them."""

import contextlib
import functools
import os
import pickle
import platform
import tempfile
import threading
import zlib
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs

from jaxridge.engine.identity import digest, is_seen, sha256, source
from jaxridge.engine.unstable import executables

MOST_BYTES = 500 * 2**20
_CHECK_BYTES = len(sha256(b""))
_thread = threading.local()


def folder() -> Path | None:
    """The cache, or None if it is turned off, cannot be made, or is not private to this user."""
    chosen = os.environ.get("JAXRIDGE_CACHE")
    if executables is None or chosen is not None and chosen.lower() in ("", "0", "off"):
        return None
    shared = os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    parent = chosen or ("" if "://" in shared else shared)  # JAX's may be a bucket
    try:
        path = Path(parent or platformdirs.user_cache_dir("jaxridge")).expanduser() / "programs"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        info = path.stat()
    except (OSError, RuntimeError):
        return None
    # What is found here gets run, so nobody else may be able to write here.
    is_private = os.name != "posix" or info.st_uid == os.getuid() and not info.st_mode & 0o022
    return path if is_private else None


def name_of(function: Any, tree: Any, shapes: Any, device: Any, options: Any) -> str:
    """A digest of all that could change a program."""
    settings = {k: v for k, v in jax.config.values.items() if "cache" not in k}
    where = device.id, device.device_kind, device.client.platform_version
    context = shapes, where, options, settings, os.environ.get("XLA_FLAGS")
    return digest([_installation(), function, tree, repr(context)])


def load(name: str, device: Any) -> Any:
    """The program, or None if it is absent or damaged. `save` then replaces it."""
    _thread.from_jax_cache = False
    if (cache := folder()) is None:
        return None
    try:
        stored = (file := cache / f"{name}.program").read_bytes()
        if stored[:_CHECK_BYTES] != _checksum(name, stored[_CHECK_BYTES:]):
            return None
        file.touch()
        parts = pickle.loads(zlib.decompress(stored[_CHECK_BYTES:]))
        if b"lapack_" in parts[0]:  # JAX links LAPACK only once it has lowered a call to it
            jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
        return executables[1](*parts, backend=device.client, execution_devices=[device])
    except (OSError, jax.errors.JaxRuntimeError):
        return None


def save(name: str, program: Any) -> Any:
    """Store the program if that can be done, whole or not at all, and return it."""
    # A program that calls back into Python cannot be stored, and a disk may be full.
    unsaved = OSError, ValueError, TypeError, NotImplementedError, pickle.PicklingError
    with contextlib.suppress(*unsaved, AttributeError, jax.errors.JaxRuntimeError):
        if is_seen(name) and not _thread.from_jax_cache and (cache := folder()) is not None:
            packed = zlib.compress(pickle.dumps(executables[0](program)), 1)
            with tempfile.NamedTemporaryFile(dir=cache, suffix=".draft", delete=False) as draft:
                draft.write(_checksum(name, packed) + packed)
            os.replace(draft.name, cache / f"{name}.program")
            _prune(cache)
    return program


@jax.monitoring.register_event_listener
def _note_jax_cache_hit(event: str, **_: Any) -> None:
    """A program that came from JAX's own cache runs, but would be saved without its kernels."""
    if event == "/jax/compilation_cache/cache_hits":
        _thread.from_jax_cache = True


def _checksum(name: str, packed: bytes) -> bytes:
    return sha256(name.encode() + packed).encode()


def _prune(cache: Path) -> None:
    """Drop the files that were used longest ago, among them the drafts of killed writers."""
    ours = (file for file in cache.iterdir() if file.suffix in (".program", ".draft"))
    room = MOST_BYTES
    for info, file in sorted(((f.stat(), f) for f in ours), key=lambda pair: -pair[0].st_mtime):
        if (room := room - info.st_size) < 0:
            file.unlink(missing_ok=True)


@functools.cache
def _installation() -> str:
    """Our source, JAX's version, and the processor, for which machine code is made."""
    processor = platform.machine(), np.show_config(mode="dicts")["SIMD Extensions"], platform.node()
    return digest([source(), repr((jax.__version__, jaxlib.__version__, processor))])
