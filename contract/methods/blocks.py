"""The blocks method, for factors that are stored as blocks. Its result is blocks again."""

from __future__ import annotations

import math
from collections.abc import Mapping

from fiberfuse.estimation.folding import FEW_VALUES
from fiberfuse.estimation.grids import join_grids
from fiberfuse.estimation.ledger import Holding, Ledger
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Tree, larger_first
from fiberfuse.expression.program import Indices
from fiberfuse.job import Job
from fiberfuse.methods.block_matrices import PANEL
from fiberfuse.methods.block_orbits import OrbitProduct, orbit_product, repays_orbits
from fiberfuse.methods.block_products import BlockProduct
from fiberfuse.methods.dense import is_matrix
from fiberfuse.methods.stages import NO_CHOICE, Choice, Chooser, Factors, Stage
from fiberfuse.recording.blocked import as_blocks
from fiberfuse.recording.stored import Dense, Stored, extents_of

_LARGE_BLOCK = 2**13  # cells
_PAIR_BYTES = 200  # of index work and of the table, for each block of the larger factor


class BlockStage(Stage):
    method = "blocks"
    reads_blocks = True
    swaps = False

    @staticmethod
    def is_obvious(tree: Tree, job: Job) -> bool:
        whole = all(x.size.dense or x.size.blocks is not None for x in tree.children)
        return whole and tree.size.blocks is not None

    @classmethod
    def choose(
        cls, chooser: Chooser, tree: Tree, order: Indices | None, reach: int, rival: Choice
    ) -> Choice:
        if not cls.is_obvious(tree, chooser.job):
            return NO_CHOICE
        return cls.after_factors(chooser, tree, order, tree.own_cost)

    @classmethod
    def settle(cls, chosen: Stage, factors: Factors, rival: Stage | None) -> Stage | None:
        if not isinstance(chosen, cls):
            return None
        product = factors.derived(_product_of, chosen)
        if product is None or not product.is_accurate:
            factors.take_entries()
            return None
        return cls(chosen.tree, chosen.order, product.cost, product.multiplies)

    def count_bytes(
        self, ledger: Ledger, job: Job, factors: Mapping[Tree, Holding], result: Statistics
    ) -> Holding:
        larger = max(factors.values(), key=lambda factor: factor.known.nnz)
        for factor in factors.values():
            known, indices = factor.known, factor.indices
            packed = min(known.nnz, max(known.held, FEW_VALUES))
            if factor is larger and job.replayed:  # a slice's bytes must shrink as it does
                packed = min(packed, _panel_values(factor, self.indices))
            if self.tree.symmetry and self.tree.symmetry.halves:
                packed += known.held
            ledger.scratch(packed * job.itemsize, indices, replayed=True)
            ledger.throughout(_PAIR_BYTES * (known.blocks.count if known.blocks else 1), indices)
        return ledger.store(result, self.indices, 0.0)

    def record(self, factors: Factors) -> Stored:
        product = factors.derived(_product_of, self)
        assert product is not None
        return product.record()


def _panel_values(factor: Holding, kept: Indices) -> float:
    """The most of the larger factor that is packed at a time: some lines of its blocks."""
    known = factor.known
    if lies_ready(known, factor.indices, factor.order, kept):
        return 0.0
    if known.blocks is None or known.nnz <= 2 * PANEL:
        return known.nnz
    sectors = zip(factor.indices, known.blocks.sectors, strict=True)
    line = math.prod(x.sizes.max() / x.extent for index, x in sectors if index in kept)
    return max(1.25 * PANEL, line * known.nnz)


def lies_ready(known: Statistics, indices: Indices, order: Indices | None, kept: Indices) -> bool:
    """Whether BLAS is likely to take a factor where it is. Small blocks are packed together."""
    is_large = not known.blocks or known.nnz >= known.blocks.count * _LARGE_BLOCK
    return is_large and not known.symmetry and is_matrix(indices, order, kept)


def _product_of(factors: Factors, stage: Stage) -> BlockProduct | OrbitProduct | None:
    one, other = factors.pair
    if len(factors.tensors) == 1:  # the 1 is spread over the indices that are summed
        summed = {i: n for i, n in extents_of(one).items() if i not in stage.indices}
        other = Dense(other.buffer, tuple(summed), tuple(summed.values()), (0,) * len(summed))
    left, right = as_blocks(one), as_blocks(other)
    if left is None or right is None:
        return None
    tree, indices = stage.tree, stage.indices
    spared = tree.own_cost * (tree.saving - 1)
    if tree.symmetry and tree.size.blocks is not None and repays_orbits(factors.recorder, spared):
        sides = dict(zip(factors.tensors, (left, right), strict=True))
        result = tree.size.blocks.permuted([tree.indices.index(index) for index in indices])
        ordered = [sides[child] for child in larger_first(tree.children)]
        if product := orbit_product(factors.recorder, ordered, tree.symmetry, result, indices):
            return product
    join = join_grids(left.pattern, left.indices, right.pattern, right.indices)
    return BlockProduct(factors.recorder, (left, right), join, stage.indices) if join else None
