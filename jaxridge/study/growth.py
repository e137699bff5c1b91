"""Growing a saved study: what its folder already has, and whether that is still true."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from jaxridge.engine.identity import is_seen
from jaxridge.study.designs import own
from jaxridge.study.designs.cell import Cell, SavedFunction, label
from jaxridge.study.entrants import Entrants
from jaxridge.study.measuring import meter
from jaxridge.study.measuring.measures import Measure
from jaxridge.study.measuring.replication import kind_of
from jaxridge.study.measuring.summaries import Piece, Summary
from jaxridge.study.storage import pieces
from jaxridge.study.storage.folder import Folder, Manifest


class Growth:
    """A sweep's use of its folder, which it changes only after every saved piece is checked."""

    def __init__(self, folder: Folder, asked: Manifest, entrants: Entrants) -> None:
        self.folder, self._asked, self._entrants = folder, asked, entrants
        self._sources = {m.source: m for m in asked.measures if m.source == m.name}
        self._data = functools.cache(own.fingerprint)
        self._measured: dict[Any, str] = {}
        self.whole = folder.manifest_with(asked)
        self.damaged = folder.pass_over_damage(self.whole.design.cells)
        self.unseen: set[str] = set()  # what may have changed, for all we can tell
        unverified = []
        for cell in self.whole.design.cells:
            for piece in folder.pieces(cell)[:]:
                if names := self._unverifiable(cell, piece):
                    self.unseen |= names
                    folder.pieces(cell).remove(piece)
                    unverified.append(piece.path)
        for cell in asked.design.cells:
            self._fingerprints(cell, entrants.names)
        folder.write_manifest(self.whole)
        folder.set_aside(self.damaged, ".damaged")
        folder.set_aside(unverified, ".replaced")

    def cautions(self) -> Iterator[str]:
        """A sentence for each reason why saved work was done again."""
        for file in self.damaged:
            yield f"{file} was damaged, so it is set aside, and what was needed of it was run again"
        for name in sorted(self.unseen):
            yield (
                f"the saved results of {name!r} are set aside and what was needed was run again, "
                "as there is no telling whether it has changed: it is random without a seed, keeps "
                "a state, calls back into Python, or holds something such as a lock or an open file"
            )

    def missing(self, cell: Cell) -> list[tuple[int, list[str]]]:
        """Groups of estimators that lack replications, each after the first that they lack.

        One that will have to run again goes alone, so that no other's work is lost with its own.
        """
        saved, found = self.folder.pieces(cell), dict[tuple[int, str], list[str]]()
        for name, digest in self._fingerprints(cell, self._entrants.names)["estimators"].items():
            start = pieces.covered(pieces.chain(saved, name, set(self._sources), cell.replications))
            if start < cell.replications:
                found.setdefault((start, "" if is_seen(digest) else name), []).append(name)
        return [(start, names) for (start, _), names in found.items()]

    def save(self, cell: Cell, piece: Piece) -> None:
        """Add a piece to the folder."""
        self.folder.add(cell, piece, self._fingerprints(cell, piece.estimators))

    def summary(self, cell: Cell) -> Summary:
        """What was asked for of a cell that is complete."""
        saved = [p for p in self.folder.pieces(cell) if self._sources.keys() <= p.measures.keys()]
        return pieces.summary(
            saved, cell, self._entrants.names, self._asked.measures, self._asked.keep
        )

    def _fingerprints(self, cell: Cell, names: Sequence[str]) -> dict[str, Any]:
        by_name = self._entrants.in_cell(cell)
        return {
            "estimators": {name: self._entrants.fingerprint(by_name[name], cell) for name in names},
            "measures": {name: self._measure(m, cell) for name, m in self._sources.items()},
            "data": self._data(cell),
        }

    def _measure(self, measure: Measure, cell: Cell) -> str:
        key = measure.name, kind_of(cell)
        if key not in self._measured:
            self._measured[key] = meter.fingerprint(measure, cell)
        return self._measured[key]

    def _unverifiable(self, cell: Cell, piece: pieces.Saved) -> set[str]:
        """What the piece rests on that could not be seen through. What has changed is refused."""
        density = getattr(cell.distribution, "log_density", None)
        if isinstance(density, SavedFunction) or isinstance(cell.link, SavedFunction):
            return set()  # a model of the user's that this sweep was not given
        by_name, names = self._entrants.in_cell(cell), set()
        parts = [
            ("a rule", name, then, self._entrants.fingerprint(by_name[name], cell))
            for name, then in piece.estimators.items()
            if name in by_name
        ] + [
            ("a measure", name, then, self._measure(self._sources[name], cell))
            for name, then in piece.measures.items()
            if name in self._sources
        ]
        function: Any = cell.generator or cell.errors
        if not isinstance(function, SavedFunction):
            kind = "a generator" if cell.generator else "an error law"
            if not (cell.generator or cell.response.is_linear):
                kind, function = "a distribution or link", cell.response
            parts.append((kind, str(label(function)), piece.data, self._data(cell)))
        for kind, name, then, now in parts:
            if not is_seen(then):
                names.add(name)
            elif then != now:
                raise ValueError(
                    f"{self.folder.path} holds results of {kind} that has since changed ({name}); "
                    "give it another name, or choose another folder"
                )
        return names
