"""The factors of one product, and the estimates from which its trees are built."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from fiberfuse.estimation import costs, grids, sizes
from fiberfuse.estimation.components import block_limit
from fiberfuse.estimation.diagrams import MOST_VERTICES, Vertex, diagram_of
from fiberfuse.estimation.folding import step_symmetry
from fiberfuse.estimation.profiles import Profiles
from fiberfuse.estimation.sampling import Sampler
from fiberfuse.estimation.sizes import Size
from fiberfuse.estimation.trees import Pairs, Tree, TreeLeaf, larger_first
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.runtime.lazy import computed_once

_FEW_ENTRIES = 4096  # in all sparse factors; reading their degrees would cost more than a run
_ENTRY_WORK = 10.0  # nanoseconds; about the least that a product spends on each entry
# The work for each factor that repays reading its degrees: over some thirty runs at first, but in
# one run for the factors of a product so long that the reading would be felt.
_WORTH_DETAIL_EACH, _READING_EACH, _QUICKLY_READ_FACTORS = 5e3, 3e5, 1000
_MOST_SAMPLED_FACTORS = 12  # a sample of more factors seldom keeps a row
_MOST_SAMPLED_CYCLES = 24  # each takes about as long as a hundred estimates


def work_worth_detail(factors: int) -> float:
    return max(_WORTH_DETAIL_EACH * factors, _READING_EACH * (factors - _QUICKLY_READ_FACTORS))


class Samples:
    """What one whole planning has found out: sampled sizes, by the factors and the indices that
    are kept."""

    def __init__(
        self, memory_limit: float = math.inf, care: int = 1, hurries: bool = False
    ) -> None:
        """One that `hurries` fits the size of its samples to the work at stake."""
        self.memory_limit, self.hurries = memory_limit, hurries
        self.sampler = Sampler(memory_limit, care)
        self.profiles = Profiles()
        self.known: dict[tuple[frozenset[TreeLeaf], frozenset[str]], float | None] = {}
        self._cycles: dict[Hashable, float | None] = {}

    def cycle_count(self, leaves: Sequence[TreeLeaf]) -> float | None:
        """The entries of a join that sums nothing. One sample serves all joins of its form."""
        number: dict[str, int] = {}
        key = tuple(
            (leaf.statistics.pattern, *(number.setdefault(i, len(number)) for i in leaf.indices))
            for leaf in sorted(leaves, key=lambda leaf: leaf.indices)
        )
        if key not in self._cycles and len(self._cycles) < _MOST_SAMPLED_CYCLES:
            factors = [(leaf.statistics, leaf.indices) for leaf in leaves]
            self._cycles[key] = self.sampler.nnz(factors, number)
        return self._cycles.get(key)


def network_key(leaves: Sequence[TreeLeaf], output: tuple[str, ...]) -> Hashable:
    factors = sorted([(leaf.node, leaf.indices, id(leaf.statistics)) for leaf in leaves])
    return tuple(factors), frozenset(output)


class Network:
    def __init__(
        self, leaves: Sequence[TreeLeaf], output: tuple[str, ...], samples: Samples
    ) -> None:
        self.leaves = leaves
        self.output = output
        self.samples = samples
        self.everything = (1 << len(leaves)) - 1
        self.extents: dict[str, int] = {}
        # The factors that hold each index; the result counts as one more.
        self.holders = dict.fromkeys(output, 1 << len(leaves))
        for number, leaf in enumerate(leaves):
            for index, extent in zip(leaf.indices, leaf.statistics.shape, strict=True):
                self.extents[index] = extent
                self.holders[index] = self.holders.get(index, 0) | 1 << number
        # The sets of factors that have one pattern under the same indices.
        alike: dict[Hashable, int] = {}
        for number, leaf in enumerate(leaves):
            if leaf.statistics.pattern is not None:
                key = leaf.statistics.pattern, leaf.indices
                alike[key] = alike.get(key, 0) | 1 << number
        self._twins = [members for members in alike.values() if members.bit_count() > 1][:16]
        self.joins = 0  # estimated so far: the measure of a search's effort
        self._sizes: dict[int, Size] = {}
        self._trees: dict[Pairs, Tree] = {}
        self.choices: dict[Hashable, Any] = {}  # kept here by `choose_stages`
        self.has_blocks = any(leaf.statistics.blocks is not None for leaf in leaves)
        self.hopeless = math.inf  # a tree that is guessed to cost more is not worth an exact count
        self._block_steps: dict[tuple[int, int], tuple[float, float] | None] = {}
        self.start(
            detailed=self.has_blocks
            or sum(x.statistics.nnz for x in leaves if not x.statistics.dense)
            > max(_FEW_ENTRIES, work_worth_detail(len(leaves)) / _ENTRY_WORK)
        )

    def start(self, detailed: bool) -> None:
        """Make the tree of each factor, summed over the indices that only it holds."""
        self.detailed = detailed
        self._forget_estimates()
        self.factors = []
        profiles = self.samples.profiles if detailed else None
        for number, leaf in enumerate(self.leaves):
            size = sizes.size_of(leaf.statistics, leaf.indices, profiles)
            if self.has_blocks and not size.dense and (pattern := leaf.statistics.pattern):
                size = size._replace(blocks=grids.lifted(pattern))
            tree = Tree(1 << number, size, leaf=leaf)
            kept = [index for index in leaf.indices if self.holders[index] != tree.members]
            if len(kept) < len(leaf.indices):
                nnz = None
                if detailed:
                    nnz = leaf.statistics.distinct(tuple(map(leaf.indices.index, kept)))
                summed = sizes.projected(size, kept, nnz)
                if size.blocks is not None:
                    modes = [leaf.indices.index(index) for index in kept]
                    summed = sizes.size_of_blocks(grids.projected(size.blocks, modes), kept)
                tree = Tree(tree.members, summed, (tree,), size.nnz, size.nnz * costs.MOVE)
            self.factors.append(tree)

    @computed_once
    def is_cyclic(self) -> bool:
        """Whether factors remain when those that another covers are taken away, again and again."""
        parts = [set(factor.indices) for factor in self.factors if not factor.size.dense]
        while len(parts) <= _MOST_SAMPLED_FACTORS * 4:
            counts = Counter(index for part in parts for index in part)
            shared = sorted(({i for i in part if counts[i] > 1} for part in parts), key=len)
            left = [p for n, p in enumerate(shared) if not any(p <= q for q in shared[n + 1 :])]
            if len(left) == len(parts):
                return len(left) > 1
            parts = left
        return True

    def _leaves_of(self, members: int) -> list[TreeLeaf]:
        leaves = []
        while members:
            number = members.bit_length() - 1
            leaves.append(self.leaves[number])
            members ^= 1 << number
        return leaves[::-1]

    def _key(self, members: int, kept: Sequence[str]) -> tuple[frozenset[TreeLeaf], frozenset[str]]:
        return frozenset(self._leaves_of(members)), frozenset(kept)

    def _sampled(self, members: int, kept: Sequence[str]) -> float | None:
        if not self.samples.known or members.bit_count() > _MOST_SAMPLED_FACTORS:
            return None
        return self.samples.known.get(self._key(members, kept))

    def _repeated(self, left: Tree, right: Tree) -> float | None:
        """The multiplies, if one side only repeats patterns that the other has met already."""
        if not self._twins:
            return None
        for one, other in ((left, right), (right, left)):
            rest = other.members
            for twins in self._twins:
                rest &= ~twins if one.members & twins else -1
            if not rest and other.size.spreads.keys() <= one.size.spreads.keys():
                return one.size.nnz
        return None

    def _covered(self, members: int, kept: Sequence[str]) -> float:
        """A product has no more entries than a factor that holds all its indices."""
        for index in kept:
            members &= self.holders[index]
        if not (kept and members):
            return math.inf
        first, last = (members & -members).bit_length(), members.bit_length()
        return min(self.factors[first - 1].size.nnz, self.factors[last - 1].size.nnz)

    def join(self, left: Tree, right: Tree) -> Tree:
        self.joins += 1
        members = left.members | right.members
        indices = [*(left.size.spreads | right.size.spreads)]
        least = self._hopeless_cost(left, right, indices) if self.has_blocks else 0.0
        if self.has_blocks and not least and (exact := self._join_blocks(left, right, indices)):
            return exact
        pairs = self._sampled(members, indices)
        if pairs is None:
            pairs = self._repeated(left, right) or sizes.multiplies(left.size, right.size)
        size = self._sizes.get(members)
        if size is None:
            outside = ~members
            kept = [index for index in indices if self.holders[index] & outside]
            size = sizes.product_size(left.size, right.size, kept, pairs)
            nnz = self._sampled(members, kept)
            if nnz is None and self.detailed and len(kept) < len(indices):
                # The size of the whole bears on no choice among its trees, and gets a sample.
                whole = members == self.everything and len(self.leaves) > 2
                nnz = block_limit(left, right, size, pairs, self.samples.memory_limit, frugal=whole)
            if not size.dense and (most := self._covered(members, kept)) < size.nnz:
                nnz = most if nnz is None else min(nnz, most)
            if nnz is not None:
                size = sizes.with_nnz(size, nnz)
            self._sizes[members] = size
        if len(indices) == len(size.spreads):
            pairs = size.nnz
        stored = len(indices) > len(size.spreads) or members == self.everything
        own = _step_cost(left.size, right.size, size, max(pairs, size.nnz), stored)
        cost = left.cost + right.cost + own
        cost = max(cost, least) if least else cost  # no tree wins for not having been counted
        return Tree(members, size, (left, right), max(pairs, size.nnz), cost)

    def _hopeless_cost(self, left: Tree, right: Tree, indices: Sequence[str]) -> float:
        """A guess at the cost on blocks, if it is too high to be worth an exact count; else 0."""
        if (left.members, right.members) in self._block_steps:
            return 0.0
        pairs, members = sizes.multiplies(left.size, right.size), left.members | right.members
        sums = any(not self.holders[index] & ~members for index in indices)
        guess = left.cost + right.cost + costs.block_step(pairs, 0, pairs * (not sums))
        return guess if guess > self.hopeless else 0.0

    def _join_blocks(self, left: Tree, right: Tree, indices: Sequence[str]) -> Tree | None:
        """Counted exactly. None unless the step runs on blocks."""
        key, members = (left.members, right.members), left.members | right.members
        if key not in self._block_steps:
            one, other = self._blocks_of(left), self._blocks_of(right)
            join = None
            if one and other and not (left.size.dense and right.size.dense):
                join = grids.join_grids(one, left.indices, other, right.indices)
            self._block_steps[key] = (join.multiplies, join.pair_count) if join else None
            if join and (members not in self._sizes or self._sizes[members].blocks is None):
                kept = tuple([index for index in indices if self.holders[index] & ~members])
                size = sizes.size_of_blocks(join.result(kept)[0], kept)
                self._sizes[members] = size._replace(symmetry=self._symmetry_of(members, kept))
        if (counts := self._block_steps[key]) is None:
            return None
        size = self._sizes[members]
        sides = [Vertex(0, x.indices, x.size.symmetry) for x in larger_first((left, right))]
        intensity = counts[0] / max(left.size.nnz + right.size.nnz + size.nnz, 1.0)
        step = step_symmetry(sides[0], sides[1], size.spreads, intensity)
        multiplies, pairs = (count / step.saving if step else count for count in counts)
        own = costs.block_step(
            multiplies, pairs, left.size.unique + right.size.unique + size.unique
        )
        return Tree(
            members, size, (left, right), multiplies, left.cost + right.cost + own, None, step
        )

    def _symmetry_of(self, members: int, kept: Sequence[str]) -> Symmetry | None:
        if members.bit_count() > MOST_VERTICES:
            return None
        factors = [Vertex(n, own, known.symmetry) for n, known, own in self._leaves_of(members)]
        if len({x.tensor for x in factors}) == len(factors) and not any(
            x.symmetry for x in factors
        ):
            return None
        return diagram_of(factors, kept).symmetry_on(kept)

    def _blocks_of(self, tree: Tree) -> BlockPattern | None:
        if tree.size.dense:
            return grids.one_block([self.extents[index] for index in tree.indices])
        return tree.size.blocks

    def _forget_estimates(self) -> None:
        self._block_steps.clear()
        self._sizes.clear()
        self._trees.clear()

    def joined(self, parts: Sequence[Tree], pairs: Pairs) -> Tree:
        nodes = list(parts)
        for left, right in pairs:
            nodes.append(self.join(nodes[left], nodes[right]))
        return nodes[-1]

    def tree_of(self, pairs: Pairs) -> Tree:
        if pairs not in self._trees:
            self._trees[pairs] = self.joined(self.factors, pairs)
        return self._trees[pairs]

    def choose(self, tree: Tree) -> Pairs:
        """Settle on a tree, so that whoever meets these factors again finds its estimates."""
        pairs = tree.pairs()
        self._trees[pairs] = tree
        return pairs

    def sample(self, tree: Tree, allowance: float) -> int:
        """Measure the tree's costliest steps, for about `allowance` nanoseconds; say how many."""
        if allowance < costs.SAMPLED_ESTIMATE:
            return 0
        sampler = self.samples.sampler
        limit = sampler.effort + allowance
        if self.samples.hurries:
            sampler.scale_to(tree.cost, max([leaf.statistics.nnz for leaf in self.leaves]))
        steps = [
            node
            for node in tree.walk()
            if len(node.children) == 2
            and not node.size.dense
            and node.size.blocks is None
            and node.members.bit_count() <= _MOST_SAMPLED_FACTORS
        ]
        steps.sort(key=lambda node: -node.own_cost)
        taken = 0
        for node in steps:
            if sampler.effort >= limit:
                break
            factors = [(leaf.statistics, leaf.indices) for leaf in self._leaves_of(node.members)]
            # Degree profiles count the pairs of two factors that share one index exactly.
            shared = sum(len(child.indices) for child in node.children) - len(node.step_indices)
            counted = shared <= 1 and all(child.leaf for child in node.children)
            for kept in (node.indices, node.step_indices):
                if not kept or (counted and len(kept) == len(node.step_indices) and self.detailed):
                    continue
                key = self._key(node.members, kept)
                if key in self.samples.known:
                    continue
                if sampler.effort + sampler.reading_effort(factors, kept) < limit:
                    self.samples.known[key] = sampler.nnz(factors, key[1])
                    taken += 1
        if taken:
            self._forget_estimates()
        return taken


def _step_cost(left: Size, right: Size, result: Size, pairs: float, stored: bool) -> float:
    """A quick stand-in for the cost that scheduling will find.

    A step that sums nothing need not be stored: it becomes part of a multi-way join.
    """
    read = left.nnz + right.nnz
    if result.dense:
        return costs.dense_step(pairs, read + result.nnz)
    width = 1.0
    for one, other in ((left, right), (right, left)):
        for index, spread in one.spreads.items():
            if spread.full and (
                index not in other.spreads or (one is left and other.spreads[index].full)
            ):
                width *= spread.distinct
    multiply = min(costs.SCATTER_MULTIPLY, costs.ROW_MULTIPLY + costs.LEAF_FIBER / max(width, 1.0))
    entry = costs.STORE + costs.LISTED_ENTRY / max(width, 1.0) if stored else 0.0
    return costs.OPERATION + pairs * multiply + result.nnz * entry + read * multiply / 2
