"""A study's folder: `study.json` says what has been asked for, and `cells/` holds the pieces."""

import dataclasses
import json
import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxridge.distributions.distribution import Distribution
from jaxridge.distributions.supports import SUPPORTS
from jaxridge.study.designs.cell import Cell, OwnPredictors, SavedFunction, label
from jaxridge.study.designs.design import Design, union
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.storage import files, format1, pieces
from jaxridge.study.storage.pieces import Saved

FORMAT = 2


class Manifest(NamedTuple):
    """Everything that has been asked of a study."""

    design: Design
    estimators: dict[str, str]  # each one's `about`
    measures: tuple[Measure, ...]
    keep: bool
    versions: dict[str, str]
    format: int = FORMAT

    def widened(self, asked: "Manifest") -> "Manifest":
        """This study, grown by what is now asked. A ValueError says why it cannot be."""
        if self.format != FORMAT:
            raise ValueError(f"it has format {self.format}, which load_study reads but cannot grow")
        if self.versions != asked.versions:
            raise ValueError(f"{asked.versions} need not reproduce the results of {self.versions}")
        measures = union(*({m.name: m for m in side.measures} for side in (self, asked)))
        return asked._replace(
            design=self.design.widened(asked.design),
            estimators=union(self.estimators, asked.estimators),
            measures=tuple(measures.values()),
            keep=self.keep or asked.keep,
        )


class Folder:
    """The files of one study."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._files: dict[str, list[Path]] = {}
        self._pieces: dict[str, list[Saved]] = {}
        for file in sorted(self.path.glob("cells/[!.]*.npz")):
            self._files.setdefault(file.name.partition("-")[0], []).append(file)

    def manifest(self) -> Manifest:
        """What `study.json` says."""
        file = self.path / files.MANIFEST
        if not file.is_file():
            raise ValueError(f"{self.path} holds no study: it has no {files.MANIFEST}")
        with files.reading(file):
            saved = json.loads(file.read_bytes(), object_hook=_revived)
            if saved["format"] not in (1, FORMAT):
                raise ValueError(f"it has format {saved['format']}, and we read 1 and {FORMAT}")
            is_old = saved["format"] == 1
            return Manifest(
                Design(**saved["design"]),
                {entry["name"]: entry["about"] for entry in saved["estimators"]},
                format1.MEASURES if is_old else tuple(map(_measure, saved["measures"])),
                not is_old and saved["keep"],
                saved["versions"],
                saved["format"],
            )

    def manifest_with(self, asked: Manifest) -> Manifest:
        """The folder's study, grown by what is asked. Other results are refused."""
        if not (self.path / files.MANIFEST).exists():
            files.refuse_to_overwrite(self.path, "cells", files.RECORDS, *files.OUTPUTS)
            return asked
        saved = self.manifest()
        try:
            return saved.widened(asked)
        except ValueError as error:
            raise ValueError(
                f"{self.path} holds a study that this one cannot join: {error}; choose another "
                "folder"
            ) from error

    def write_manifest(self, manifest: Manifest) -> None:
        """Replace `study.json`."""
        design = manifest.design
        contents = {
            "format": FORMAT,
            "design": {
                field.name: getattr(design, field.name) for field in dataclasses.fields(design)
            },
            "estimators": [{"name": k, "about": v} for k, v in manifest.estimators.items()],
            "measures": [
                {key: value for key, value in vars(measure).items() if key != "function"}
                for measure in manifest.measures
            ],
            "keep": manifest.keep,
            "versions": manifest.versions,
            "python": platform.python_version(),
            "device": files.device_name(),
        }
        text = json.dumps(contents, indent=1, default=_plain_level)
        files.write_atomically(self.path / files.MANIFEST, text)
        (self.path / "cells").mkdir(exist_ok=True)

    def pieces(self, cell: Cell) -> list[Saved]:
        """The cell's pieces."""
        key = pieces.cell_key(cell)
        if key not in self._pieces:
            self._pieces[key] = [pieces.inspect(f, False) for f in self._files.get(key, ())]
        return self._pieces[key]

    def pass_over_damage(self, cells: Iterable[Cell]) -> list[Path]:
        """Test these cells' files. Return the damaged ones, and from now on do without them."""
        damaged = []
        for key in map(pieces.cell_key, cells):
            self._pieces[key] = []
            for file in self._files.get(key, ()):
                try:
                    self._pieces[key].append(pieces.inspect(file, True))
                except files.DamagedError:
                    damaged.append(file)
        return damaged

    def set_aside(self, unwanted: Sequence[Path], suffix: str) -> None:
        """Rename files, so that they are no part of the study."""
        for file in unwanted:
            file.replace(file.with_suffix(suffix))

    def add(self, cell: Cell, piece: Any, fingerprints: dict[str, Any]) -> None:
        """Save a piece of a cell."""
        self.pieces(cell).append(pieces.write(self.path / "cells", cell, piece, fingerprints))


def _measure(saved: dict[str, Any]) -> Measure:
    return Measure(function=SavedFunction(saved["name"]), **saved)


def _plain_level(level: Any) -> Any:
    if isinstance(level, Distribution):
        support = next(name for name, one in SUPPORTS.items() if one == level.support)
        return {"distribution()": level.name, "support": support, "dispersed": level.dispersed}
    is_matrix = isinstance(level, OwnPredictors)
    return level.values.tolist() if is_matrix else {"function()": label(level)}


def _revived(entry: dict[str, Any]) -> Any:
    if name := entry.pop("distribution()", None):
        return Distribution(name, SavedFunction(name), **entry)
    return SavedFunction(entry["function()"]) if "function()" in entry else entry
