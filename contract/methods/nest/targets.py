"""Choosing the workspace that an assignment writes to."""

from __future__ import annotations

from collections.abc import Mapping

from fiberfuse.estimation import costs
from fiberfuse.estimation.statistics import volume
from fiberfuse.job import Job
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.assignments import Target, WorkspaceName
from fiberfuse.methods.nest.multiway import MultiwayProduct, Order

# A larger result gets no credit for its notes, or it would be stored where it could be fused.
_MOST_CREDITED_KEYS = 2**23
_WIDEST_CELL = 2**14  # values
_LARGEST_DENSE_WORKSPACE = 2**25  # bytes


def _keyed_count(
    indices: tuple[str, ...], full: Mapping[str, bool], extents: Mapping[str, int], least: int
) -> int:
    """How many of a result's indices stand before its dense cell."""
    keyed, width = len(indices), 1
    while keyed > least and full[indices[keyed - 1]]:
        width *= extents[indices[keyed - 1]]
        if width > _WIDEST_CELL:
            break
        keyed -= 1
    return keyed


def dense_workspace_bytes(keys: float, cell_bytes: float) -> float:
    """Each key has a flag, and a place in the list of those touched."""
    return keys * (cell_bytes + 5)


def workspace_costs(
    key_extents: list[int],
    in_order: bool,
    cell_bytes: float,
    flushes: float,
    entries: float,
    updates: float,
    job: Job,
    noted: bool,
) -> dict[WorkspaceName, float]:
    """Of the kinds that apply, for `entries` keys in all that are hit `updates` times.

    If the keys are `noted`, only the first run has to find them.
    """
    if not key_extents:
        return {"cell": 0.0}
    keys = volume(key_extents)
    options: dict[WorkspaceName, float] = {
        "hashed": costs.hashing(entries, updates, flushes, cell_bytes)
    }
    if in_order and keys < 2**62:
        options["ordered"] = entries * costs.ORDERED_ENTRY
    size = dense_workspace_bytes(keys, cell_bytes)
    if size <= min(_LARGEST_DENSE_WORKSPACE, job.budget.for_a_dense_workspace(job.threads)):
        # Pages that are touched must be cleared on every run.
        memory = min(size, entries * 4096) * costs.STORE / 2
        memory += updates * costs.CACHE_MISS if size > costs.CACHE_BYTES else 0.0
        scans = flushes * keys * costs.FLAG_SCAN
        options["flagged"] = memory + entries * costs.FLAGGED_ENTRY + scans
        options["listed"] = memory + entries * costs.LISTED_ENTRY + scans / 256 + updates * 0.4
        for dense in ("flagged", "listed") if noted else ():
            finding = (options[dense] - memory) * job.setup_share
            options[dense] = memory + entries * costs.NOTED_ENTRY + finding
    return options


def choose_target(
    product: MultiwayProduct, order: Order, indices: Order, depth: int | None
) -> tuple[Target, float]:
    """The workspace for a result in the given order, under `depth` loops if it is fused."""
    fused = depth is not None
    # Threads share out the outer loop, and need it in the key to write to cells of their own.
    least = depth or int(order[:1] == indices[:1] != ())
    keyed = _keyed_count(indices, product.full, product.extents, least)
    agreeing = next((n for n, i in enumerate(indices[:keyed]) if order[n] != i), keyed)
    if depth is None:
        # Leave the last loops to the leaf.
        starts = [n for n in range(len(order)) if not product.merges(order, n, indices)]
        depth = min(agreeing, starts[-2] if len(starts) > 1 else 0)
        if agreeing == keyed and len(starts) > 2 and product.stacks(order, starts[-2:], indices):
            depth = min(agreeing, starts[-3])
        if agreeing < keyed:
            depth = min(agreeing, max(depth, starts[-1]))
    nnz = product.nnz
    width = max(product.cells(indices[keyed:]), 1.0)
    key_loops = max((order.index(index) + 1 for index in indices[:keyed]), default=0)
    flushes = product.turns(order[:depth])
    options = workspace_costs(
        [product.extents[index] for index in indices[depth:keyed]],
        agreeing == keyed,
        width * product.job.itemsize,
        flushes,
        nnz / width,
        product.turns(order[:key_loops]),
        product.job,
        not fused
        and product.scatters(order, indices)
        and nnz < min(notes.most_keys(product.job), _MOST_CREDITED_KEYS),
    )
    kind = min(options, key=options.__getitem__)
    cost = (
        options[kind]
        + flushes * costs.WORKSPACE_CALL
        + nnz * (costs.STREAM if fused else costs.STORE)
    )
    if fused:
        cost += nnz / width * costs.SEALED_ENTRY * (keyed > depth)
    else:
        cost += nnz / width * costs.PATTERN_SETUP * product.job.setup_share
    if not fused and keyed and not agreeing:
        # Each thread gives a result of its own, and these must be merged.
        cost += 2 * costs.reordering(nnz)
    target = Target(indices, depth, keyed, kind)
    return target._replace(tile_cost=_tile_cost(product, order, target)), cost


def _tile_cost(product: MultiwayProduct, order: Order, target: Target) -> float:
    """The multiplies' cost if each filling of the workspace ran as one matrix product."""
    holders = product.holders[order[-1]] if order else []
    columns = [i for i in order[target.depth :] if product.travel_together(i, order[-1])]
    rows = [i for i in target.indices[target.depth :] if i not in columns]
    if not (
        product.job.blas
        and product.job.padding
        and target.workspace == "flagged"
        and len(holders) == 1
        and target.keyed == len(target.indices)
        and target.indices[-1] == order[-1]
        and rows
        and holders[0].size.spreads.keys().isdisjoint(rows)
    ):
        return float("inf")
    outer = order[: target.depth]
    summed = tuple(index for index in order if index not in target.indices)
    flushes = max(product.turns(outer), 1.0)
    depth = product.turns(outer + summed) / flushes
    notes = product.turns(tuple(index for index in order if index not in columns))
    nnz = product.nnz
    return (
        nnz * (1.5 * depth * costs.BLAS_MULTIPLY + 3 * costs.MOVE)
        + notes * costs.LEAF_FIBER
        + flushes * 10 * costs.BLAS_CALL
    )
