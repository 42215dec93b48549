"""The bytes of a nest: its workspaces, its copies of factors, its notes and its result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from fiberfuse.estimation.ledger import (
    KEY,
    POSITION,
    SORTING,
    Holding,
    Ledger,
    key_bytes,
    level_bytes,
    sorting_bytes,
)
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.assignments import Assignment
from fiberfuse.methods.nest.multiway import restricted
from fiberfuse.methods.nest.targets import dense_workspace_bytes
from fiberfuse.methods.stages import extents_in


def count_nest_bytes(
    ledger: Ledger, job: Job, root: Assignment, factors: Mapping[Tree, Holding], result: Statistics
) -> Holding:
    start = ledger.now
    copied = [
        factors[read.tree]
        for assignment in root.assignments()
        for read in assignment.reads
        if read.producer is None
        and _count_view(ledger, start, factors[read.tree], read.tree, assignment)
    ]
    extents = extents_in(factors)
    for assignment in root.assignments():
        nnz = result.nnz if assignment is root else assignment.tree.size.nnz
        nbytes = job.threads * workspace_bytes(assignment, nnz, extents, job.itemsize)
        ledger.scratch(nbytes, assignment.target.indices[assignment.target.depth :], replayed=True)
    _count_notes(ledger, job, root, result.nnz)
    for factor in copied:
        ledger.scratch(factor.known.nnz * job.itemsize, factor.indices, replayed=True)
    indices, _, keyed, *_ = root.target
    shape, width = result.shape[:keyed], max(volume(result.shape[keyed:]), 1.0)
    values, keys = result.nnz * job.itemsize, result.nnz / width
    # The threads' parts stand beside their concatenation. Keys of one word become levels at once.
    parts = values + keys * key_bytes(shape) * (1 if key_bytes(shape) <= KEY else 2)
    if not keyed or root.loops[0] != indices[0]:
        parts = job.threads * (2 * values + keys * (2 * key_bytes(shape) + sorting_bytes(shape)))
    # What a helper thread frees stays with its own arena.
    ledger.scratch(parts + values * (job.threads > 1), indices)
    held = ledger.store(result, indices, level_bytes(keys, shape))
    return held._replace(order=indices, on_tape=False)


def workspace_bytes(
    assignment: Assignment, nnz: float, extents: Mapping[str, int], itemsize: int
) -> float:
    """Of one thread, for an assignment that gives `nnz` entries in all."""
    indices, depth, keyed, kind, *_ = assignment.target
    shape = [extents[index] for index in indices]
    cell, keys = volume(shape[max(keyed, depth) :]) * itemsize, volume(shape[depth:keyed])
    if kind in ("flagged", "listed"):
        return dense_workspace_bytes(keys, cell)
    if kind == "cell":
        return cell
    flushes = volume(assignment.tree.size.spreads[index].distinct for index in indices[:depth])
    # Tables double as they grow, and the fullest flush holds far more than the mean.
    fullest = nnz * itemsize / max(cell, 1.0) / math.sqrt(max(flushes, 1.0))
    return min(keys, fullest) * 2 * (cell + SORTING)


def _count_notes(ledger: Ledger, job: Job, root: Assignment, keys: float) -> None:
    if root.target.workspace in ("flagged", "listed") and keys < notes.most_keys(job):
        ledger.recorded(keys * notes.NOTE_BYTES, root.target.indices)
    hits = 0.0
    for assignment in root.assignments():
        for index in set(assignment.loops[-1:]).difference(assignment.target.indices):
            spreads = [read.tree.size.spreads.get(index) for read in assignment.reads]
            fibers = sum(spread is not None and not spread.full for spread in spreads)
            hits += assignment.multiplies * (fibers == 2)
    ledger.recorded(min(hits, notes.most_hits(job)) * notes.NOTE_BYTES, root.loops)


def _count_view(
    ledger: Ledger, start: int, factor: Holding, tree: Tree, reader: Assignment
) -> bool:
    """Enter the levels that the nest builds for a factor, and say whether it copies the values.

    Views are sorted one at a time from the moment `start`, but not in this order.
    """
    nnz, order = factor.known.nnz, restricted(reader.loops, tree)
    if factor.known.dense:
        # An array is read where it lies unless its cells are used several times.
        strided = factor.order is None or factor.order[-1:] != order[-1:]
        return strided and nnz <= reader.multiplies / 2
    shape = [factor.known.shape[factor.indices.index(index)] for index in order]
    if factor.order == order:
        if _merges_levels(order, reader):
            ledger.scratch(nnz * 2 * key_bytes(shape), order)
            ledger.recorded(nnz * 2 * POSITION, order)
        return False
    ledger.scratch(nnz * (sorting_bytes(shape) - 2 * POSITION), order)
    ledger.backdate(ledger.allocate(nnz * POSITION + level_bytes(nnz, shape), order), start)
    ledger.now += 1
    return True


def _merges_levels(order: Indices, reader: Assignment) -> bool:
    """Whether two neighbouring indices travel together, so that a level is built for both."""
    held = [reader.target.indices, *(read.tree.indices for read in reader.reads)]
    return any(
        all((one in indices) == (other in indices) for indices in held)
        for one, other in itertools.pairwise(order)
    )
