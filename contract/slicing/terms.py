"""What is known of a statement's terms: their factors' statistics, footprints, other trees."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.outlines import Outline, pattern_of
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import Statistics, pattern_statistics
from fiberfuse.estimation.trees import Pairs, TreeLeaf
from fiberfuse.expression import Factor, Statement, Term
from fiberfuse.formats.block_pattern import AnyPattern, BlockPattern
from fiberfuse.job import Job
from fiberfuse.planning.factoring import sum_statistics
from fiberfuse.planning.planner import plan_program
from fiberfuse.planning.search.strategy import is_automatic, rivals_for_slices
from fiberfuse.runtime.budget import Budget
from fiberfuse.scheduling.footprint import foreseen_footprint
from fiberfuse.scheduling.scaling import ScaledFootprint
from fiberfuse.slicing.cutting import TermCutting
from fiberfuse.slicing.hubs import KnownFactor
from fiberfuse.slicing.loads import Load, load_along
from fiberfuse.slicing.parts import with_unit_modes
from fiberfuse.slicing.programs import term_job
from fiberfuse.slicing.unpacking import as_unpacked, copied_part

_SELECTING = 16  # bytes for each coordinate of a factor that is cut to its spaces or diagonals
_ALWAYS_SELECTED = 2**22  # bytes


class TermSurvey:
    """`sources` has the statistics of what the statement reads. The survey stays within `room`."""

    def __init__(
        self,
        job: Job,
        statement: Statement,
        onto: AnyPattern | None,
        sources: Mapping[int, Statistics],
        room: float,
    ) -> None:
        self.job, self.statement, self.onto = job, statement, onto
        self.sources, self.room = sources, room
        self._selected: dict[Selection, Statistics] = {}
        self._unpacked: dict[int, Statistics] = {}

    def factor_statistics(self, factor: Factor) -> Statistics:
        known, indices = self._plain(factor.source), factor.indices
        added = len(indices) - len(known.shape)
        if added and (pattern := known.pattern or known.blocks):
            known = pattern_statistics(with_unit_modes(pattern, added))
        elif added:
            known = Statistics(known.shape + (1,) * added, known.nnz, None, known.dense)
        distinct = tuple(dict.fromkeys(indices))
        if factor.cuts is None and distinct == indices:
            return known
        cuts = factor.cuts or (None,) * len(indices)
        selection = Selection(factor.source, cuts, tuple(map(distinct.index, indices)))
        if selection not in self._selected:
            selecting = known.nnz * _SELECTING * len(indices)
            if known.pattern is not None and selecting > max(self.room, _ALWAYS_SELECTED):
                known = Outline(known.pattern)
            self._selected[selection] = selected_statistics(selection, known)
        return self._selected[selection]

    def _plain(self, source: int) -> Statistics:
        if source not in self._unpacked:
            self._unpacked[source] = as_unpacked(self.sources[source])
        return self._unpacked[source]

    def known_factors(self, term: Term) -> list[KnownFactor]:
        return [(self.factor_statistics(f), tuple(dict.fromkeys(f.indices))) for f in term.factors]

    def uncut(self, term: Term, tree: Pairs, budget: Budget, thorough: bool) -> TermCutting:
        operands = [self.factor_statistics(factor) for factor in term.factors]
        factors = tuple(f._replace(indices=tuple(dict.fromkeys(f.indices))) for f in term.factors)
        alone = term._replace(factors=factors)
        job = term_job(
            self.job, self.statement._replace(divisor=()), alone, tree, self.onto, budget
        )
        converted = [n for n, factor in enumerate(factors) if factor.source in self.job.converted]
        planned = plan_program(replace(job, converted=converted), operands)
        found = foreseen_footprint(planned, thorough)
        end = max([allocation.stop for allocation in found.allocations], default=0)
        parts = [
            allocation
            for factor in term.factors
            for allocation in copied_part(self.sources[factor.source], factor, self.job, end)
        ]
        found = found._replace(allocations=(*found.allocations, *parts))

        @functools.cache
        def load(index: str) -> Load:
            patterns = [
                (pattern, factor.indices.index(index))
                for factor, known in zip(factors, operands, strict=True)
                if index in factor.indices and not known.dense
                if (pattern := pattern_of(known))
            ]
            return load_along(index, term.extents[index], found.trees, patterns)

        spaced = any(factor.cuts for factor in factors)
        return TermCutting(ScaledFootprint(found, job.itemsize, spaced), load)

    def result_blocks(self, trees: Sequence[Pairs]) -> BlockPattern | None:
        """The statement's pattern, if it is made of blocks."""
        terms, free = self.statement.terms, self.statement.indices
        if not any(self.sources[f.source].blocks for term in terms for f in term.factors):
            return None
        addends = []
        for term, pairs in zip(terms, trees, strict=True):
            network = self.network(term)
            size = network.tree_of(pairs).size
            addends.append((size.statistics(free, network.extents), free))
        return sum_statistics(free, addends).blocks

    def network(self, term: Term) -> Network:
        leaves = [TreeLeaf(n, *factor) for n, factor in enumerate(self.known_factors(term))]
        return Network(leaves, self.statement.indices, Samples(self.room))

    def other_trees(self, term: Term, tree: Pairs, budget: Budget) -> list[Pairs]:
        """Rivals of the planned tree, which may store less."""
        if not is_automatic(self.job.optimize) or not 2 <= len(tree) < len(term.factors):
            return []
        rivals = rivals_for_slices(self.network(term), budget.limit, self.job.threads)
        return [pairs for pairs in dict.fromkeys(rivals) if pairs != tree]
