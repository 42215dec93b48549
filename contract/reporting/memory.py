"""The bytes of one step's result. The peak of a whole run comes from `planning.footprint`."""

from __future__ import annotations

from collections.abc import Sequence

from fiberfuse.estimation.ledger import KEY, tensor_bytes
from fiberfuse.estimation.statistics import volume
from fiberfuse.estimation.trees import Tree
from fiberfuse.planning.stages import Stage
from fiberfuse.reporting.forecast import RegionForecast, target_of


def stored_bytes(nnz: float, shape: Sequence[int], dense: bool, itemsize: int) -> float:
    return nnz * itemsize if dense else tensor_bytes(nnz, shape, itemsize)


def step_bytes(region: RegionForecast, stage: Stage, tree: Tree, itemsize: int) -> float:
    """Those of a stored result, or of one thread's workspace for a fused one."""
    extents, nnz = region.network.extents, region.counts[tree].nnz
    if tree is stage.tree:
        return stored_bytes(nnz, [extents[i] for i in tree.indices], tree.size.dense, itemsize)
    target = target_of(stage, tree)
    if target is None:
        return 0.0
    cells = volume(extents[index] for index in target.indices[target.depth :])
    if target.workspace not in ("hashed", "ordered"):
        return cells * itemsize
    fillings = volume(tree.size.spreads[i].distinct for i in target.indices[: target.depth])
    return min(max(nnz / max(fillings, 1.0), 1.0), cells) * (itemsize + KEY)
