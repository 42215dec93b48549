"""The slices of one statement, from its factors' statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fiberfuse.estimation.ledger import POSITION, tensor_bytes
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.job import Job
from fiberfuse.runtime.budget import Budget
from fiberfuse.slicing import refusals
from fiberfuse.slicing.counts import MOST_SLICES, cut_as_wished, cut_once_more, cut_to_fit
from fiberfuse.slicing.cuts import Cut, StatementSlices, TermSlices
from fiberfuse.slicing.cutting import Cutting, TermCutting, must_fit
from fiberfuse.slicing.hubs import hub_entries
from fiberfuse.slicing.programs import is_output, statement_job
from fiberfuse.slicing.refusals import GUESS_ERROR, SAMPLE_ERROR
from fiberfuse.slicing.terms import TermSurvey

_MARGIN = 0.8  # of a slice's budget, so that few slices need a second cut when they are run
# A result that takes most of the room is refused if the slices that fit beside it are slow: so many
# times the time of roomy ones, and so many nanoseconds more.
_SLOW_RATIO, _SLOW_TIME = 2.0, 5e8
_PATIENCE = 4  # times that, for a result that is expected to fit


class _ResultSize(NamedTuple):
    """Estimates. `nbytes` takes the terms to have no entry in common, and `likely_bytes` counts
    only the largest term that was measured."""

    nnz: float
    nbytes: float
    likely_bytes: float
    keyed: bool  # the pattern is still to be found
    guessed: bool  # a term was not measured


class StatementSlicer:
    """`room` is what the `held` results leave for the statement's own and for its slices."""

    def __init__(
        self,
        job: Job,
        number: int,
        sources: Mapping[int, Statistics],
        held: refusals.Held,
    ) -> None:
        assert job.trees is not None
        self.statement = statement = job.program.statements[number]
        start = sum(len(earlier.terms) for earlier in job.program.statements[:number])
        self.trees = list(job.trees[start : start + len(statement.terms)])
        self.is_output = is_output(job.program, number)
        self.source, self.held = len(job.program.operand_names) + number, held
        self.room = room = job.budget.beside(sum(held.values()))
        self.dense = any(
            all(sources[f.source].dense for f in term.factors) and all(term.extents.values())
            for term in statement.terms
        )
        self.job, self.onto = statement_job(job, number)
        self.foreseen = None
        if (
            self.onto is None
            and self.job.form == "values"
            and statement.shape
            and not statement.copies
        ):
            survey = TermSurvey(self.job, statement, None, sources, room.limit)
            self.onto = self.foreseen = survey.result_blocks(self.trees)
        if self.dense and self.onto is None and self.job.drop_tol is None:
            self.job = replace(self.job, form="array")
        self.survey = TermSurvey(self.job, statement, self.onto, sources, room.limit)

    @property
    def known_bytes(self) -> float:
        """Of the result, if that is known without an estimate; else 0."""
        cells = volume(self.statement.shape) * (self.job.form == "array")
        return (cells if self.onto is None else self.onto.nnz) * self.job.dtype.itemsize

    def slices(self, failed: bool = False) -> StatementSlices:
        """`failed` says that the statement has already run out of memory in one piece."""
        job, room = self.job, self.room.usable()
        terms, size = self.estimates(room)
        whole = must_fit(job, size.keyed)
        unsure = room.for_an_unsure_result if whole else room.for_a_thinned_result
        reserved = min(size.nbytes, max(size.likely_bytes * whole, unsure))
        # A guess can be far too high, and a result that is kept whole must fit in any case. So the
        # slices are made for one that does, and a slice that proves larger is cut again.
        hoped = reserved / size.nbytes if size.guessed and size.nbytes and whole else 1.0
        for each in terms:
            each.scaled.shrink_result(hoped)
        shared = room.for_slices(reserved, job.streamed, job.nested)
        budget = shared.for_one_slice(job.spread)

        def fitted(terms: Sequence[TermCutting], budget: Budget) -> Cutting:
            cutting = Cutting(job, self.statement.indices, terms, size.nnz * hoped, size.keyed)
            cut_to_fit(cutting, _MARGIN * min(budget.limit, job.slice_bytes))
            return cutting

        if not job.nested:
            self.take_better_trees(terms, budget, hoped, lambda t: fitted([t], budget).total_cost())
        bearable = math.inf
        if whole and not job.nested and reserved > room.for_an_unsure_result:
            roomy = fitted(terms, room.for_one_slice(job.spread)).total_cost()
            patience = _PATIENCE if reserved < room.limit else 1
            bearable = (_SLOW_RATIO * roomy + _SLOW_TIME) * patience
        cutting = fitted(terms, budget)
        too_slow = cutting.total_cost() > bearable
        cut_as_wished(cutting)
        if failed and all(cutting.slice_count(term) == 1 for term in terms):
            cut_once_more(cutting)
        least = self.least_bytes(cutting, size) if whole else 0.0
        refusal = self.refusal(cutting, size, least, budget.limit, too_slow)

        def cuts(term: TermCutting, indices: Sequence[str]) -> tuple[Cut, ...]:
            counts = {} if refusal else cutting.all_counts(term)
            return tuple(Cut(i, term.load(i).bounds(counts[i])) for i in indices if i in counts)

        sliced = tuple(
            TermSlices(
                tree,
                cuts(term, list(term.counts)),
                cutting.peak_bytes(term),
                cutting.outside_bytes(term, cutting.all_counts(term)),
                trusted=term.footprint.measured or hoped < 1,
                cost=cutting.cost(term, cutting.all_counts(term)),
            )
            for tree, term in zip(self.trees, cutting.terms, strict=True)
        )
        return StatementSlices(
            cuts=cuts(cutting.leader, self.statement.indices),
            terms=sliced,
            dense=self.dense,
            keyed=size.keyed,
            foreseen=self.foreseen,
            result_nnz=size.nnz,
            result_bytes=size.nbytes,
            least_share=min(least / max(size.nbytes, 1.0), 1.0),
            budget=budget,
            shared_budget=shared,
            refusal=refusal,
        )

    def take_better_trees(
        self,
        terms: list[TermCutting],
        budget: Budget,
        hoped: float,
        sliced_cost: Callable[[TermCutting], float],
    ) -> None:
        """A term that must be cut takes the tree whose slices are quickest."""
        for number, term in enumerate(self.statement.terms):
            if terms[number].footprint.first_run_bytes <= budget.limit:
                continue
            least = sliced_cost(terms[number])
            for tree in self.survey.other_trees(term, self.trees[number], budget):
                rival = self.survey.uncut(term, tree, budget, False)
                rival.scaled.shrink_result(hoped)
                if rival.footprint.cost < least and (cost := sliced_cost(rival)) < least:
                    least, terms[number], self.trees[number] = cost, rival, tree

    def estimates(self, room: Budget) -> tuple[list[TermCutting], _ResultSize]:
        """Terms are sampled at any cost only if the result is a large part of the room."""
        for thorough in (False, True):
            pairs = zip(self.statement.terms, self.trees, strict=True)
            terms = [self.survey.uncut(term, tree, room, thorough) for term, tree in pairs]
            size = self.result_size(terms)
            if not size.guessed or size.nbytes <= room.for_a_result:
                break
        return terms, size

    def result_size(self, terms: Sequence[TermCutting]) -> _ResultSize:
        shape, itemsize = self.statement.shape, self.job.dtype.itemsize
        is_array = self.job.form == "array" or not shape
        if is_array or self.onto is not None:
            nnz = volume(shape) if is_array or self.onto is None else self.onto.nnz
            return _ResultSize(nnz, nnz * itemsize, nnz * itemsize, keyed=False, guessed=False)
        footprints = [term.footprint for term in terms]
        nnz = min(sum(found.results[0].known.nnz for found in footprints), volume(shape))
        likely = max(found.results[0].known.nnz * found.measured for found in footprints)
        nbytes, likely_bytes = (tensor_bytes(n, shape, itemsize) for n in (nnz, min(likely, nnz)))
        guessed = not all(found.measured for found in footprints)
        return _ResultSize(nnz, nbytes, likely_bytes, True, guessed)

    def least_bytes(self, cutting: Cutting, size: _ResultSize) -> float:
        """Of the result, however wrong the estimates are."""
        if not size.keyed:
            return size.nbytes
        # The upper levels may take next to nothing.
        each = self.job.dtype.itemsize + POSITION
        least = each * max(
            found.results[0].known.nnz / (SAMPLE_ERROR if found.measured else GUESS_ERROR)
            for found in (term.footprint for term in cutting.terms)
        )
        for term in self.statement.terms:
            if least <= self.room.limit:
                factors = self.survey.known_factors(term)
                least = each * hub_entries(factors, self.statement.indices, self.room.limit, each)
        return least

    def refusal(
        self, cutting: Cutting, size: _ResultSize, least: float, budget: float, too_slow: bool
    ) -> refusals.Refusal | None:
        """What is not refused here runs until it really passes the limit."""
        program, limit = self.job.program, self.job.budget.limit

        def held(nbytes: float) -> refusals.Held:
            return {**self.held, self.source: nbytes}

        if cutting.must_fit and least > self.room.limit:
            cause = refusals.too_large(program, held(max(size.nbytes, least)), limit)
        elif too_slow:
            cause = refusals.crowding(program, held(size.likely_bytes), limit)
        elif any(cutting.slice_count(term) > MOST_SLICES for term in cutting.terms):
            peak, beside = max(map(cutting.peak_bytes, cutting.terms)), held(least)
            cause = refusals.too_many_slices(program, beside, MOST_SLICES, peak, budget)
            return cause.saying(self.largest_step(cutting))
        else:
            return None
        streamable = self.is_output and not self.job.nested and bool(self.statement.shape)
        return cause.saying(self.largest_step(cutting) + refusals.ADVICE * streamable)

    def largest_step(self, cutting: Cutting) -> str:
        pairs = zip(
            (term.footprint.largest for term in cutting.terms), self.statement.terms, strict=True
        )
        step, term = max(pairs, key=lambda pair: pair[0].nbytes)
        return refusals.largest_step(step.known.nnz, step.indices, term)
