"""The slices of one statement, from its factors' statistics."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fiberfuse.execution.jobs import Job
from fiberfuse.expression import Factor, Term
from fiberfuse.planning.footprint import footprint
from fiberfuse.planning.ledger import POSITION, tensor_bytes
from fiberfuse.planning.search.greedy import greedy_tree
from fiberfuse.planning.search.strategy import find_trees, is_automatic
from fiberfuse.planning.selection import Selection, selected_statistics
from fiberfuse.planning.statistics import PatternStatistics, Statistics, volume
from fiberfuse.planning.trees import Network, Pairs, Samples, TreeLeaf
from fiberfuse.slicing import refusals
from fiberfuse.slicing.budgets import (
    LEAST_SHARE,
    SMALLEST_BUDGET,
    Outline,
    pattern_of,
    planned_within,
    slice_policy,
)
from fiberfuse.slicing.counts import MOST_SLICES, cut_as_wished, cut_once_more, cut_to_fit
from fiberfuse.slicing.cuts import Cut, StatementSlices, TermSlices, Wishes
from fiberfuse.slicing.hubs import KnownFactor, hub_entries
from fiberfuse.slicing.loads import Load, load_along
from fiberfuse.slicing.models import Goal, StatementModel, TermModel
from fiberfuse.slicing.parts import with_unit_modes
from fiberfuse.slicing.programs import is_output, statement_job, term_job

_MARGIN = 0.8  # of a slice's budget, so that few slices need a second cut when they are run
_SLICES_AT_ONCE = 4  # that an executor can run within the limit
_SELECTING = 16  # bytes for each coordinate of a factor that is cut to its spaces or diagonals
_ALWAYS_SELECTED = 2**22  # bytes
_UNSURE_SHARE = 0.75  # of the room: the most that is set aside for entries that may never come
# How many times too high an estimate of entries may be.
_SAMPLE_ERROR, _GUESS_ERROR = 1.5, 256
# A result with more than this share of the room is refused if the slices that fit beside it take
# so many times as long as roomy ones, and so many nanoseconds more.
_CROWDING_SHARE, _CRAWL_RATIO, _CRAWL_TIME = 7 / 8, 2.0, 5e8


class _ResultSize(NamedTuple):
    """Estimates. `nbytes` takes the terms to have no entry in common, and `likely_bytes` counts
    only the largest term that was measured."""

    nnz: float
    nbytes: float
    likely_bytes: float
    keyed: bool  # the pattern is still to be found
    guessed: bool  # a term was not measured


class StatementSlicer:
    """`room` is what the limit leaves for the statement's result and for its slices.

    `sources` has the statistics of what it reads, and `converted` those that need another dtype.
    """

    def __init__(
        self,
        job: Job,
        number: int,
        sources: Mapping[int, Statistics],
        converted: Collection[int],
        room: float,
        wishes: Wishes,
    ) -> None:
        assert job.trees is not None
        self.statement = statement = job.program.statements[number]
        start = sum(len(earlier.terms) for earlier in job.program.statements[:number])
        self.trees = list(job.trees[start : start + len(statement.terms)])
        self.is_output = is_output(job.program, number)
        self.wishes = wishes if self.is_output else wishes._replace(thinned=False, streamed=False)
        self.sources, self.converted, self.room = sources, converted, room
        self.dense = any(
            all(sources[f.source].dense for f in term.factors) and all(term.extents.values())
            for term in statement.terms
        )
        self.job, self.onto = statement_job(job, number)
        if self.dense and self.onto is None and not self.wishes.thinned:
            self.job = self.job._replace(form="array")
        self._selected: dict[Selection, Statistics] = {}

    def slices(self, failed: bool = False) -> StatementSlices:
        """`failed` says that the statement has already run out of memory in one piece."""
        wishes, room = self.wishes, max(self.room, SMALLEST_BUDGET)
        terms, size = self.estimates(room)
        goal = Goal(size.keyed, wishes.thinned and size.keyed, not wishes.streamed)
        reserved = min(size.nbytes, max(size.likely_bytes * goal.must_fit, _UNSURE_SHARE * room))
        # A guess can be far too high, and a result that is kept whole must fit in any case. So the
        # slices are made for one that does, and a slice that proves larger is cut again.
        hoped = reserved / size.nbytes if size.guessed and size.nbytes and goal.must_fit else 1.0
        for each in terms:
            each.shrink_result(hoped)
        shared = room / 2 if wishes.streamed else room - reserved
        # A slice's result was already counted in the room for its block.
        shared = max(shared, room * (0.5 if wishes.nested else LEAST_SHARE), SMALLEST_BUDGET)

        def budget_of(shared: float) -> float:
            return max(shared / (_SLICES_AT_ONCE if wishes.spread else 1), SMALLEST_BUDGET)

        def fitted(terms: Sequence[TermModel], budget: float) -> StatementModel:
            indices, itemsize = self.statement.indices, self.job.policy.itemsize
            model = StatementModel(indices, terms, size.nnz * hoped, itemsize, goal)
            cut_to_fit(model, _MARGIN * budget)
            return model

        budget = budget_of(shared)
        for number, term in enumerate(self.statement.terms):
            if wishes.nested or terms[number].footprint.first_run_bytes <= budget:
                continue
            least = fitted([terms[number]], budget).total_cost()
            for tree in self.other_trees(term, self.trees[number]):
                rival = self.term_model(term, tree, budget, False)
                rival.shrink_result(hoped)
                if rival.footprint.cost < least:
                    cost = fitted([rival], budget).total_cost()
                    if cost < least:
                        least, terms[number], self.trees[number] = cost, rival, tree
        bearable = math.inf
        if goal.must_fit and not wishes.nested and reserved > _CROWDING_SHARE * room:
            bearable = _CRAWL_RATIO * fitted(terms, budget_of(room)).total_cost() + _CRAWL_TIME
        model = fitted(terms, budget)
        crawls = model.total_cost() > bearable
        cut_as_wished(model, wishes)
        if failed and all(model.slice_count(term) == 1 for term in terms):
            cut_once_more(model)
        return self.described(model, size, budget, shared, hoped < 1, crawls)

    def described(
        self,
        model: StatementModel,
        size: _ResultSize,
        budget: float,
        shared: float,
        shrunk: bool,
        crawls: bool,
    ) -> StatementSlices:
        refusal = self.refusal(model, size, budget, crawls)

        def cuts(term: TermModel, indices: Sequence[str]) -> tuple[Cut, ...]:
            counts = {} if refusal else model.all_counts(term)
            return tuple(Cut(i, term.load(i).bounds(counts[i])) for i in indices if i in counts)

        terms = tuple(
            TermSlices(
                tree,
                cuts(term, list(term.counts)),
                model.peak_bytes(term),
                model.outside_bytes(term, model.all_counts(term)),
                trusted=term.footprint.measured or shrunk,
            )
            for tree, term in zip(self.trees, model.terms, strict=True)
        )
        return StatementSlices(
            cuts=cuts(model.leader, self.statement.indices),
            terms=terms,
            dense=self.dense,
            keyed=size.keyed,
            result_nnz=size.nnz,
            result_bytes=size.nbytes,
            budget=budget,
            shared_budget=shared,
            refusal=refusal,
        )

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

    def term_model(self, term: Term, tree: Pairs, budget: float, thorough: bool) -> TermModel:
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

    def estimates(self, room: float) -> tuple[list[TermModel], _ResultSize]:
        """Terms are sampled at any cost only if the result is a large part of the room."""
        for thorough in (False, True):
            pairs = zip(self.statement.terms, self.trees, strict=True)
            terms = [self.term_model(term, tree, room, thorough) for term, tree in pairs]
            size = self.result_size(terms)
            if not size.guessed or size.nbytes <= room / 2:
                break
        return terms, size

    def result_size(self, terms: Sequence[TermModel]) -> _ResultSize:
        shape, itemsize = self.statement.shape, self.job.dtype.itemsize
        is_array = self.job.form == "array" or not shape
        if is_array or self.onto is not None:
            nnz = volume(shape) if is_array or self.onto is None else self.onto.nnz
            return _ResultSize(nnz, nnz * itemsize, nnz * itemsize, keyed=False, guessed=False)
        footprints = [term.footprint for term in terms]
        nnz = min(sum(found.results[0].nnz for found in footprints), volume(shape))
        likely = max(found.results[0].nnz * found.measured for found in footprints)
        nbytes, likely_bytes = (tensor_bytes(n, shape, itemsize) for n in (nnz, min(likely, nnz)))
        guessed = not all(found.measured for found in footprints)
        return _ResultSize(nnz, nbytes, likely_bytes, True, guessed)

    def least_bytes(self, model: StatementModel, size: _ResultSize) -> float:
        """Of the result, however wrong the estimates are."""
        if not size.keyed:
            return size.nbytes
        # The upper levels may take next to nothing.
        each = self.job.dtype.itemsize + POSITION
        least = each * max(
            found.results[0].nnz / (_SAMPLE_ERROR if found.measured else _GUESS_ERROR)
            for found in (term.footprint for term in model.terms)
        )
        for term in self.statement.terms:
            if least <= self.room:
                factors = self.known_factors(term)
                least = each * hub_entries(factors, self.statement.indices, self.room, each)
        return least

    def refusal(
        self, model: StatementModel, size: _ResultSize, budget: float, crawls: bool
    ) -> str | None:
        """What is not refused here runs until it really passes the limit."""
        statement, room = self.statement, self.room
        if model.goal.must_fit and (least := self.least_bytes(model, size)) > room:
            cause = refusals.too_large(statement, max(size.nbytes, least), room)
        elif crawls:
            cause = refusals.crowding(statement, size.nbytes, room)
        elif any(model.slice_count(term) > MOST_SLICES for term in model.terms):
            peak = max(map(model.peak_bytes, model.terms))
            return refusals.too_many_slices(MOST_SLICES, peak, budget) + self.largest_step(model)
        else:
            return None
        streamable = self.is_output and not self.wishes.nested and bool(statement.shape)
        return cause + self.largest_step(model) + refusals.ADVICE * streamable

    def largest_step(self, model: StatementModel) -> str:
        steps = [term.footprint.largest for term in model.terms]
        return refusals.largest_step(max(steps), self.statement.terms[steps.index(max(steps))])
