"""The algebra of terms: which columns each needs, so that none repeats what came before.

A term with the factors g and h spans four pieces: a constant, g's contrasts, h's contrasts and
their products, each times the term's numeric part. It gets columns for the pieces that are new.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from jaxridge.analysis.inputs.frames import require_size
from jaxridge.analysis.inputs.variables import Coding

Terms = Mapping[Hashable, tuple[Hashable, ...]]  # each term's name, and the keys of its variables
Codings = Mapping[Hashable, Coding]
Parts = dict[Hashable, bool]  # each variable's key, and whether its columns are the reduced ones


class Block(NamedTuple):
    """Neighbouring columns of a design: the products of its parts' columns, the first fastest."""

    term: Hashable
    parts: Parts
    start: int
    stop: int


def lay_out(terms: Terms, codings: Codings, intercept: bool, rows: int) -> list[Block]:
    """The blocks of a design, in order. ValueError if it would be too large."""
    spanned: set[frozenset[Hashable]] = {frozenset()} if intercept else set()
    blocks, width = [], 0
    for term, keys in terms.items():
        require_size(rows, _cells(keys, codings))
        optional = [key for key in keys if codings[key].contrasts is not None]
        choices = [([key], []) if key in optional else ([key],) for key in keys]
        pieces = [frozenset(itertools.chain(*choice)) for choice in itertools.product(*choices)]
        new = [piece for piece in pieces if piece not in spanned]
        spanned.update(new)
        for piece, full in _joined(new, optional):
            parts = {key: key in optional and key not in full for key in keys if key in piece}
            size = math.prod(len(codings[key].names(reduced)) for key, reduced in parts.items())
            blocks.append(Block(term, parts, width, width + size))
            width += size
        require_size(rows, width)
    return blocks


def _joined(pieces: list[frozenset], factors: list[Hashable]) -> list[tuple[frozenset, frozenset]]:
    """A piece with a factor's contrasts and the piece without them make one with all its levels."""
    joined: dict[frozenset, frozenset] = dict.fromkeys(pieces, frozenset())
    for factor in reversed(factors):
        for piece in [piece for piece in joined if factor in piece]:
            if joined.get(piece - {factor}) == joined[piece]:
                joined[piece] |= {factor}
                del joined[piece - {factor}]
    return sorted(joined.items(), key=lambda item: len(item[0]))


def _cells(keys: tuple[Hashable, ...], codings: Codings) -> int:
    return math.prod(len(codings[key].full_names) for key in keys)


def every_level(terms: Terms, codings: Codings, blocks: list[Block], intercept: bool) -> np.ndarray:
    """The matrix M for which `[1, X] @ M` has a column for every level and cell."""

    def numeric_part(keys: Parts | tuple[Hashable, ...]) -> frozenset[Hashable]:
        return frozenset(key for key in keys if codings[key].contrasts is None)

    alike = defaultdict(list)
    own: dict[Hashable, list[int]] = defaultdict(list)
    for block in [Block(None, {}, -1, 0)] * intercept + blocks:
        alike[numeric_part(block.parts)].append(block)
        own[block.term].extend(range(1 + block.start, 1 + block.stop))
    expanded = {term for term, keys in terms.items() if any(codings[k].is_factor for k in keys)}
    widths = [_cells(keys, codings) if t in expanded else len(own[t]) for t, keys in terms.items()]
    require_size(1 + blocks[-1].stop, sum(widths))

    inverses = {
        key: np.linalg.inv(np.insert(coding.contrasts, 0, 1, axis=1))
        for key, coding in codings.items()
        if coding.contrasts is not None
    }
    matrix = np.zeros((1 + blocks[-1].stop, sum(widths)))
    panels = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
    for (term, keys), panel in zip(terms.items(), panels, strict=True):
        if term not in expanded:
            panel[own[term], np.arange(len(own[term]))] = 1
            continue
        for block in alike[numeric_part(keys)]:
            if all(key in keys for key, reduced in block.parts.items() if reduced):
                panel[1 + block.start : 1 + block.stop] = _block_coefficients(
                    block, keys, codings, inverses
                )
    return matrix


def _block_coefficients(
    block: Block, keys: tuple[Hashable, ...], codings: Codings, inverses: dict[Hashable, np.ndarray]
) -> np.ndarray:
    """What a block's columns give to a term's full ones: a product over the variables of both.

    A factor's full columns are [1, reduced columns] @ inverse.
    """
    down = {key: axis for axis, key in enumerate(reversed(block.parts))}
    across = {key: len(down) + axis for axis, key in enumerate(reversed(keys))}
    operands: list = []
    for key in {**down, **across}:
        size = len(codings[key].full_names)
        if key not in down:
            operands += [inverses[key][0], [across[key]]]
        elif key not in across:
            operands += [np.ones(size), [down[key]]]
        else:
            factor = inverses[key][1:] if block.parts[key] else np.eye(size)
            operands += [factor, [down[key], across[key]]]
    product = np.einsum(*operands, list(range(len(down) + len(across))))
    return product.reshape(block.stop - block.start, _cells(keys, codings))
