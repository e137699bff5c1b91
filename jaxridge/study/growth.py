"""Growing a saved study: what its folder already has, and whether that is still true."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from jaxridge.study.designs import own
from jaxridge.study.designs.cell import Cell, SavedFunction
from jaxridge.study.entrants import Field
from jaxridge.study.measuring import meter
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.replication import kind_of
from jaxridge.study.measuring.summaries import Piece, Summary
from jaxridge.study.storage import pieces
from jaxridge.study.storage.folder import Folder, Manifest


class Growth:
    """One sweep's dealings with its folder, which it changes only once all is found in order."""

    def __init__(self, folder: Folder, asked: Manifest, field: Field) -> None:
        self.folder, self._asked, self._field = folder, asked, field
        self._sources = {m.source: m for m in asked.measures if m.source == m.name}
        self._data = functools.cache(own.fingerprint)
        self._measured: dict[Any, str] = {}
        self.whole = folder.manifest_with(asked)
        self.damaged = folder.pass_over_damage(self.whole.design.cells)
        for cell in self.whole.design.cells:
            if changed := next(self._changes(cell), None):
                raise ValueError(
                    f"{folder.path} holds results of {changed}; give it another name, or choose "
                    "another folder"
                )
        for cell in asked.design.cells:
            self._fingerprints(cell, field.names)
        folder.write_manifest(self.whole)
        folder.set_aside(self.damaged)

    def missing(self, cell: Cell) -> dict[int, list[str]]:
        """The estimators that lack replications, by the first that they lack."""
        saved, found = self.folder.pieces(cell), dict[int, list[str]]()
        for name in self._field.names:
            chain = pieces.chain(saved, name, set(self._sources), cell.replications)
            if pieces.reach(chain) < cell.replications:
                found.setdefault(pieces.reach(chain), []).append(name)
        return found

    def save(self, cell: Cell, piece: Piece) -> None:
        """Add a piece to the folder."""
        self.folder.add(cell, piece, self._fingerprints(cell, piece.estimators))

    def summary(self, cell: Cell) -> Summary:
        """What was asked for of a cell that is complete."""
        saved = [p for p in self.folder.pieces(cell) if self._sources.keys() <= p.measures.keys()]
        return pieces.summary(
            saved, cell, self._field.names, self._asked.measures, self._asked.keep
        )

    def _fingerprints(self, cell: Cell, names: Sequence[str]) -> dict[str, Any]:
        lineup = self._field.lineup(cell)
        return {
            "estimators": {name: self._field.fingerprint(lineup[name], cell) for name in names},
            "measures": {name: self._measure(m, cell) for name, m in self._sources.items()},
            "data": self._data(cell),
        }

    def _measure(self, measure: Measure, cell: Cell) -> str:
        key = measure.name, kind_of(cell)
        if key not in self._measured:
            self._measured[key] = meter.fingerprint(measure, cell)
        return self._measured[key]

    def _changes(self, cell: Cell) -> Iterator[str]:
        """Whatever computes something else now than when a piece of this cell was saved."""
        function = cell.generator or cell.errors
        for piece in self.folder.pieces(cell):
            lineup = self._field.lineup(cell)
            for name in piece.estimators.keys() & lineup.keys():
                if piece.estimators[name] != self._field.fingerprint(lineup[name], cell):
                    yield f"a rule that has since changed ({name})"
            for name in piece.measures.keys() & self._sources.keys():
                if piece.measures[name] != self._measure(self._sources[name], cell):
                    yield f"a measure that has since changed ({name})"
            if not isinstance(function, SavedFunction) and piece.data != self._data(cell):
                kind = "a generator" if cell.generator else "an error law"
                yield f"{kind} that has since changed"
