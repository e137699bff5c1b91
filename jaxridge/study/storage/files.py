"""Writing files so that nothing is lost, and reading them so that damage is named."""

import contextlib
import errno
import functools
import os
import warnings
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

import filelock
import jax

from jaxridge.engine.identity import source
from jaxridge.running.workers import devices

MANIFEST = "study.json"
OUTPUTS = ("results.csv", "tables.md", "tables.tex")  # of `Study.write`
RECORDS = "records.parquet"

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError)


class DamagedError(ValueError):
    """A file of a study does not hold what it should."""


@functools.cache
def versions() -> dict[str, str]:
    """The versions that the numbers depend on: JAX does not promise the same draws in another."""
    return {
        "jaxridge": metadata.version("jaxridge"),
        "source": source()[:12],
        "jax": jax.__version__,
    }


def device_name() -> str:
    """The kind of device that this process computes on."""
    return devices()[0].device_kind


def refuse_to_overwrite(folder: Path, *names: str) -> None:
    """Raise ValueError if the folder has a file of any of these names."""
    if found := [name for name in names if (folder / name).exists()]:
        raise ValueError(
            f"{folder} already holds other results ({found[0]}); choose another folder"
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file so that, whatever happens, it holds either all that is new or what it held."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    """Replace a file with this text, in UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the file for whatever goes wrong with its contents."""
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile) as error:
        raise DamagedError(f"cannot use {path}: {error}") from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other sweeps out of the folder, if its file system can."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"another sweep is writing to {folder}") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        words = f"the file system of {folder} has no locks, so run only one sweep there at a time"
        warnings.warn(words, stacklevel=_CALLER_OF_SWEEP)
    try:
        yield
    finally:
        lock.release()


_CALLER_OF_SWEEP = 5
