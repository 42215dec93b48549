"""Whether a job runs in tiles, and along which indices, from its operands' statistics alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.diagrams import permuted
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.expression.program import Statement
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.symmetry import Symmetry, trivial
from fiberfuse.job import Job
from fiberfuse.planning.lifting import lifted_operands
from fiberfuse.planning.planner import Planned, plan_in_best_form, plan_program
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.planning.symmetries import Symmetries
from fiberfuse.scheduling.footprint import foreseen_footprint
from fiberfuse.tiling.chains import Chain, chains_of
from fiberfuse.tiling.programs import Split, split

_LARGE = 2**22  # values of one intermediate; a smaller one is made whole
_SHRINKING = 3  # how many times larger than all that the tiles read it must be
_MOST_TILES = 2**24  # before symmetry, since all are listed
_LISTING_BYTES = 100  # for each that symmetry leaves
_MOST_ROWS = 2**20  # blocks of a source, once its tiled modes have a sector for each coordinate
_CACHED_VALUES = 2**18  # of each intermediate of a tile
_LIVE_INTERMEDIATES = 8
_SCATTER = 5.0  # nanoseconds, to add one value of a tile to its place in a total


class Source(NamedTuple):
    """A tensor from which the tiles take rows. Its symmetry leaves the `leading` modes alone."""

    leading: int
    blocks: BlockPattern | None  # None for an array
    symmetry: Symmetry | None
    nnz: float


class Tiling(NamedTuple):
    """A tile has a coordinate on each of some indices, and stands for its orbit under `symmetry`.

    Each intermediate has about `values` in one tile, whose passes over them take `cost`.
    """

    job: Job
    chain: Chain
    programs: Split
    before: Job
    sources: list[Source]
    extents: tuple[int, ...]
    symmetry: Symmetry
    values: float
    cost: float
    before_bytes: float

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.symmetry.orbit_counts(np.array(self.extents)[:, None])[0])

    @property
    def source_bytes(self) -> float:
        return self.job.itemsize * sum(source.nnz for source in self.sources)

    @property
    def scratch_bytes(self) -> float:
        """Each thread has a tile, as far as there is room."""
        each = _tile_bytes(self.job, self.values)
        room = (self.job.budget.limit - self.source_bytes) / each
        return max(int(min(self.job.threads, self.count, room)), 1) * each

    @property
    def peak_bytes(self) -> float:
        listing = _LISTING_BYTES * self.count
        return listing + max(self.before_bytes, self.source_bytes + self.scratch_bytes)


def _tile_bytes(job: Job, values: float) -> float:
    return _LIVE_INTERMEDIATES * values * job.itemsize


def may_tile(job: Job) -> bool:
    """By the program alone."""
    if len(job.program.statements) < 2 or job.nested or job.streamed or job.tiled:
        return False
    large = any(
        volume(statement.shape) >= _least_values(job) for statement in job.program.statements
    )
    return large and job.blas and is_automatic(job.optimize)


def _least_values(job: Job) -> float:
    return min(_LARGE, job.budget.limit / _tile_bytes(job, 1))


def plan_tiles(job: Job, operands: Sequence[Statistics]) -> Tiling | None:
    """None if no intermediate is large, or if none can be had in tiles of blocks or arrays."""
    if not may_tile(job) or not (chains := list(chains_of(job.program, _least_values(job)))):
        return None
    if any(known.is_indexed for known in operands):
        operands = lifted_operands(replace(job, padding=False), operands) or operands
    if any(known.is_indexed or not known.nnz for known in operands):
        return None
    density = min(known.nnz / volume(known.shape) for known in operands)
    largest = density * max(volume(x.shape) for x in chains[0].statements.values())
    if largest < _least_values(job):
        return None
    symmetries = Symmetries(job.program, [known.symmetry for known in operands], (), False)
    rivals = [_estimate(job, chain, symmetries, density, largest) for chain in chains]
    if not (rivals := [x for x in rivals if volume(x.extents) <= _MOST_TILES]):
        return None
    best = min(rivals, key=lambda x: (x.peak_bytes > job.budget.limit, x.count * x.cost))
    read = density * sum(volume(x.shape) for x in _outputs(best.programs))
    if _SHRINKING * read > largest:
        return None
    if not any(statement.divisor for statement in best.programs.tile.statements):
        # Without a division, the chain may be written out in its readers and never made at all.
        whole = plan_in_best_form(job, operands).graph
        if max(known.nnz for known in whole.statistics) < min(_least_values(job), largest / 2):
            return None
    planned = plan_program(best.before, operands)
    sources = [_source(planned, best.programs, n) for n in range(len(planned.graph.outputs))]
    found = [source for source in sources if source is not None]
    if len(found) < len(sources):
        return None
    return best._replace(sources=found, before_bytes=foreseen_footprint(planned).first_run_bytes)


def _outputs(programs: Split) -> list[Statement]:
    before = programs.before
    return [before.statements[source - len(before.operand_names)] for source in before.outputs]


def _estimate(
    job: Job, chain: Chain, symmetries: Symmetries, density: float, largest: float
) -> Tiling:
    programs, groups = split(job.program, chain, symmetries.of_sources), set()
    for reader in chain.readers:
        tiled, diagram = chain.indices_of(reader), symmetries.diagrams[reader.number]
        group = trivial(len(tiled))
        if diagram is not None:
            colours = [i if i in reader.free else i in tiled for i in diagram.indices]
            modes = [diagram.indices.index(index) for index in tiled]
            group = diagram.group.keeping(colours).on(modes, signed=False)
        groups.add(group)
    extents = tuple([reader.term.extents[index] for index in tiled])
    values, shapes = max(largest / volume(extents), 1.0), [x.shape for x in _outputs(programs)]
    read = density * sum(volume(shapes[x.source][len(x.slots) :]) for x in programs.parts)
    passes = sum(len(x.terms + x.divisor) + 1 for x in programs.tile.statements)
    order = max(len(x.indices) for x in programs.tile.statements) - 1
    blocks = min(density ** min(1 - order, 0), values)  # as under a point group
    rows = blocks * (values / blocks) ** (1 - 1 / max(order, 1))
    each = costs.BOX_VALUE + 2 * costs.STORE * (values > _CACHED_VALUES)
    cost = passes * (values * each + rows * costs.BOX_ROW / 2 + (1 + blocks) * costs.BOX)
    outputs = [programs.tile.statements[x - len(programs.parts) - 1] for x in programs.tile.outputs]
    scattered = sum(volume(x.shape[1:]) for x in outputs)
    values, cost = max(values, scattered), cost + read * costs.STREAM + scattered * _SCATTER
    count = len(programs.before.outputs)
    before = replace(
        job,
        program=programs.before,
        dtype=job.working,
        form="values",
        onto=(None,) * count,
        drop_tol=None,
        trees=None,
        as_written=None,
        spread=False,
        watched=False,
        tiled=True,
    )
    symmetry = group if len(groups) == 1 else trivial(len(extents))
    return Tiling(job, chain, programs, before, [], extents, symmetry, values, cost, 0.0)


def _source(planned: Planned, programs: Split, number: int) -> Source | None:
    """None if it is neither blocks nor an array, or has too many rows of blocks."""
    (node, held), indices = planned.graph.outputs[number]
    known = planned.graph.statistics[node]
    leading = next(len(part.slots) for part in programs.parts if part.source == number)
    if known.blocks is None:
        return Source(leading, None, None, known.nnz) if known.dense else None
    blocks = known.blocks.permuted([held.index(index) for index in indices])
    if blocks.sizes[:leading].prod(axis=0, dtype=float).sum() > _MOST_ROWS:
        return None
    symmetry = permuted(known.symmetry, held, indices)
    if symmetry:
        symmetry = symmetry.keeping([min(mode, leading) for mode in range(len(indices))])
    return Source(leading, blocks, symmetry or None, known.nnz)
