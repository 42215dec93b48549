"""Running a job in tiles, here or on an executor's workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.symmetry import Symmetry, generated
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.slicing.running import watching, workers_for
from fiberfuse.slicing.tasks import Finish, Part, Piece, SliceTask
from fiberfuse.tiling.choice import Source, Tiling
from fiberfuse.tiling.listing import tiles_of
from fiberfuse.tiling.programs import TILE
from fiberfuse.tiling.rounds import Prepare, TileRunner, TileWork, run_tiles
from fiberfuse.tiling.rows import in_rows
from fiberfuse.tiling.totals import as_operands, totals_of

_TASKS = 64  # for an executor. Each records its tiles anew.


class _Tasks:
    """As workers take them: each piece is one task on the whole sources."""

    tasks_per_piece = 1

    def __init__(self, tiling: Tiling, work: TileWork, sources: Sequence[Operand]) -> None:
        self.job, self.work, self.sources = tiling.job, work, sources
        self.peak_bytes = tiling.source_bytes + tiling.scratch_bytes
        self.room = tiling.job.budget.limit
        self.finish = Finish(work.dtype, None, self.room)

    def tasks(self, piece: Piece) -> Iterator[SliceTask]:
        parts = tuple([Part(source, ()) for source in range(len(self.sources))])
        tiles = self.work.tiles.between(piece.box[TILE].start, piece.box[TILE].stop)
        yield SliceTask(replace(self.work, tiles=tiles), parts, self.peak_bytes)

    def operand(self, part: Part) -> Operand:
        return self.sources[part.source]


class TiledRun:
    """It holds no values, but keeps the executables that its first run has made."""

    def __init__(self, tiling: Tiling, prepare: Prepare) -> None:
        self.tiling, self.prepare = tiling, prepare
        self.executables: dict[str, Any] = {}

    @property
    def peak_bytes(self) -> float:
        return self.tiling.peak_bytes

    @property
    def nbytes(self) -> int:
        held = [self.runner, *self.executables.values()] if self.executables else []
        return sum(x.nbytes for x in held)

    @computed_once
    def runner(self) -> TileRunner:
        tiling, (_, tile, parts, _) = self.tiling, self.tiling.programs
        job = replace(
            tiling.before,
            program=tile,
            onto=(None,) * len(tile.outputs),
            runs="many",
            converted=(),
            overlapping=(),
            budget=tiling.job.budget.beside(tiling.source_bytes),
            symmetries=tuple([_row_symmetry(tiling.sources[part.source]) for part in parts]),
        )
        work = TileWork(job, parts, totals_of(tiling.chain), tiles_of(tiling), job.threads)
        return TileRunner(self.prepare, work)

    def run(
        self, operands: Sequence[Operand], executor: Any = None, dry: bool = False
    ) -> list[Any]:
        """Of a `dry` run's results, only the patterns are right."""
        tiling, job, work = self.tiling, self.tiling.job, self.runner.work
        sources = self._sources(operands)
        with watching(job, len(work.tiles.weights), "tile") as progress:
            sums = self._sums(sources, executor, lambda count: progress(count, 0), dry)
        del sources
        is_dense = all(source.blocks is None for source in tiling.sources)
        totals = as_operands(work.totals, sums, job.working, is_dense)
        after = replace(job, program=tiling.programs.after, trees=None, as_written=None)
        return self._run("after", replace(after, spread=False, watched=False), [*operands, *totals])

    def _run(self, name: str, job: Job, operands: Sequence[Operand]) -> list[Any]:
        if name not in self.executables:
            self.executables[name] = self.prepare(job.on(operands), operands)
        results: list[Any] = self.executables[name].run(operands)
        return results

    def _sources(self, operands: Sequence[Operand]) -> list[Operand]:
        before, sources = self.tiling.before, self.tiling.sources
        if "before" not in self.executables:
            before = replace(
                before, onto=tuple([x.blocks and in_rows(x.blocks, x.leading) for x in sources])
            )
        results = self._run("before", before, operands)
        return [
            x if own.blocks else x.todense() if isinstance(x, SparseTensor) else np.asarray(x)
            for x, own in zip(results, sources, strict=True)
        ]

    def _sums(
        self, sources: Sequence[Operand], executor: Any, tick: Callable[[int], object], dry: bool
    ) -> Array:
        if executor is None:
            return self.runner.run(sources, tick, dry)
        tasks = _Tasks(self.tiling, self.runner.work, sources)
        tiles = range(len(tasks.work.tiles.weights))
        step = -(-len(tiles) // _TASKS)
        pieces = [Piece({TILE: tiles[start : start + step]}, None) for start in tiles[::step]]
        workers = workers_for(executor, partial(run_tiles, self.prepare, dry=dry))
        total = np.zeros((2, 1), tasks.finish.dtype)
        with closing(workers.results(tasks, pieces, lambda: None)) as results:
            for piece, (_, sums) in zip(pieces, results, strict=True):
                if isinstance(sums, MemoryError):
                    raise sums
                with np.errstate(all="ignore"):
                    total = total + sums
                tick(len(piece.box[TILE]))
        return total


def _row_symmetry(source: Source) -> Symmetry | None:
    """With the tiles' mode in place of the leading ones."""
    if (whole := source.symmetry) is None:
        return None
    rest = whole.on(range(source.leading, whole.ndim))
    generators = [((0, *[1 + axis for axis in axes]), sign) for axes, sign in rest.generators]
    return generated(1 + rest.ndim, tuple(generators))
