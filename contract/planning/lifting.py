"""Blocks that hide in entry-wise operands, found once so that a whole program runs on them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fiberfuse.estimation.grids import MOST_LIFTED_ENTRIES, one_block
from fiberfuse.estimation.statistics import Statistics, block_statistics
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.block_search import covering_blocks, exact_blocks
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import closed_blocks
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.sectors import Sectors
from fiberfuse.job import Job

_LEAST_CELLS = 64  # of a block on average; the loops over smaller ones cost as much as a list
# Point groups and spins leave a larger share of the cells. Only there is a cover looked for.
_LEAST_DENSITY = 1 / 64
_NEARLY_FULL = 0.9  # the zeros of one block then cost less than looking for several


def lifted_operands(job: Job, operands: Sequence[Statistics]) -> list[Statistics] | None:
    """With blocks in place of the patterns that have them; None if the job is to keep to entries.

    Beside operands that are stored as blocks, any that are found serve. Otherwise every large
    operand must have them.
    """
    given = any(known.blocks for known in operands)
    large = [x for x in operands if x.is_indexed and x.nnz > MOST_LIFTED_ENTRIES]
    if not given and not (large and _has_products(job)):
        return None
    pads = not given and _may_pad(job)
    lifted = {}
    sectors: dict[int, Sectors] = {}  # by extent: those of the smaller operands are tried first
    for known in sorted(operands, key=lambda known: known.nnz * (1 if pads else -1)):
        is_large = known.nnz > MOST_LIFTED_ENTRIES
        blocks = None
        if known.is_indexed and known.pattern is not None and known.nnz:
            blocks = _cover(known.pattern, sectors) if pads else None
            blocks = blocks or _exact(known.pattern)
        if blocks is None and known.is_indexed and is_large and not given:
            return None
        lifted[known] = known if blocks is None else _lifted(blocks, known.packed)
    return [lifted[known] for known in operands]


def _lifted(blocks: BlockPattern, packed: PackedEntries | None) -> Statistics:
    """Zeros may have filled a block out, but not its image."""
    if packed and closed_blocks(blocks, packed.symmetry).nnz == blocks.nnz:
        return block_statistics(blocks, packed.symmetry)
    return block_statistics(blocks)


def _has_products(job: Job) -> bool:
    return any(term.factors[1:] for statement in job.program.statements for term in statement.terms)


def _may_pad(job: Job) -> bool:
    """Stored zeros would show in a result's pattern, unless that is fixed. The search for a cover
    takes several passes, which only a long job repays."""
    program, first = job.program, len(job.program.operand_names)
    shapes = [program.statements[source - first].shape for source in program.outputs]
    fixed = all(onto or not shape for onto, shape in zip(job.onto, shapes, strict=True))
    return (
        job.padding
        and not program.divides
        and job.runs == "many"
        and (fixed or job.form == "array")
    )


def _least_cells(pattern: Pattern) -> int:
    """A small operand would otherwise have a block for each entry."""
    return _LEAST_CELLS if pattern.nnz > MOST_LIFTED_ENTRIES else 2


def _exact(pattern: Pattern) -> BlockPattern | None:
    if "blocks" not in pattern.counts:
        pattern.counts["blocks"] = exact_blocks(pattern, _least_cells(pattern))
    found: BlockPattern | None = pattern.counts["blocks"]
    return found


def _cover(pattern: Pattern, sectors: dict[int, Sectors]) -> BlockPattern | None:
    """Operands that agree on their sectors need not be cut finer to meet."""
    density = pattern.nnz / math.prod(pattern.shape)
    if density >= _NEARLY_FULL:
        whole = one_block(pattern.shape)
        return BlockPattern(whole.sectors, whole.grid, pattern.mode_order)
    if density < _LEAST_DENSITY:
        return None
    known = [sectors[n] for n in pattern.shape] if sectors.keys() >= {*pattern.shape} else None
    blocks = covering_blocks(pattern, known)
    if blocks.nnz < blocks.count * _least_cells(pattern):
        return None
    sectors.update(zip(pattern.shape, blocks.sectors, strict=True))
    return blocks
