"""The slices of one statement, from its factors' statistics."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fiberfuse.execution.jobs import Job
from fiberfuse.expression import Factor, Statement, Term
from fiberfuse.formats.pattern import Pattern
from fiberfuse.planning.footprint import COUNTING, footprint
from fiberfuse.planning.ledger import POSITION, StoredStep, tensor_bytes
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.policy import LONE_LIST_LIMIT, Policy
from fiberfuse.planning.search.greedy import greedy_tree
from fiberfuse.planning.search.strategy import find_trees, is_automatic
from fiberfuse.planning.selection import Selection, selected_statistics
from fiberfuse.planning.statistics import LONGEST_PROFILE, PatternStatistics, Statistics, volume
from fiberfuse.planning.trees import Network, Pairs, Samples, TreeLeaf
from fiberfuse.slicing.counts import MOST_SLICES, Goal, StatementModel, TermModel
from fiberfuse.slicing.floors import least_entries
from fiberfuse.slicing.loads import Load, load_along
from fiberfuse.slicing.parts import with_unit_modes
from fiberfuse.slicing.programs import term_job

# Below this, the interpreter's own objects outweigh a slice's arrays.
SMALLEST_BUDGET = 2**17
_MARGIN = 0.8  # of a slice's budget, so that few slices need a second cut when they are run
_PROFILING = 96  # bytes for each coordinate of an operand: degrees, their products, and loads
_BYTES_PER_LISTED_MULTIPLY = 1024  # of a slice's budget, as a list may overrun its estimate
_SMALL_BLOCK = 2**20  # entries, of a result that is thinned or handed out as it is built
_SLICES_AT_ONCE = 4  # that an executor can run within the limit
_LONGEST_TASK = 5e8  # nanoseconds
_SHORTEST_TASK = 1e7
_FEWEST_TASKS, _MOST_TASKS = 16, 4096
_LONGEST_TICK = 2e8
_MOST_TICKS = 64


class Wishes(NamedTuple):
    """What bears on the slices, besides the memory limit."""

    thinned: bool = False  # drop_tol
    streamed: bool = False  # the caller takes the result block by block
    spread: bool = False  # an executor
    watched: bool = False  # a progress bar
    nested: bool = False  # the statement is itself a slice, which has proved too large


class Cut(NamedTuple):
    """Part n of the index is range(bounds[n], bounds[n + 1])."""

    index: str  # type: ignore[assignment]
    bounds: tuple[int, ...]

    @property
    def parts(self) -> int:
        return len(self.bounds) - 1


def boxes(cuts: Sequence[Cut]) -> Iterator[dict[str, range]]:
    """Every combination of parts, the last cut's fastest."""
    ranges = [[range(*pair) for pair in itertools.pairwise(cut.bounds)] for cut in cuts]
    indices = [cut.index for cut in cuts]
    return (dict(zip(indices, chosen, strict=True)) for chosen in itertools.product(*ranges))


class TermSlices(NamedTuple):
    """`cuts` are those of summed indices. `peak_bytes` is the estimate for one slice, of which
    `outside_bytes` are its parts of the operands and the sum that waits for it.
    `trusted` says that the estimate beats a slice's own, unless that rests on a sample."""

    tree: Pairs
    cuts: tuple[Cut, ...]
    peak_bytes: float
    outside_bytes: float
    trusted: bool

    @property
    def parts(self) -> int:
        return math.prod(cut.parts for cut in self.cuts)


class StatementSlices(NamedTuple):
    """`cuts` of free indices divide the result into blocks. A slice is one part of one term of
    one block, and may take `budget` bytes; all that run at once may take `shared_budget`.
    `refusal` says why the statement cannot run."""

    name: str
    cuts: tuple[Cut, ...]
    terms: tuple[TermSlices, ...]
    dense: bool  # every cell of the result is reached
    keyed: bool  # the result's pattern comes from its blocks
    result_nnz: float
    result_bytes: float
    budget: float
    shared_budget: float
    cost: float
    refusal: str | None

    @property
    def blocks(self) -> int:
        return math.prod(cut.parts for cut in self.cuts)

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.blocks * sum(term.parts for term in self.terms)


class Outline(Statistics):
    """Stands for a pattern that is too large to be counted within the memory limit."""

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern.shape, float(pattern.nnz), pattern.mode_order)
        self.outlined = pattern


def _profiled_coordinates(known: Statistics) -> int:
    """Planning keeps vectors along all but the longest modes of a sparse tensor."""
    longest = min(LONGEST_PROFILE, 8 * known.nnz + 2**16)
    return sum([extent for extent in known.shape if extent <= longest])


def affordable(known: Statistics, limit: float) -> Statistics:
    """The statistics themselves if counting their pattern fits in the limit."""
    if known.pattern is None or known.dense:
        return known
    needed = max(known.nnz * COUNTING, _profiled_coordinates(known) * _PROFILING)
    return known if needed <= max(limit, 2**20) else Outline(known.pattern)


def slice_policy(policy: Policy, budget: float) -> Policy:
    """A list takes many times the memory of a nest, and a slice never runs it twice."""
    lists = min(policy.list_limit, LONE_LIST_LIMIT, budget / _BYTES_PER_LISTED_MULTIPLY)
    return policy._replace(memory_limit=budget, list_limit=lists, replayed=False)


def planned_within(job: Job, operands: Sequence[Statistics]) -> Planned:
    """As `Job.planned`, but a pattern of `onto` that is too large is not counted either."""
    limit = job.policy.memory_limit
    return job.planned(operands, lambda pattern: affordable(PatternStatistics(pattern), limit))


def too_large(what: str, nbytes: float, limit: float, largest: StoredStep, terms: str) -> str:
    return (
        f"{what} would take about {nbytes:,.0f} bytes, and the memory limit leaves {limit:,.0f}; "
        f"the largest step, in {terms}, stores about {largest.nnz:,.0f} entries "
        f"over ({', '.join(largest.indices)})"
    )


class StatementSlicer:
    """`room` is what the limit leaves for the statement's result and for its slices."""

    def __init__(
        self,
        job: Job,
        statement: Statement,
        sources: Mapping[int, Statistics],
        converted: Collection[int],
        onto: Pattern | None,
        room: float,
    ) -> None:
        self.job, self.statement, self.onto, self.room = job, statement, onto, room
        self.sources, self.converted = sources, converted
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
            if known.pattern is not None and known.nnz * 16 * len(indices) > max(self.room, 2**22):
                known = Outline(known.pattern)
            self._selected[selection] = selected_statistics(selection, known)
        return self._selected[selection]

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
                if (pattern := known.outlined if isinstance(known, Outline) else known.pattern)
            ]
            return load_along(index, term.extents[index], found.trees, patterns)

        spaced = any(factor.cuts for factor in factors)
        return TermModel(found, load, policy.itemsize, spaced)

    def other_trees(self, term: Term, tree: Pairs) -> list[Pairs]:
        """Rivals of the planned tree, which may store less."""
        if not is_automatic(self.job.policy.optimize) or not 2 <= len(tree) < len(term.factors):
            return []
        leaves = [
            TreeLeaf(n, self.factor_statistics(factor), tuple(dict.fromkeys(factor.indices)))
            for n, factor in enumerate(term.factors)
        ]
        network = Network(leaves, self.statement.indices, Samples(self.room))
        rivals = find_trees(network, None, rivals=True)
        rivals.append(greedy_tree(network, network.factors, smallest_first=True))
        return [pairs for pairs in dict.fromkeys(r.pairs() for r in rivals) if pairs != tree]

    def slices(self, trees: Sequence[Pairs], wishes: Wishes, failed: bool) -> StatementSlices:
        """`failed` says that the statement has already run out of memory in one piece."""
        statement, trees = self.statement, list(trees)
        room = max(self.room, SMALLEST_BUDGET)

        dense = any(
            all(self.sources[f.source].dense for f in term.factors) and all(term.extents.values())
            for term in statement.terms
        )
        if dense and self.onto is None and not wishes.thinned:
            self.job = self.job._replace(form="array")

        def models(thorough: bool) -> list[TermModel]:
            pairs = zip(statement.terms, trees, strict=True)
            return [self.model(term, tree, room, thorough) for term, tree in pairs]

        terms = models(False)
        nnz, nbytes, keyed = self.result_size(terms)
        if keyed and nbytes > room / 2 and not all(term.footprint.measured for term in terms):
            terms = models(True)
            nnz, nbytes, keyed = self.result_size(terms)
        goal = Goal(keyed, wishes.thinned and keyed, not wishes.streamed)
        guessed = keyed and not all(term.footprint.measured for term in terms)
        reserved = min(nbytes, room * (0.75 if goal.thinned or guessed else 1))
        # A guess can be far too high, and a result that is kept whole must fit in any case. So the
        # slices are made for one that does, and a slice that proves larger is cut again.
        hoped = reserved / nbytes if guessed and nbytes and goal.kept and not goal.thinned else 1.0
        for each in terms:
            each.shrink_result(hoped)
        if wishes.streamed:
            reserved = room / 2
        # A slice's result was already counted in the room for its block.
        shared = max(room - reserved, room / (2 if wishes.nested else 16), SMALLEST_BUDGET)
        budget = max(shared / (_SLICES_AT_ONCE if wishes.spread else 1), SMALLEST_BUDGET)

        def fitted(terms: Sequence[TermModel]) -> StatementModel:
            for term in terms:
                term.counts = {}
            model = StatementModel(
                statement.indices, terms, nnz * hoped, self.job.policy.itemsize, goal
            )
            model.fit(_MARGIN * budget)
            return model

        for number, term in enumerate(statement.terms):
            if wishes.nested or terms[number].footprint.first_run_bytes <= budget:
                continue
            least = fitted([terms[number]]).total_cost()
            for tree in self.other_trees(term, trees[number]):
                rival = self.model(term, tree, budget, False)
                rival.shrink_result(hoped)
                if rival.footprint.cost < least and (cost := fitted([rival]).total_cost()) < least:
                    least, terms[number], trees[number] = cost, rival, tree
        model = fitted(terms)
        _divide(model, wishes)
        refusal = self.refusal(model, nbytes, budget, failed)
        if failed and all(model.slices(term) == 1 for term in terms):
            model.halve()

        def cuts(term: TermModel, indices: Sequence[str]) -> tuple[Cut, ...]:
            counts = {} if refusal else model.all_counts(term)
            return tuple(Cut(i, term.load(i).bounds(counts[i])) for i in indices if i in counts)

        sliced = tuple(
            TermSlices(
                tree,
                cuts(term, list(term.counts)),
                model.peak(term),
                model.outside(term),
                term.footprint.measured or hoped < 1,
            )
            for tree, term in zip(trees, terms, strict=True)
        )
        free, cost = cuts(model.leader, statement.indices), model.total_cost()
        return StatementSlices(
            statement.name, free, sliced, dense, keyed, nnz, nbytes, budget, shared, cost, refusal
        )

    def result_size(self, terms: Sequence[TermModel]) -> tuple[float, float, bool]:
        """Its entries and bytes, and whether its pattern is still to be found."""
        shape, itemsize = self.statement.shape, self.job.dtype.itemsize
        if self.job.form == "array" or not shape:
            return volume(shape), volume(shape) * itemsize, False
        if self.onto is not None:
            return self.onto.nnz, self.onto.nnz * itemsize, False
        nnz = min(sum(term.footprint.results[0].nnz for term in terms), volume(shape))
        return nnz, tensor_bytes(nnz, shape, itemsize), True

    def least_entries(self, term: Term) -> float:
        """Of the term's result, whatever the estimates say."""
        factors = [
            (self.factor_statistics(factor), tuple(dict.fromkeys(factor.indices)))
            for factor in term.factors
        ]
        return least_entries(factors, self.statement.indices, self.room)

    def refusal(
        self, model: StatementModel, nbytes: float, budget: float, failed: bool
    ) -> str | None:
        """Only what is sure is refused. Anything else runs until it really passes the limit."""
        footprints = [term.footprint for term in model.terms]
        number = max(range(len(footprints)), key=lambda n: footprints[n].largest)
        step = footprints[number].largest, repr(self.statement.terms[number].text)
        if model.goal.kept and not model.goal.thinned:
            least = nbytes
            if model.goal.keyed:
                each = (
                    self.job.dtype.itemsize + POSITION
                )  # the upper levels may take next to nothing
                least = each * max(
                    f.results[0].nnz / (1.5 if f.measured else 256) for f in footprints
                )
                if least <= self.room and (failed or nbytes > self.room):
                    least = each * max(map(self.least_entries, self.statement.terms))
            if least > self.room:
                what = f"the tensor {self.statement.name!r}"
                return too_large(what, max(nbytes, least), self.room, *step)
        if any(model.slices(term) > MOST_SLICES for term in model.terms):
            peak = max(map(model.peak, model.terms))
            return too_large(f"each of {MOST_SLICES:,} slices", peak, budget, *step)
        return None


def _divide(model: StatementModel, wishes: Wishes) -> None:
    """The number of slices follows from the work alone, so any number of workers gives the same
    bits."""
    work = sum(term.footprint.cost for term in model.terms)
    if model.goal.thinned or wishes.streamed:
        model.divide_result(_SMALL_BLOCK, overhead=0.5)
    if wishes.spread:
        longest = min(max(work / _FEWEST_TASKS, _SHORTEST_TASK), _LONGEST_TASK)
        model.divide_work(max(longest, work / _MOST_TASKS), overhead=1.0)
    elif wishes.watched:
        model.divide_work(max(_LONGEST_TICK, work / _MOST_TICKS), overhead=0.2)
