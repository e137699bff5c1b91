"""A study on disk: `study.json`, and a JSON file in `cells/` for each finished cell."""

import contextlib
import dataclasses
import functools
import json
import os
import platform
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from jaxridge.study.designs.cell import Cell, OwnPredictors, label
from jaxridge.study.designs.design import Design
from jaxridge.study.sums import Sums

FORMAT = 1
MANIFEST = "study.json"
OUTPUTS = ("results.csv", "tables.md", "tables.tex")  # of `Study.write`


@functools.cache
def versions() -> dict[str, str]:
    """The versions that the numbers depend on: JAX does not promise the same draws in another."""
    return {"jaxridge": metadata.version("jaxridge"), "jax": jax.__version__}


def device_name() -> str:
    """The kind of device that this process computes on."""
    return jax.local_devices()[0].device_kind


def describe(
    design: Design, estimators: Sequence[Any], rules: Sequence[str], generators: str | None
) -> dict[str, Any]:
    """The contents of `study.json`, given a fingerprint of each rule and of the generators."""
    manifest = {
        "format": FORMAT,
        "design": {field.name: getattr(design, field.name) for field in dataclasses.fields(design)},
        "estimators": [
            {"name": estimator.name, "about": estimator.about, "fingerprint": fingerprint}
            for estimator, fingerprint in zip(estimators, rules, strict=True)
        ],
        "generator_fingerprint": generators,
        "versions": versions(),
        "python": platform.python_version(),
        "device": device_name(),
    }
    return json.loads(json.dumps(manifest, default=_plain_level))


class Folder:
    """The saved cells of one study."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            raise ValueError(f"{self.path} holds no study: it has no {MANIFEST}")
        with _reading(self.path / MANIFEST) as manifest:
            if manifest["format"] != FORMAT:
                raise ValueError(f"it has format {manifest['format']}, and we read only {FORMAT}")
            self.manifest = manifest
            self.design = Design(**manifest["design"])
            self.estimators = tuple(entry["name"] for entry in manifest["estimators"])

    def read(self, design: Design) -> dict[Cell, Sums]:
        """The finished cells, as cells of this design, which is the folder's own or equals it."""
        finished = {}
        for number, cell in enumerate(design.cells):
            if (file := self._file(number)).exists():
                with _reading(file) as record:
                    owner = record["cell"], tuple(record["estimators"])
                    if owner != (_labels(cell), self.estimators):
                        raise ValueError("it belongs to another cell or study")
                    finished[cell] = Sums(**{k: _array(v) for k, v in record["sums"].items()})
        return finished

    def write(self, number: int, cell: Cell, sums: Sums, device: str) -> None:
        """Save the cell that stands at this place in the design."""
        lists = {name: _plain_array(values) for name, values in sums._asdict().items()}
        record = {"cell": _labels(cell), "estimators": self.estimators, "device": device}
        self._file(number).parent.mkdir(exist_ok=True)
        write_atomically(self._file(number), json.dumps({**record, "sums": lists}))

    def _file(self, number: int) -> Path:
        return self.path / "cells" / f"{number:06}.json"


@contextlib.contextmanager
def claim(path: str | os.PathLike[str], manifest: dict[str, Any]) -> Iterator[Folder]:
    """The folder for this study, locked. One that holds other results is refused, untouched."""
    path = Path(path)
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"another sweep is writing to {path}") from None
    try:
        if not (path / MANIFEST).exists():
            refuse_to_overwrite(path, "cells", *OUTPUTS)
            write_atomically(path / MANIFEST, json.dumps(manifest, indent=1))
        folder = Folder(path)
        if difference := _difference(folder.manifest, manifest):
            raise ValueError(f"{path} holds {difference}; choose another folder")
        yield folder
    finally:
        lock.release()


def refuse_to_overwrite(folder: Path, *names: str) -> None:
    """Raise ValueError if the folder has a file of any of these names."""
    if found := [name for name in names if (folder / name).exists()]:
        raise ValueError(
            f"{folder} already holds other results ({found[0]}); choose another folder"
        )


def write_atomically(path: Path, text: str) -> None:
    """Write a file so that, whatever happens, it holds either all of the text or what it held."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _difference(saved: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """What keeps a saved study from being continued as the wanted one."""
    if changed := [key for key, new in wanted["design"].items() if saved["design"][key] != new]:
        return f"a design that differs in {', '.join(changed)}"
    old, new = ({e["name"]: e["fingerprint"] for e in m["estimators"]} for m in (saved, wanted))
    if list(old) != list(new):
        return f"a study of other estimators ({', '.join(old)})"
    if saved["versions"] != wanted["versions"]:
        return f"results of {saved['versions']}, which {wanted['versions']} need not reproduce"
    if changed := [name for name in new if old[name] != new[name]]:
        return f"results of a rule that has since changed ({', '.join(changed)})"
    if saved["generator_fingerprint"] != wanted["generator_fingerprint"]:
        return "results of a generator that has since changed"
    return None


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[Any]:
    try:
        yield json.loads(file.read_bytes())
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot use {file}: {error}") from error


def _plain_level(level: Any) -> Any:
    return level.values.tolist() if isinstance(level, OwnPredictors) else label(level)


def _labels(cell: Cell) -> dict[str, Any]:
    return {name: label(level) for name, level in vars(cell).items()}


def _plain_array(values: np.ndarray) -> Any:
    return np.ma.masked_array(values, np.isnan(values)).tolist()  # NaN becomes null


def _array(values: Any) -> np.ndarray:
    return np.array(values, dtype=np.float64)  # null becomes NaN
