"""Running a job in tiles, here or on an executor's workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.formats.keys import Array
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.slicing.running import watching, workers_for
from fiberfuse.slicing.tasks import Finish, Part, Piece, SliceTask
from fiberfuse.tiling import programs
from fiberfuse.tiling.choice import Tiling
from fiberfuse.tiling.rounds import Series, series_of
from fiberfuse.tiling.rows import Rows, in_rows

Prepare = Callable[..., Any]

_TASKS = 64  # for an executor. Each records its rounds anew.


class _Total(NamedTuple):
    """A reader's result. Tiles give its `modes` the coordinates in `slots`, and keep the others."""

    shape: tuple[int, ...]
    modes: tuple[int, ...]
    slots: tuple[int, ...]
    is_summed: bool  # over the tiles of a round, by their program


@dataclass(frozen=True, eq=False)
class Rounds:
    """Some rounds of one series, with all that a worker needs for them but the sources."""

    job: Job
    parts: Sequence[programs.Part]
    totals: Sequence[_Total]
    series: Series
    threads: int
    dtype: np.dtype[Any]


def run_rounds(
    prepare: Prepare,
    rounds: Rounds,
    *sources: Operand,
    executables: dict[Any, Any] | None = None,
    tick: Callable[[], object] = lambda: None,
    dry: bool = False,
) -> Array:
    """Two rows: the cells of all totals, and how often each was reached.

    A `dry` run gets only the second right, for which the first round's results stand for all.
    """
    executables = {} if executables is None else executables
    points, weights, runs = rounds.series
    rows = [(Rows(sources[source], len(slots)), list(slots)) for source, slots in rounds.parts]
    if not all(own.has_single_blocks for own, _ in rows):
        runs = np.ones(runs.sum(), np.int64)
    patterns = [own.pattern(points[0][slots], runs) for own, slots in rows]
    sums = [np.zeros((2, *total.shape), rounds.dtype) for total in rounds.totals]
    results: list[Operand] = []
    for tiles, counts in zip(points, weights, strict=True):
        if not (dry and results):
            parts = [own.at(tiles[at], x) for (own, at), x in zip(rows, patterns, strict=True)]
            parts.append(counts.astype(rounds.job.working))
            if rounds not in executables:
                executables[rounds] = prepare(replace(rounds.job, threads=rounds.threads), parts)
            results = executables[rounds].run(parts)
        for total, into, result in zip(rounds.totals, sums, results, strict=True):
            _add(into, total, tiles, counts, result)
        tick()
    return np.concatenate([x.reshape(2, -1) for x in sums], axis=1)


def _add(into: Array, total: _Total, tiles: Array, weights: Array, result: Operand) -> None:
    reached: Any = 1
    if isinstance(result, SparseTensor):
        if total.shape:
            reached = result.with_data(np.ones(result.nnz)).todense()
        result = result.todense()
    with np.errstate(all="ignore"):
        if total.is_summed:
            into[0] += result
            into[1] += reached
            return
        values = result.astype(into.dtype)
        # In real arithmetic, which makes no NaN of an infinity.
        for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
            np.multiply(part.T, weights, out=part.T)
        places = np.zeros(len(weights), int), *tiles[[*total.slots]]
        for target, added in zip(into[:, None], (values, reached), strict=True):
            leading = np.moveaxis(
                target, [1 + m for m in total.modes], range(1, 1 + len(total.modes))
            )
            np.add.at(leading, places, added)


class _Tasks:
    """As workers take them: each piece is one task on the whole sources."""

    tasks_per_piece = 1

    def __init__(
        self, tiling: Tiling, rounds: Sequence[Rounds], sources: Sequence[Operand]
    ) -> None:
        self.job, self.rounds, self.sources = tiling.job, rounds, sources
        self.peak_bytes = tiling.source_bytes + tiling.round_bytes
        self.room = tiling.job.budget.limit
        self.finish = Finish(rounds[0].dtype, None, self.room)

    def tasks(self, piece: Piece) -> Iterator[SliceTask]:
        parts = tuple([Part(source, ()) for source in range(len(self.sources))])
        yield SliceTask(self.rounds[piece.box[programs.TILE].start], parts, self.peak_bytes)

    def operand(self, part: Part) -> Operand:
        return self.sources[part.source]


class TiledRun:
    """It holds no values, but keeps the executables that its first run has made."""

    def __init__(self, tiling: Tiling, prepare: Prepare) -> None:
        self.tiling, self.prepare = tiling, prepare
        self.executables: dict[Any, Any] = {}
        self.rounds: list[Rounds] = []

    @property
    def peak_bytes(self) -> float:
        return self.tiling.peak_bytes

    @property
    def nbytes(self) -> int:
        tiles = sum(x.series.points.nbytes + x.series.weights.nbytes for x in self.rounds)
        return tiles + sum(executable.nbytes for executable in self.executables.values())

    def run(
        self, operands: Sequence[Operand], executor: Any = None, dry: bool = False
    ) -> list[Any]:
        """Of a `dry` run's results, only the patterns are right."""
        tiling, job = self.tiling, self.tiling.job
        self.rounds = self.rounds or [*self._all_rounds()]
        sources = self._sources(operands)
        total = np.zeros((2, 1), self.rounds[0].dtype)
        with watching(job, sum(len(x.series.points) for x in self.rounds), "round") as progress:
            for part in self._sums(sources, executor, lambda count: progress(count, 0), dry):
                with np.errstate(all="ignore"):
                    total = total + part
        del sources
        sums = [*self._totals(total, is_dense=all(x.blocks is None for x in tiling.sources))]
        after = replace(job, program=tiling.programs.after, trees=None, as_written=None)
        return self._run("after", replace(after, spread=False, watched=False), [*operands, *sums])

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
    ) -> Iterator[Array]:
        run = partial(run_rounds, self.prepare, dry=dry)
        if executor is None:
            for rounds in self.rounds:
                yield run(rounds, *sources, executables=self.executables, tick=partial(tick, 1))
            return
        pieces = [Piece({programs.TILE: range(n, n + 1)}, None) for n in range(len(self.rounds))]
        tasks = _Tasks(self.tiling, self.rounds, sources)
        with closing(workers_for(executor, run).results(tasks, pieces, lambda: None)) as results:
            for rounds, (_, sums) in zip(self.rounds, results, strict=True):
                if isinstance(sums, MemoryError):
                    raise sums
                tick(len(rounds.series.points))
                yield sums

    def _all_rounds(self) -> Iterator[Rounds]:
        tiling, (_, tile, parts, _) = self.tiling, self.tiling.programs
        totals, symmetries = [], []
        for reader in tiling.chain.readers:
            tiled, free = tiling.chain.indices_of(reader), reader.free
            modes = tuple([mode for mode, index in enumerate(free) if index in tiled])
            shape = tuple([reader.term.extents[index] for index in free])
            slots = tuple([tiled.index(free[mode]) for mode in modes])
            totals.append(_Total(shape, modes, slots, tiling.chain.is_summed(reader)))
        for leading, _, own, _ in (tiling.sources[part.source] for part in parts):
            symmetries.append(own and own.on([*range(leading)[-1:], *range(leading, own.ndim)]))
        job = replace(
            tiling.before,
            form="values" if any(source.blocks for source in tiling.sources) else "array",
            onto=(None,) * len(totals),
            runs="many",
            converted=(),
            overlapping=(),
            budget=tiling.job.budget.beside(tiling.source_bytes),
            tile_symmetries=tuple(symmetries),
        )
        found, wide = series_of(tiling), np.promote_types(job.dtype, np.float64)
        step = -(-sum(len(x.points) for x in found) // (_TASKS if tiling.job.spread else 1))
        for points, weights, runs in found:
            sized = replace(job, program=programs.with_tiles(tile, int(runs.sum())))
            for start in range(0, len(points), step):
                series = Series(points[start : start + step], weights[start : start + step], runs)
                yield Rounds(sized, parts, totals, series, job.threads, wide)

    def _totals(self, cells: Array, is_dense: bool) -> Iterator[Operand]:
        start = 0
        for shape, *_ in self.rounds[0].totals:
            start, some = start + np.prod(shape, dtype=int), cells[:, start:]
            values, reached = (row[: np.prod(shape, dtype=int)].reshape(shape) for row in some)
            with np.errstate(over="ignore"):
                values = values.astype(self.tiling.job.working)
            if is_dense or not shape:
                yield values
            else:
                yield SparseTensor.from_coo(np.nonzero(reached), values[reached != 0], shape)
