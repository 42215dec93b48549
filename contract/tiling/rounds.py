"""Running tiles a round at a time: on tapes where they can be, and else each as an ordinary job."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.tiling.listing import Tiles
from fiberfuse.tiling.programs import Part, with_tiles
from fiberfuse.tiling.rows import Rows
from fiberfuse.tiling.tapes import TileTape, tile_tape
from fiberfuse.tiling.totals import Total

Prepare = Callable[..., Any]

_RECORDED_BYTES = 2**29  # of the zeros on which a tape is recorded, and of its results' coordinates
_ROUND_BYTES = 2**22  # of results and of places in the sources
_ROUND_COST = 2e8  # nanoseconds on each thread, between two steps of a progress bar
_LONGEST_TILE = 2e8  # nanoseconds; Ctrl-C waits for a tile on a tape
_SHARED_TILE = 1e6  # nanoseconds, from which threads gain by sharing each operation


@dataclass(frozen=True, eq=False)
class TileWork:
    """Some tiles, with all that a worker needs for them but the sources."""

    job: Job
    parts: Sequence[Part]
    totals: Sequence[Total]
    tiles: Tiles
    threads: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the sums."""
        return np.promote_types(self.job.working, np.float64)


class _Series(NamedTuple):
    """The kinds from `first` to `stop`."""

    first: int
    stop: int
    tape: TileTape | None


class TileRunner:
    """It holds no values, but keeps the tapes and executables that its first run has made."""

    def __init__(self, prepare: Prepare, work: TileWork) -> None:
        self.prepare, self.work = prepare, work
        self.series: list[_Series] = []
        self.executables: dict[int, Any] = {}  # by kind

    @property
    def nbytes(self) -> int:
        held = [*self.executables.values(), *[x.tape for x in self.series if x.tape]]
        return sum(x.nbytes for x in (*held, *self.work.tiles))

    def run(
        self, sources: Sequence[Operand], tick: Callable[[int], object], dry: bool = False
    ) -> Array:
        """The sums, as `Total.add` has them. A `dry` run only finds which cells are reached."""
        work, dtype = self.work, self.work.job.working
        rows = [Rows(sources[source], slots) for source, slots in work.parts]
        rows.append(Rows(np.ones((), dtype), ()))
        self.series = self.series or [*self._recorded(rows)]
        sums = np.zeros((2, work.totals[-1].stop), work.dtype)
        for first, stop, tape in self.series:
            start, end = work.tiles.bounds[[first, stop]].tolist()
            step, scratches = 1, []
            if tape:
                size = tape.routine.spec.scratch_size
                scratches = [np.empty(size, dtype) for _ in range(self._members(tape))]
                step = self._round_length(tape, len(rows))
            for at in range(start, end, step if tape else end - start):
                tiles = work.tiles.between(at, min(at + step, end) if tape else end)
                kinds = work.tiles.bounds.searchsorted(at + tiles.bounds[:-1], "right") - 1
                if tape and self._on_tape(tape, rows, tiles, kinds - first, scratches, sums, dry):
                    tick(len(tiles.weights))
                else:
                    self._one_by_one(rows, tiles, kinds, sums, tick, dry)
        return sums

    def _recorded(self, rows: Sequence[Rows]) -> Iterator[_Series]:
        job, examples = self.work.job, self.work.tiles.examples
        patterns = [x.pattern(examples) for x in rows]
        nbytes = job.itemsize * sum(x.nnz for x in patterns)
        nbytes += 32 * examples.shape[1] * self.work.totals[-1].stop
        room = min(_RECORDED_BYTES, job.budget.for_planning())
        count = min(int(nbytes / room) + 1, examples.shape[1])
        for kinds in np.array_split(np.arange(examples.shape[1]), count):
            if tape := self._tape(rows, examples[:, kinds]):
                yield _Series(kinds[0], kinds[-1] + 1, tape if self._suits(tape) else None)
                continue
            for kind in kinds:
                tape = self._tape(rows, examples[:, [kind]]) if len(kinds) > 1 else None
                yield _Series(kind, kind + 1, tape if tape and self._suits(tape) else None)

    def _tape(self, rows: Sequence[Rows], examples: Array) -> TileTape | None:
        return tile_tape(self.prepare, self.work.job, [x.pattern(examples) for x in rows])

    def _suits(self, tape: TileTape) -> bool:
        are_few = len(self.work.tiles.weights) < 2 * self.work.threads
        return self._members(tape) > 0 and tape.cost < (_SHARED_TILE if are_few else _LONGEST_TILE)

    def _members(self, tape: TileTape) -> int:
        room = self.work.job.budget.limit / max(tape.routine.scratch_bytes, 1)
        return int(min(self.work.threads, room))

    def _round_length(self, tape: TileTape, inputs: int) -> int:
        """It does not depend on the memory that is free, so neither does the order of the sums."""
        values = sum(int(np.diff(cells.bounds).max()) for cells in tape.cells)
        each = min(_ROUND_BYTES / (16 * (2 * values + inputs)), _ROUND_COST / max(tape.cost, 1))
        return self.work.threads * (int(each / self.work.threads) + 1)

    def _on_tape(
        self,
        tape: TileTape,
        rows: Sequence[Rows],
        tiles: Tiles,
        kinds: Array,
        scratches: list[Array],
        sums: Array,
        dry: bool,
    ) -> bool:
        """False if a product has left the range or padding has met a NaN."""
        results = [] if dry else tape.run(rows, tiles, kinds, scratches)
        if results is None:
            return False
        for number, (total, cells) in enumerate(zip(self.work.totals, tape.cells, strict=True)):
            at = 0
            for kind, start, stop in zip(kinds, tiles.bounds, tiles.bounds[1:], strict=False):
                coords = cells.coords[:, cells.bounds[kind] : cells.bounds[kind + 1]]
                size = (stop - start) * coords.shape[1]
                values = np.zeros(size) if dry else results[number][at : at + size]
                points, weights = tiles.points[:, start:stop], tiles.weights[start:stop]
                total.add(sums, points, weights, coords, values)
                at += size
        return True

    def _one_by_one(
        self,
        rows: Sequence[Rows],
        tiles: Tiles,
        kinds: Array,
        sums: Array,
        tick: Callable[[int], object],
        dry: bool,
    ) -> None:
        work = self.work
        job = replace(work.job, program=with_tiles(work.job.program, 1), threads=work.threads)
        for kind, start, stop in zip(kinds.tolist(), tiles.bounds, tiles.bounds[1:], strict=False):
            patterns = [x.pattern(tiles.points[:, [start]]) for x in rows]
            results: list[SparseTensor] = []
            for tile in range(start, stop):
                point, weight = tiles.points[:, [tile]], tiles.weights[[tile]]
                if not (dry and results):
                    parts = [
                        x.at(point, pattern) for x, pattern in zip(rows, patterns, strict=True)
                    ]
                    if kind not in self.executables:
                        self.executables[kind] = self.prepare(job, parts)
                    results = self.executables[kind].run(parts)
                for total, result in zip(work.totals, results, strict=True):
                    total.add(sums, point, weight, result.coords[1:], result.data)
                tick(1)


def run_tiles(prepare: Prepare, work: TileWork, *sources: Operand, dry: bool) -> Array:
    """On an executor's worker."""
    return TileRunner(prepare, work).run(sources, lambda _: None, dry)
