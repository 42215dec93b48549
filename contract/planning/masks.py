"""The patterns of `onto` that a statement's terms may take as a further factor."""

from __future__ import annotations

from collections.abc import Iterator

from fiberfuse.estimation.outlines import affordable
from fiberfuse.estimation.statistics import Statistics, pattern_statistics, volume
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packing import indexed
from fiberfuse.job import Job

# Point groups and spins leave a larger share of the cells. There symmetry saves more than a mask.
_SPARSE_SHARE = 1 / 64


def masks_of(job: Job) -> Iterator[tuple[int, int, Statistics]]:
    """Each with its place among the outputs, and its source. A statement may be cut down to its
    mask only if nothing else wants the rest of it."""
    program = job.program
    read = {f.source for s in program.statements for f in s.factors} if any(job.onto) else ()
    for position, (source, onto) in enumerate(zip(program.outputs, job.onto, strict=True)):
        if onto is not None and source not in read and program.outputs.count(source) == 1:
            known = affordable(pattern_statistics(indexed(onto)), job.planning_bytes)
            if not isinstance(onto, PackedBlocks) or known.nnz < _SPARSE_SHARE * volume(onto.shape):
                yield position, source, known
