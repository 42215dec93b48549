"""What each method allocates for one stage."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fiberfuse.estimation.ledger import (
    KEY,
    POSITION,
    SORTING,
    Held,
    Ledger,
    key_bytes,
    level_bytes,
    sorting_bytes,
)
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.statistics import volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.methods.nest.multiway import restricted
from fiberfuse.planning.policy import NOTE_BYTES, Policy
from fiberfuse.planning.stages import Assignment, Schedule, Stage

_JOINING = 16  # bytes for each entry of the factors of a list or of blocks
_PAIRING = 44  # for each multiply of a list
_TILING = 8  # for each entry that goes into or comes out of dense blocks
_NUMBERING = 24  # for each that comes out, while its key is made and sorted


class Foreseen(NamedTuple):
    """A region as it will be scheduled, with better counts of its steps than its tree has."""

    network: Network
    tree: Tree
    schedule: Schedule
    nnz: Mapping[Tree, float]
    multiplies: Mapping[Tree, float]


class StageBytes:
    """Enters the stages of one region. `stored` has its factors and its stages' results."""

    def __init__(
        self,
        ledger: Ledger,
        region: Foreseen,
        stored: Mapping[Tree, Held],
        threads: int,
        term: int,
        policy: Policy,
    ) -> None:
        self.ledger, self.itemsize = ledger, ledger.itemsize
        self.stored, self.threads, self.term = stored, threads, term
        self.extents, self.nnz = region.network.extents, region.nnz
        self.multiplies, self.policy = region.multiplies, policy

    def enter(self, stage: Stage) -> Held:
        tree, nnz = stage.tree, self.nnz[stage.tree]
        indices = stage.order or tree.indices
        if stage.assignment is not None:
            return self.nest(stage.assignment)
        factors = [self.stored[child] for child in tree.children]
        if stage.method == "dense":
            if len(factors) == 2 and len(tree.step_indices) > len(indices):
                for factor in factors:
                    if not _is_matrix(factor, indices):
                        self.ledger.scratch(factor.nnz * self.itemsize, factor.indices, True)
            return self.ledger.store(nnz, indices, True, 0, self.term)
        self.join(factors)
        further_words = 3 * (key_bytes(self.shape(indices)) - KEY)
        if stage.method == "list":
            multiplies = max(self.multiplies[tree], nnz)
            self.ledger.scratch(
                multiplies * (_PAIRING + further_words - 3 * POSITION), tree.step_indices
            )
            self.ledger.recorded(multiplies * 3 * POSITION, tree.step_indices)
        else:
            for count, held in (*((f.nnz, f.indices) for f in factors), (nnz, indices)):
                self.ledger.scratch(count * _TILING, held)
                self.ledger.scratch(count * self.itemsize, held, True)
                self.ledger.recorded(count * POSITION, held)
            self.ledger.scratch(nnz * (_NUMBERING + further_words), indices)
        return self.ledger.store(nnz, indices, False, KEY * len(indices), self.term)

    def shape(self, indices: Iterable[str]) -> list[int]:
        return [self.extents[index] for index in indices]

    def join(self, factors: Sequence[Held]) -> None:
        """Keys are ranked by a sort where they are too many for a table."""
        shape = self.shape(i for i in factors[0].indices if factors[1:] and i in factors[1].indices)
        each = _JOINING
        if volume(shape) > 4 * sum(factor.nnz for factor in factors):
            each = sorting_bytes(shape) + 2 * key_bytes(shape)
        for factor in factors:
            self.ledger.scratch(factor.nnz * each, factor.indices)

    def nest(self, root: Assignment) -> Held:
        # A dense array is read where it lies unless its cells are used several times.
        copied = [
            self.stored[read.tree]
            for assignment in root.assignments()
            for read in assignment.reads
            if read.producer is None
            and self.reorder(read.tree, assignment)
            and not (
                self.stored[read.tree].dense
                and self.stored[read.tree].nnz > assignment.multiplies / 2
            )
        ]
        for assignment in root.assignments():
            self.workspace(assignment)
        self.notes(root)
        for factor in copied:
            self.ledger.scratch(factor.nnz * self.itemsize, factor.indices, True)
        indices, _, keyed, *_ = root.target
        nnz = self.nnz[root.tree]
        width = max(volume(self.extents[index] for index in indices[keyed:]), 1.0)
        shape = self.shape(indices[:keyed])
        # The threads' parts stand beside their concatenation.
        parts = nnz * (self.itemsize + 2 * key_bytes(shape) / width)
        if not keyed or root.loops[0] != indices[0]:
            parts = self.threads * (parts + nnz * (self.itemsize + sorting_bytes(shape) / width))
        # What a helper thread frees stays with its own arena.
        self.ledger.scratch(parts + nnz * self.itemsize * (self.threads > 1), indices)
        index_bytes = level_bytes(nnz / width, shape) / max(nnz, 1.0)
        held = self.ledger.store(nnz, indices, root.tree.size.dense, index_bytes, self.term)
        return held._replace(order=indices, on_tape=False)

    def notes(self, root: Assignment) -> None:
        """What a first run keeps so that later ones need not search."""
        keys = self.nnz[root.tree]
        dense = root.target.workspace in ("flagged", "listed")
        if dense and keys < self.policy.most_noted_keys:
            self.ledger.recorded(keys * NOTE_BYTES, root.target.indices)
        hits = 0.0
        for assignment in root.assignments():
            for index in set(assignment.loops[-1:]).difference(assignment.target.indices):
                spreads = [read.tree.size.spreads.get(index) for read in assignment.reads]
                fibers = sum(spread is not None and not spread.full for spread in spreads)
                hits += assignment.multiplies * (fibers == 2)
        self.ledger.recorded(min(hits, self.policy.most_noted_hits) * NOTE_BYTES, root.loops)

    def reorder(self, tree: Tree, reader: Assignment) -> bool:
        """Whether a nest needs a copy of the factor's values."""
        factor, order = self.stored[tree], restricted(reader.loops, tree)
        if factor.dense:
            return factor.order is None or factor.order[-1:] != order[-1:]
        shape = self.shape(order)
        if factor.order == order:
            if _merges_levels(order, reader):
                self.ledger.scratch(factor.nnz * 2 * key_bytes(shape), order)
                self.ledger.recorded(factor.nnz * 2 * POSITION, order)
            return False
        self.ledger.scratch(factor.nnz * (sorting_bytes(shape) - 2 * POSITION), order)
        self.ledger.recorded(factor.nnz * POSITION + level_bytes(factor.nnz, shape), order)
        self.ledger.now += 1
        return True

    def workspace(self, assignment: Assignment) -> None:
        indices, depth, keyed, kind, *_ = assignment.target
        extents = self.shape(indices)
        cell = volume(extents[max(keyed, depth) :]) * self.itemsize
        keys = volume(extents[depth:keyed])
        if kind in ("flagged", "listed"):
            nbytes = keys * (cell + 5)
        elif kind == "cell":
            nbytes = cell
        else:
            spreads = assignment.tree.size.spreads
            flushes = volume(spreads[index].distinct for index in indices[:depth])
            entries = self.nnz[assignment.tree] * self.itemsize / max(cell, 1.0)
            # Tables double as they grow, and the fullest flush holds far more than the mean.
            fullest = entries / math.sqrt(max(flushes, 1.0))
            nbytes = min(keys, fullest) * 2 * (cell + SORTING)
        self.ledger.scratch(self.threads * nbytes, indices[depth:], True)


def _merges_levels(order: Indices, reader: Assignment) -> bool:
    """Whether two neighbouring indices travel together, so that a level is built for both."""
    held = [reader.target.indices, *(read.tree.indices for read in reader.reads)]
    return any(
        all((one in indices) == (other in indices) for indices in held)
        for one, other in itertools.pairwise(order)
    )


def _is_matrix(factor: Held, kept: Indices) -> bool:
    """Whether BLAS can take a dense factor as it lies: its summed modes are together at one end."""
    if factor.order is None:
        return len(factor.indices) <= 2
    return len(list(itertools.groupby(index in kept for index in factor.order))) <= 2
