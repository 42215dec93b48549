"""A factor that lacks only some rows, laid out as an array so that no loop has to look for them.

Its partner gives up the entries that meet no row, so the zeros in the gaps are never read.
"""

from __future__ import annotations

import math

import numpy as np

from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.stretches import select, take
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Dense, Sparse, Stored, contiguous, narrowed

_LEAST_FILL = 0.25  # of the rows; an emptier copy would be mostly cache misses
_READS_PER_ROW = 3  # with fewer, copying the rows costs more than looking for them
_BYTES_PER_VALUE = 16  # of the copy and its positions


def filled_pair(recorder: Recorder, one: Stored, other: Stored) -> tuple[Stored, Stored] | None:
    """Two factors with the same product, of which one is dense; None if that would not pay."""
    job = recorder.job
    if not (job.replayed and isinstance(one, Sparse) and isinstance(other, Sparse)):
        return None
    if _pays(one, other, job.budget.for_a_shortcut):
        return _filled(recorder, one, other)
    if _pays(other, one, job.budget.for_a_shortcut):
        return _filled(recorder, other, one)[::-1]
    return None


def _pays(rows: Sparse, partner: Sparse, room: float) -> bool:
    """Only a look in the innermost loop costs more than the copy of the partner's values."""
    cells, order = math.prod(rows.shape), rows.pattern.mode_order
    return (
        _LEAST_FILL * cells <= rows.nnz < cells
        and rows.positions is None
        and _READS_PER_ROW * rows.shape[order[0]] <= partner.nnz
        and rows.indices[order[0]] == partner.indices[partner.pattern.mode_order[-1]]
        and _BYTES_PER_VALUE * max(cells / 2, partner.nnz) <= room
        and rows.statistics().full == order[1:]
        and not partner.statistics().full
    )


def _filled(recorder: Recorder, rows: Sparse, partner: Sparse) -> tuple[Dense, Sparse]:
    indices = tuple(rows.indices[mode] for mode in rows.pattern.mode_order)
    shape = tuple(rows.shape[mode] for mode in rows.pattern.mode_order)
    width = math.prod(shape[1:])
    stored = rows.words(indices[:1])[0][::width]
    array = contiguous(recorder.zeros(shape[0] * width), indices, shape)
    recorder.move_rows(array.buffer, stored, rows.buffer, width)
    present = np.zeros(shape[0], np.bool_)
    present[stored] = True
    meets = take(present, partner.words(indices[:1])[0])
    if not meets.all():
        order = partner.pattern.mode_order
        words = [select(word, meets) for word in partner.pattern.words(order)]
        pattern = Pattern.from_sorted_words(partner.shape, order, words, [False] * len(order))
        positions = partner.located(narrowed(np.flatnonzero(meets)))
        partner = Sparse(partner.buffer, partner.indices, pattern, positions)
    return array.transposed(rows.indices), partner
