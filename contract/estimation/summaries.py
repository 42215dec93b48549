"""Stand-ins for patterns of too many blocks to plan with, as triples have under spin and D2h.

The grid leaves out the point group, whose laws say what share of its cells is stored. Only a plan
on specs sees such a pattern, and nothing ever runs on one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from fiberfuse.estimation.folding import folded
from fiberfuse.estimation.laws import LABEL_BITS, Labels, Laws
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.conservation import Conservation
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packing import symmetric_blocks
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.runtime.lazy import computed_once

_TOLERANCE = 0.02  # of a summary's count, which takes irreps and other labels as independent


class Summary(BlockPattern):
    def __init__(self, blocks: BlockPattern, laws: Laws) -> None:
        super().__init__(blocks.sectors, blocks.grid, blocks.mode_order)
        self.laws = laws

    @computed_once
    def nnz(self) -> int:
        return round(float(self.sizes.prod(axis=0, dtype=np.float64).sum()) * self.laws.share)

    @computed_once
    def fingerprint(self) -> bytes:
        plain = BlockPattern(self.sectors, self.grid, self.mode_order)
        return hashlib.sha256(plain.fingerprint + repr(self.laws).encode()).digest()

    def permuted(self, axes: Sequence[int]) -> Summary:
        return Summary(super().permuted(axes), self.laws.on(axes))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a summary would be read back as the pattern that it is not")


class PackedSummary(PackedBlocks):
    def __init__(self, whole: Summary, symmetry: Symmetry, nnz: int) -> None:
        self.whole, self.symmetry, self.nnz, self.side = whole, symmetry, nnz, 0
        self.shape, self.ndim, self.mode_order = whole.shape, whole.ndim, whole.mode_order
        self.tiles = Summary(folded(whole, symmetry)[1], whole.laws)


def laws_of(pattern: Any) -> Laws:
    return pattern.laws if isinstance(pattern, Summary) else Laws((None,) * pattern.ndim)


def stored_share(pattern: BlockPattern) -> float:
    return pattern.laws.share if isinstance(pattern, Summary) else 1.0


def summary_of(law: Conservation, symmetry: Symmetry) -> Summary | PackedSummary:
    """Irreps that laws cannot stand for stay in the grid."""
    whole = _with_laws(law, symmetry) or Summary(law.blocks(), Laws((None,) * len(law.labels)))
    if not symmetry:
        return whole
    whole = Summary(symmetric_blocks(whole, symmetry), whole.laws)
    return PackedSummary(whole, symmetry, law.count(symmetry))


def _with_laws(law: Conservation, symmetry: Symmetry) -> Summary | None:
    irreps, total, others = [np.zeros(len(own), np.int64) for own in law.labels], 0, []
    bits = 0
    for column, rule in enumerate(law.rules):
        found = np.concatenate([own[:, column] for own in (*law.labels, law.total)])
        width = int(found.max()).bit_length()
        if rule != "xor" or found.min() < 0 or bits + width > LABEL_BITS:
            others.append(column)
            continue
        irreps = [x | own[:, column] << bits for x, own in zip(irreps, law.labels, strict=True)]
        total, bits = total | int(law.total[0, column]) << bits, bits + width
    modes = [*map(Labels.of, irreps)]
    if not bits or any(modes[mode] != modes[first] for mode, first in enumerate(symmetry.ties)):
        return None
    summary, exact = (
        Summary(law.of_columns(others).blocks(), Laws.conserving(modes, total)),
        law.count(),
    )
    return summary if abs(summary.nnz - exact) <= _TOLERANCE * exact else None
