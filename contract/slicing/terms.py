"""What is known of a statement's terms: their factors' statistics, their models, other trees."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

from fiberfuse.estimation.networks import Network, Samples
from fiberfuse.estimation.selection import Selection, selected_statistics
from fiberfuse.estimation.statistics import PatternStatistics, Statistics
from fiberfuse.estimation.trees import Pairs, TreeLeaf
from fiberfuse.execution.jobs import Job
from fiberfuse.expression import Factor, Statement, Term
from fiberfuse.formats.pattern import Pattern
from fiberfuse.planning.search.sketches import greedy_tree
from fiberfuse.planning.search.strategy import find_trees, is_automatic
from fiberfuse.scheduling.footprint import footprint
from fiberfuse.slicing.budgets import Outline, pattern_of, planned_within, slice_policy
from fiberfuse.slicing.hubs import KnownFactor
from fiberfuse.slicing.loads import Load, load_along
from fiberfuse.slicing.models import TermModel
from fiberfuse.slicing.parts import with_unit_modes
from fiberfuse.slicing.programs import term_job

_SELECTING = 16  # bytes for each coordinate of a factor that is cut to its spaces or diagonals
_ALWAYS_SELECTED = 2**22  # bytes


class TermSurvey:
    """`sources` has the statistics of what the statement reads, and `converted` the sources whose
    values need another dtype. The survey itself stays within `room` bytes."""

    def __init__(
        self,
        job: Job,
        statement: Statement,
        onto: Pattern | None,
        sources: Mapping[int, Statistics],
        converted: Collection[int],
        room: float,
    ) -> None:
        self.job, self.statement, self.onto = job, statement, onto
        self.sources, self.converted, self.room = sources, converted, room
        self._selected: dict[Selection, Statistics] = {}

    def factor_statistics(self, factor: Factor) -> Statistics:
        known, indices = self.sources[factor.source], factor.indices
        added = len(indices) - len(known.shape)
        if added and known.pattern is not None:
            known = PatternStatistics(with_unit_modes(known.pattern, added))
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

    def known_factors(self, term: Term) -> list[KnownFactor]:
        return [(self.factor_statistics(f), tuple(dict.fromkeys(f.indices))) for f in term.factors]

    def model(self, term: Term, tree: Pairs, budget: float, thorough: bool) -> TermModel:
        operands = [self.factor_statistics(factor) for factor in term.factors]
        factors = tuple(f._replace(indices=tuple(dict.fromkeys(f.indices))) for f in term.factors)
        job = term_job(self.job, self.statement, term._replace(factors=factors), tree, self.onto)
        policy = slice_policy(job.policy, budget)
        converted = [n for n, factor in enumerate(factors) if factor.source in self.converted]
        planned = planned_within(job._replace(policy=policy), operands)
        found = footprint(planned, policy, job.threads, job.form == "array", converted, thorough)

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
        return TermModel(found, load, policy.itemsize, spaced)

    def other_trees(self, term: Term, tree: Pairs) -> list[Pairs]:
        """Rivals of the planned tree, which may store less."""
        if not is_automatic(self.job.policy.optimize) or not 2 <= len(tree) < len(term.factors):
            return []
        leaves = [TreeLeaf(n, *factor) for n, factor in enumerate(self.known_factors(term))]
        network = Network(leaves, self.statement.indices, Samples(self.room))
        rivals = find_trees(network, None, rivals=True)
        rivals.append(greedy_tree(network, network.factors, smallest_first=True))
        return [pairs for pairs in dict.fromkeys(r.pairs() for r in rivals) if pairs != tree]
