"""A product of two tensors of blocks: as matrices for BLAS, or box by box where they are thin.

Blocks are multiplied where they lie, or first packed into larger matrices. Only lines of blocks
that have their gaps in the same places are merged, so no zero ever stands in for an absent entry.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.estimation import costs
from fiberfuse.estimation.grids import GridJoin
from fiberfuse.expression.program import Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Views, compact
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.runs import matches, spans, starts_of
from fiberfuse.kernels.loops.spec import LONGEST_RUN
from fiberfuse.methods.block_matrices import (
    Lines,
    Matrices,
    MatrixSide,
    packed_views,
)
from fiberfuse.recording import tables
from fiberfuse.recording.blocked import fastest_last, part_of, unscaled
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked
from fiberfuse.runtime.native import is_single

_WIDE = 256  # columns, from which on more of them gain nothing


class _Arrangement(NamedTuple):
    """One way to run the product as matrices. Product n is of `left[n]` and `right[n]`."""

    cost: float
    sides: tuple[Matrices, Matrices]
    left: Array
    right: Array


class BlockProduct:
    """Making it records nothing but what it takes to give both factors the join's sectors."""

    def __init__(
        self, recorder: Recorder, factors: Sequence[Blocked], join: GridJoin, indices: Indices
    ) -> None:
        self.recorder, self.indices = recorder, indices
        self.pattern, self.targets = join.result(indices)
        sides = []
        for tensor, inclusion, pattern, holders, paired in zip(
            factors, join.inclusions, (join.left, join.right), join.holders, join.pairs, strict=True
        ):
            is_used = np.bincount(paired, minlength=pattern.count) > 0
            part = BlockPattern(pattern.sectors, pattern.grid[:, is_used]), holders[is_used]
            used = part_of(recorder, tensor, inclusion, part, tensor.indices)
            sides.append((used, (np.cumsum(is_used) - 1).take(paired)))
        sides.sort(key=lambda side: -side[0].nnz)
        (self.left, self.lefts), (self.right, self.rights) = sides
        self.multiplies = join.multiplies
        self.cost = join.pair_count * costs.BOX + join.multiplies * costs.BOX_VALUE
        self.cost += sum(x.nnz * costs.STORE for x, _ in sides if x.scales is not None)
        self.arrangement: _Arrangement | None = None
        self.longest_run = self._terms_of_boxes()
        has_sums = not {*self.left.indices, *self.right.indices}.issubset(indices)
        is_plain_sum = not self.right.views.strides.any()
        if has_sums and len(self.targets) and not (is_plain_sum and self.is_accurate):
            self._try_matrices()

    def _terms_of_boxes(self) -> int:
        summed = [mode for mode, index in enumerate(self.left.indices) if index not in self.indices]
        terms = self.left.pattern.sizes[summed].prod(axis=0).take(self.lefts)
        return int(np.bincount(self.targets, terms).max(initial=0))

    @property
    def is_accurate(self) -> bool:
        return self.longest_run <= LONGEST_RUN or not is_single(self.recorder.dtype)

    def _try_matrices(self) -> None:
        left, right = MatrixSide.pair(self.left, self.right, self.indices)
        # A box takes one turn of its outermost loops for each term.
        turns = (
            self.multiplies
            * len(self.targets)
            / np.diff(self.pattern.offsets).take(self.targets).sum()
        )
        self.cost += turns * costs.OPERATION
        for packs in ((True, True), (False, True), (True, False), (False, False)):
            lying = [
                x.tensor.pattern.count for x, p in zip((left, right), packs, strict=True) if not p
            ]
            least = (
                max(lying, default=0) * costs.BLAS_CALL + self.multiplies * costs.BLAS_MULTIPLY / 2
            )
            if least >= self.cost and self.is_accurate:
                continue
            found = self._arranged(left, right, *packs)
            if found is None or (found.cost >= self.cost and self.is_accurate):
                continue
            rows, columns = (side.lines for side in found.sides)
            pairs = rows.take(found.left) * (columns.max() + 1) + columns.take(found.right)
            run = int(np.unique(pairs, return_counts=True)[1].max())
            if run <= LONGEST_RUN or not is_single(self.recorder.dtype):
                self.cost, self.arrangement, self.longest_run = found.cost, found, run

    def _arranged(
        self, left: MatrixSide, right: MatrixSide, packs_left: bool, packs_right: bool
    ) -> _Arrangement | None:
        order = (right if packs_left and not packs_right else left).sums
        sums = left.merged_sums if packs_left and packs_right else Lines.apart(left.sum_sizes)
        one, other = (
            left.matrices(packs_left, sums, order),
            right.matrices(packs_right, sums, order),
        )
        if one is None or other is None:
            return None
        lefts, rights = matches(one.sums, other.sums, len(sums.sizes))
        m, n, k = one.heights.take(lefts), other.heights.take(rights), one.depths.take(lefts)
        each = tables.matrix_costs(self.recorder, m, n, k) + costs.BLAS_CALL
        # Our own loops take products with one row or column.
        each += m * k * (n * (np.minimum(m, n) == 1) * costs.ROW_MULTIPLY)
        cost = float((each * one.batches.take(lefts)).sum()) + one.cost + other.cost
        return _Arrangement(cost, (one, other), lefts, rights)

    def record(self) -> Blocked:
        pattern = self.pattern
        if not pattern.count:
            return Blocked(self.left.buffer, self.indices, pattern, compact(pattern))
        out = self.recorder.buffer(pattern.nnz)
        views = (
            self._as_boxes(out)
            if self.arrangement is None
            else self._as_matrices(out, self.arrangement)
        )
        return Blocked(out, self.indices, pattern, views)

    def _as_boxes(self, out: int) -> Views:
        """The result keeps the larger factor's order, so that its inner loops are contiguous."""
        left, right = (unscaled(self.recorder, side) for side in (self.left, self.right))
        indices = self.indices
        loops = [*dict.fromkeys([*reversed(fastest_last(left)), *reversed(fastest_last(right))])][
            ::-1
        ]
        order = tuple([indices.index(index) for index in loops if index in indices])
        views = compact(BlockPattern(self.pattern.sectors, self.pattern.grid, order))
        by_target = np.argsort(self.targets, kind="stable")
        groups = starts_of(np.bincount(self.targets))
        table = np.zeros((len(by_target), 1 + len(loops), 4), np.int64)
        table[:, 0, 0], table[groups[:-1], 0, 0] = 1, 0
        result = Blocked(out, indices, self.pattern, views)
        parts = (result, self.targets), (left, self.lefts), (right, self.rights)
        for column, (tensor, paired) in enumerate(parts, start=1):
            blocks, places = paired.take(by_target), [1 + loops.index(i) for i in tensor.indices]
            table[:, 0, column] = tensor.views.offsets.take(blocks)
            table[:, places, column] = tensor.views.strides.take(blocks, axis=1).T
            table[:, places, 0] = tensor.pattern.sizes.take(blocks, axis=1).T
        tables.record_boxes(self.recorder, (out, left.buffer, right.buffer), table, groups)
        return views

    def _as_matrices(self, out: int, arrangement: _Arrangement) -> Views:
        """The result's blocks are views of the products, which accumulate in place."""
        _, (one, other), lefts, rights = arrangement
        classes = int(other.lines.max()) + 1
        keys, firsts, products = np.unique(
            one.lines.take(lefts) * classes + other.lines.take(rights), True, True
        )
        heights, widths = one.heights.take(lefts[firsts]), other.heights.take(rights[firsts])
        batches = one.batches.take(lefts[firsts])
        starts = starts_of(batches * heights * widths)

        # One row for each pair of matrices and cell of the batch, those of one result together.
        cells = spans(np.zeros_like(products), batches.take(products))
        rows = np.repeat(np.arange(len(products)), batches.take(products))
        order = np.lexsort((cells, products.take(rows)))
        rows, cells = rows.take(order), cells.take(order)
        a, b, c = lefts.take(rows), rights.take(rows), products.take(rows)
        table = np.empty((len(rows), tables.ADDS + 1), np.int64)
        m, n = heights.take(c), widths.take(c)
        table[:, tables.M], table[:, tables.N], table[:, tables.K] = m, n, one.depths.take(a)
        table[:, tables.LEFT] = one.offsets.take(a) + cells * one.batch_strides.take(a)
        table[:, tables.RIGHT] = other.offsets.take(b) + cells * other.batch_strides.take(b)
        table[:, tables.OUT], table[:, tables.OUT_LEADING] = starts.take(c) + cells * m * n, n
        table[:, tables.LEFT_LEADING] = one.leading.take(a)
        table[:, tables.RIGHT_LEADING] = other.leading.take(b)
        table[:, tables.LEFT_TRANSPOSED] = ~one.sums_last.take(a)
        table[:, tables.RIGHT_TRANSPOSED] = other.sums_last.take(b)
        table[:, tables.ADDS] = np.append(False, table[1:, tables.OUT] == table[:-1, tables.OUT])
        # BLAS's vectors run along the rows of a product, so these should be its longer side.
        by_columns = ((m > 1.5 * n) & (n < _WIDE)) @ (m * table[:, tables.K]) > m @ table[
            :, tables.K
        ] / 2
        recorder, record = (
            self.recorder,
            tables.record_transposed if by_columns else tables.record_matrices,
        )
        right = other.record(recorder, 0, self.right.nnz)
        if one.packing is None:
            record(recorder, (out, self.left.buffer, right), table)
        for start, stop in itertools.pairwise(() if one.packing is None else one.panels()):
            panel = table[(table[:, tables.LEFT] >= start) & (table[:, tables.LEFT] < stop)]
            panel[:, tables.LEFT] -= start
            record(recorder, (out, one.record(recorder, start, stop), right), panel)

        example = np.empty(self.pattern.count, np.int64)
        example[self.targets] = np.arange(len(self.targets))
        (row_class, row), (column_class, column) = (
            side.place_of(paired.take(example))
            for side, paired in ((one, self.lefts), (other, self.rights))
        )
        c = np.searchsorted(keys, row_class * classes + column_class)
        m, n = heights.take(c), widths.take(c)
        down, across = (np.ones_like(m), m) if by_columns else (n, np.ones_like(n))
        groups = (one.side.batch, m * n), (one.side.lines, down), (other.side.lines, across)
        offsets = starts.take(c) + row * down + column * across
        return packed_views(self.pattern, self.indices, offsets, groups)
