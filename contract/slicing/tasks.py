"""The work of a statement as tasks, one for each slice, grouped by the piece that they add to."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fiberfuse.expression import Statement
from fiberfuse.expression.inlining import composed
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.values import narrowed
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.slicing.block_parts import BlockPart
from fiberfuse.slicing.cuts import StatementSlices, boxes
from fiberfuse.slicing.joining import added
from fiberfuse.slicing.parts import EntryPart, located_part, part_of
from fiberfuse.slicing.programs import term_job
from fiberfuse.thinning import without_small_entries

Box = Mapping[str, range]


class Part(NamedTuple):
    """Names a part of a source, so that tasks which read the same one can share it."""

    source: int
    ranges: tuple[range | None, ...]


class SliceTask(NamedTuple):
    """`parts` are the slice's operands."""

    job: Any  # a `Job`, or else a dataclass with its `threads` and `dtype`
    parts: tuple[Part, ...]
    peak_bytes: float


class Finish(NamedTuple):
    """Makes a piece of its tasks' results."""

    dtype: np.dtype[Any]
    drop_tol: float | None
    limit: float

    def __call__(self, partials: Iterable[Any]) -> Any:
        piece = added(partials, self.limit)
        if piece.dtype != self.dtype:
            with np.errstate(over="ignore"):
                piece = _narrowed(piece, self.dtype)
        if self.drop_tol is None:
            return piece
        if isinstance(piece, np.ndarray) and not piece.flags.writeable:
            piece = piece.copy()
        return without_small_entries(piece, self.drop_tol, keeps_pattern=False)


def _narrowed(values: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(values, SparseTensor):
        return wrap(values.pattern, narrowed(values.data, dtype))
    return narrowed(np.asarray(values), dtype)


class Piece(NamedTuple):
    """With `onto`, a piece is the values on that `part` of the pattern."""

    box: Box
    part: EntryPart | BlockPart | None

    @property
    def onto(self) -> AnyPattern | None:
        return None if self.part is None else self.part.pattern


class Work:
    """The job has the form that the slices' results take."""

    def __init__(
        self,
        job: Job,
        statement: Statement,
        slices: StatementSlices,
        sources: Mapping[int, Operand],
        onto: AnyPattern | None,
        finish: Finish,
    ) -> None:
        self.job, self.statement, self.slices = job, statement, slices
        self.sources, self.onto, self.finish = sources, onto, finish
        self.budget = slices.budget  # of a slice; it shrinks if the result outgrows its estimate
        self.tasks_per_piece = sum(term.parts for term in slices.terms)

    @property
    def peak_bytes(self) -> float:
        return max(term.peak_bytes for term in self.slices.terms)

    @property
    def room(self) -> float:
        return self.slices.shared_budget.limit

    def piece(self, box: Box) -> Piece:
        if self.onto is None:
            return Piece(box, None)
        return Piece(box, located_part(self.onto, [box.get(i) for i in self.statement.indices]))

    def ranges(self, box: Box) -> list[range]:
        pairs = zip(self.statement.indices, self.statement.shape, strict=True)
        return [box.get(index, range(extent)) for index, extent in pairs]

    def tasks(self, piece: Piece) -> Iterator[SliceTask]:
        for term, slices in zip(self.statement.terms, self.slices.terms, strict=True):
            budget = self.budget.inside_a_slice(slices.outside_bytes)
            vouched = slices.trusted and slices.peak_bytes <= self.budget.limit
            for box in boxes(slices.cuts):
                box.update(piece.box)
                parts = []
                for factor in self.statement._replace(terms=(term,)).factors:
                    cuts = factor.cuts or (None,) * len(factor.indices)
                    ranges = tuple(map(composed, cuts, map(box.get, factor.indices)))
                    parts.append(Part(factor.source, ranges))
                cut = term._replace(extents={**term.extents, **{i: len(r) for i, r in box.items()}})
                job = term_job(self.job, self.statement, cut, slices.tree, piece.onto, budget)
                # A slice that is a whole piece can drop entries as it makes them.
                whole = self.tasks_per_piece == 1 and job.dtype == self.finish.dtype
                drop_tol = self.finish.drop_tol if whole and self.slices.keyed else None
                job = replace(job, nested=True, vouched=vouched, drop_tol=drop_tol)
                yield SliceTask(job, tuple(parts), slices.peak_bytes)

    def operand(self, part: Part) -> Operand:
        return part_of(self.sources[part.source], part.ranges)


# Given a task's job and then its operands, gives its result.
RunSlice = Callable[..., Any]
# Each piece in order, with its values or else its MemoryError.
Results = Generator[tuple[Piece, Any], None, None]


class Tasks(Protocol):
    """What workers need of the work. Tasks of `peak_bytes` each share the `room`."""

    job: Job
    finish: Finish
    tasks_per_piece: int

    @property
    def peak_bytes(self) -> float: ...

    @property
    def room(self) -> float: ...

    def tasks(self, piece: Piece) -> Iterator[SliceTask]: ...

    def operand(self, part: Part) -> Operand: ...


class Workers(Protocol):
    def results(self, work: Tasks, pieces: Iterable[Piece], tick: Callable[[], object]) -> Results:
        """Every task ticks once. Closing the results cancels the tasks that have not started."""
