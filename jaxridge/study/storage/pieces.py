"""The pieces of a saved study: a file for each launch of each cell, which is never changed.

They hold each replication's values, so that an estimator added later is paired with the others
without fitting those again.
"""

import dataclasses
import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxridge.engine.identity import sha256
from jaxridge.study.designs.cell import Cell, label
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.summaries import (
    Figure,
    Piece,
    Summary,
    Totals,
    accumulator_for,
    figure_of,
)
from jaxridge.study.storage.files import device_name, reading, replacing

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Cell)}


class Saved(NamedTuple):
    """What a piece's file says of itself. Estimators and measures come with their fingerprints."""

    path: Path
    start: int
    stop: int
    estimators: dict[str, str]
    measures: dict[str, str]
    data: str  # the fingerprint of the cell's own generator or error law

    def values(self, source: str) -> np.ndarray:
        """One measure's values: (estimators, replications)."""
        with reading(self.path), np.load(self.path) as file:
            return file[f"values{list(self.measures).index(source)}"]

    def totals(self) -> Totals:
        """Its sums. Where `bounded` is not given, `error` stands for all the replications."""
        with reading(self.path), np.load(self.path) as file:
            bounded = file.get("bounded", np.full(len(self.estimators), self.stop - self.start))
            return Totals(file["failures"], file["error"], file["signal"], bounded)


def cell_key(cell: Cell) -> str:
    """A name for the cell that is the same in any design, at any number of replications."""
    return _digest(sorted(_levels(cell).items()))[:20]


def write(folder: Path, cell: Cell, piece: Piece, fingerprints: dict[str, Any]) -> Saved:
    """Save a piece, with the fingerprints of its `estimators`, `measures` and `data`."""
    span: dict[str, Any] = {"start": piece.start, "stop": piece.stop}
    header = {"cell": _levels(cell), **span, **fingerprints}
    path = folder / _name(cell_key(cell), header)
    values: Any = {f"values{i}": piece.values[name] for i, name in enumerate(header["measures"])}
    text = json.dumps(header | {"device": device_name()}).encode()
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), **piece.totals._asdict(), **values)
    return Saved(path, **span, **fingerprints)


def inspect(path: Path, thoroughly: bool) -> Saved:
    """Read a piece's header, and if asked, test the checksums of the rest."""
    with reading(path), zipfile.ZipFile(path) as file:
        if thoroughly and (broken := file.testzip()):
            raise ValueError(f"its {broken} is damaged")
        header = json.loads(np.load(file.open("header.npy")).tobytes())
        if path.name != _name(_digest(sorted(header["cell"].items()))[:20], header):
            raise ValueError("it belongs to another cell or study")
        return Saved(path, *(header[field] for field in Saved._fields[1:]))


def chain(pieces: Iterable[Saved], estimator: str, sources: set[str], limit: int) -> list[Saved]:
    """The pieces that reach farthest from replication 0, without a gap and within the limit."""
    chains: dict[int, list[Saved]] = {0: []}
    for piece in sorted(pieces, key=lambda piece: (piece.start, piece.stop, piece.path)):
        usable = estimator in piece.estimators and sources <= piece.measures.keys()
        if usable and piece.start in chains and piece.stop <= limit:
            chains.setdefault(piece.stop, [piece])
    found = chains[max(chains)][:]
    while found and found[-1].start:
        found += chains[found[-1].start]
    return found[::-1]


def covered(pieces: Sequence[Saved]) -> int:
    """How many replications a chain holds."""
    return pieces[-1].stop if pieces else 0


def summary(
    pieces: Sequence[Saved],
    cell: Cell,
    names: Sequence[str],
    measures: Sequence[Measure],
    keep: bool,
) -> Summary:
    """Sum up as much as there is of each estimator. Those with equally much are paired."""
    figures, kept = {m.name: Figure.missing(len(names)) for m in measures}, {}
    chains = {
        source: [chain(pieces, name, {source}, cell.replications) for name in names]
        for source in dict.fromkeys(measure.source for measure in measures)
    }
    for source, each in chains.items():
        if keep:
            kept[source] = np.full((len(names), max(map(covered, chains["mse"]))), np.nan)
        for count in set(map(covered, each)) - {0}:
            rows = [row for row, own in enumerate(each) if covered(own) == count]
            accumulators = {
                m: accumulator_for(m, not cell.response.is_linear)
                for m in measures
                if m.source == source
            }
            for start, values in _aligned_values({names[row]: each[row] for row in rows}, source):
                for accumulator in accumulators.values():
                    accumulator.add(values)
                if keep:
                    kept[source][rows, start : start + values.shape[1]] = values
            for measure, accumulator in accumulators.items():
                figures[measure.name].fill(rows, figure_of(measure, accumulator))
    return Summary(figures, _totals(chains["mse"], names, cell.p), kept or None)


def _aligned_values(
    chains: dict[str, list[Saved]], source: str
) -> Iterator[tuple[int, np.ndarray]]:
    """The estimators' values, in stretches that end wherever one of their pieces does."""
    beginning = {name: {piece.start: piece for piece in own} for name, own in chains.items()}
    edges = sorted({0, *(piece.stop for own in chains.values() for piece in own)})
    current: dict[str, tuple[int, np.ndarray]] = {}
    for start, stop in itertools.pairwise(edges):
        fresh = {own[start].path: own[start] for own in beginning.values() if start in own}
        for piece in fresh.values():
            for name, row in zip(piece.estimators, piece.values(source), strict=True):
                if beginning.get(name, {}).get(start) is piece:
                    current[name] = start, row
        rows = (current[name] for name in chains)
        yield start, np.array([row[start - first : stop - first] for first, row in rows])


def _totals(chains: Sequence[list[Saved]], names: Sequence[str], p: int) -> Totals:
    size = len(names)
    totals = Totals(np.zeros(size, int), np.zeros((size, p)), np.zeros(size), np.zeros(size, int))
    users: dict[Path, tuple[Saved, list[int]]] = {}
    for row, own in enumerate(chains):
        for piece in own:
            users.setdefault(piece.path, (piece, []))[1].append(row)
    for piece, rows in users.values():
        places = [list(piece.estimators).index(names[row]) for row in rows]
        for whole, part in zip(totals, piece.totals(), strict=True):
            whole[rows] += part[places]
    return totals


def _levels(cell: Cell) -> dict[str, Any]:
    """Without those at a default, so that a factor added in a later version renames no cell."""
    levels = {name: level for name, level in cell.levels.items() if name not in _DEFAULTS}
    levels |= {name: x for name, x in cell.levels.items() if x != _DEFAULTS.get(name, x)}
    return {name: _plain(level) for name, level in levels.items()}


def _plain(level: Any) -> Any:
    if isinstance(level, float) and level.is_integer():
        return int(level)  # 1 and 1.0 are one level
    return f"{label(level)}()" if callable(level) else label(level)


def _name(key: str, header: dict[str, Any]) -> str:
    contents = _digest([list(header[part].items()) for part in ("estimators", "measures")])
    return f"{key}-{header['start']}-{header['stop']}-{contents[:10]}.npz"


def _digest(value: Any) -> str:
    return sha256(json.dumps(value).encode())
