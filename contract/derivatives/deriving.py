"""From a frozen call to the blueprint of a derivative. Here the patterns have their say."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fiberfuse.blueprints import Blueprint, derived_call
from fiberfuse.call import Call
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.executable import Executable, prepare_in_detail
from fiberfuse.expression.adjoints import Adjoints
from fiberfuse.expression.derived import DerivedExpression
from fiberfuse.expression.drafts import Constant, Draft, Mask, Ones, Piece
from fiberfuse.expression.subproducts import split_products
from fiberfuse.expression.tangents import add_tangents
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.options import Options
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.slots import Outlet, Slot
from fiberfuse.specs import TensorSpec

_FEW_ENTRIES = 2**14  # so many are cheap to compute, and lists drop those that reach no output
_OUTGROWN = 4  # times the entries of its source, beyond the error of the estimates


class Derivative(NamedTuple):
    """Its operands are the new ones, those of the original call, and then the `constants`."""

    blueprint: Blueprint
    constants: Sequence[Array]


class Deriver:
    """Makes one derivative, with respect to the operands at some positions.

    It starts from the program as it runs, in which sums that are too large are multiplied out.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        executable: Executable,
        outlets: Sequence[Outlet],
        positions: Sequence[int],
    ) -> None:
        job, options = executable.job, blueprint.call.options
        self.original, self.outlets, self.positions = blueprint, outlets, positions
        self.dtype, self.trees = job.dtype, executable.trees
        self.options = Options(
            dtype=job.dtype,
            optimize=options.optimize if is_automatic(options.optimize) else None,
            threads=options.threads,
            memory_limit=options.memory_limit,
        )
        self.draft = Draft(job.program, [slot.shape for slot in blueprint.slots])
        self.slots = dict(enumerate(blueprint.slots))  # by source
        outputs = iter(job.program.outputs)
        self.results = [[Piece(next(outputs), cuts) for cuts in x.cuts] for x in outlets]
        self.groups, self.has_several = dict(blueprint.groups), isinstance(options.outputs, tuple)

    def vjp(self, several: bool) -> Derivative:
        """It gives a tuple if `several`."""
        cotangents = self._prepend("cotangent", [x.slot for x in self.outlets], self.has_several)
        self._split_products()
        self._restrict_quotients(self._given_slots())

        def swept(draft: Draft, confined: Collection[int]) -> tuple[Adjoints, list[list[Piece]]]:
            adjoints = Adjoints(draft, self.positions, self.dtype.kind == "c", confined)
            for cotangent, pieces in zip(cotangents, self.results, strict=True):
                adjoints.seed(cotangent, pieces)
            adjoints.sweep()
            return adjoints, [*map(adjoints.gradient, self.positions)]

        gradients = swept(self.draft, self._confined(swept(self.draft.copy(), ())[0]))[1]
        slots = [self.slots[position] for position in self.positions]
        return self._finished("vjp", gradients, slots, several)

    def jvp(
        self, several: bool, tangents: Sequence[Slot | None], onto: Sequence[AnyPattern | None]
    ) -> Derivative:
        """It takes a tuple if `several`. None stands for the usual pattern, in both sequences."""
        slots = [new or self.slots[n] for n, new in zip(self.positions, tangents, strict=True)]
        given = dict(zip(self.positions, self._prepend("tangent", slots, several), strict=True))
        self._split_products()
        # Tangents on other patterns reach other entries, but a gradient stays on its operand's.
        moves = any(tangents) and self.original.outlets is None
        asked = [None if x is None else Slot.on(x, self.dtype) for x in onto]
        usual = [None] * len(asked) if moves else self._given_slots()
        self._restrict_quotients([new or old for new, old in zip(asked, usual, strict=True)])
        varied = add_tangents(self.draft, given)
        results = [
            [Piece(varied[source], cuts) for source, cuts in pieces if source in varied]
            or [Piece(self.draft.add_zeros(outlet.slot.shape))]
            for pieces, outlet in zip(self.results, self.outlets, strict=True)
        ]
        slots = [slot or outlet.slot for slot, outlet in zip(asked, self.outlets, strict=True)]
        unknown = [number for number, slot in enumerate(asked) if moves and not slot]
        reached = self._patterns(self.draft, [results[number][0].source for number in unknown])
        for number, pattern in zip(unknown, reached, strict=True):
            slots[number] = Slot.on(pattern, self.dtype)
        return self._finished("jvp", results, slots, self.has_several)

    def _prepend(self, word: str, slots: Sequence[Slot], several: bool) -> list[int]:
        """New operands, under a name that the call does not have yet."""
        taken, count = {*self.draft.operands.values(), *self.groups}, len(slots)
        for name in itertools.chain([word], (f"{word}{n}" for n in itertools.count(2))):
            names = [f"{name}_{number}" for number in range(count)] if several else [name]
            if taken.isdisjoint([name, *names]):
                break
        self.groups = {x: range(r.start + count, r.stop + count) for x, r in self.groups.items()}
        self.groups.update({name: range(count)} if several else {})
        sources = self.draft.prepend_operands(names, [slot.shape for slot in slots])
        self.slots.update(zip(sources, [x._replace(dtype=self.dtype) for x in slots], strict=True))
        return sources

    def _split_products(self) -> None:
        """Only at steps that are small or that a run stores anyway. Others are best left fused."""
        trial, varying = self.draft.copy(), self.draft.dependents(self.positions)
        if not (steps := split_products(trial, self.trees, varying)):
            return
        entrywise = any(isinstance(x.pattern, Pattern) for x in self.slots.values())
        if entrywise:
            known = self._estimates(trial, steps.values())
            most = max(_FEW_ENTRIES, *(slot.length for slot in self.slots.values()))
            steps = {step: source for step, source in steps.items() if known[source].nnz <= most}
        split_products(self.draft, self.trees, varying, steps)

    def _restrict_quotients(self, slots: Sequence[Slot | None]) -> None:
        """A derivative reads a quotient, which `onto` then no longer cuts down to these slots."""
        draft = self.draft
        reads = Counter(f.source for s in draft.statements.values() for f in s.factors)
        reads.update([piece.source for pieces in self.results for piece in pieces])
        for pieces, slot in zip(self.results, slots, strict=True):
            for source, cuts in pieces if slot and slot.pattern else ():
                if slot and reads[source] == 1 and draft.statements[source].divisor:
                    self.slots[result := draft.new_source(slot.shape)] = slot
                    draft.multiply(source, draft.constant(Mask(result)), cuts)

    def _given_slots(self) -> list[Slot | None]:
        """Of the results whose pattern the program does not decide."""
        onto = self.original.call.options.onto or [None] * len(self.outlets)
        if self.original.outlets is not None:
            return [outlet.slot for outlet in self.outlets]
        return [None if x is None else self.outlets[n].slot for n, x in enumerate(onto)]

    def _confined(self, adjoints: Adjoints) -> set[int]:
        """The sparse quotients, and the sources whose adjoints have far more entries than they."""
        draft = adjoints.draft
        arrays = draft.arrays([source for source, x in self.slots.items() if x.pattern is None])
        quotients = {source for source, x in self.draft.statements.items() if x.divisor} - arrays
        suspects = {
            adjoint: source
            for adjoint, source in adjoints.unbounded.items()
            if source not in arrays and math.prod(draft.shapes[adjoint]) > _FEW_ENTRIES
        }
        known = self._estimates(draft, [*suspects.values(), *suspects])
        ones = {source: x.shape[0] for x, source in draft.constants.items() if isinstance(x, Ones)}

        def size(adjoint: int) -> float:
            """Even an empty adjoint would need its rows of ones."""
            rows = [ones.get(factor.source, 0) for factor in draft.statements[adjoint].factors]
            return max(known[adjoint].nnz, *rows)

        return quotients | {
            x for a, x in suspects.items() if size(a) > _OUTGROWN * known[x].nnz + _FEW_ENTRIES
        }

    def _estimates(self, draft: Draft, sources: Collection[int]) -> dict[int, Statistics]:
        """From planning alone."""
        if not sources:
            return {}
        wanted = list(dict.fromkeys(sources))
        blueprint = self._blueprint_for(draft, wanted)
        operands = [
            TensorSpec(x.shape) if x.pattern is None else x.holding(np.zeros(x.length, self.dtype))
            for x in blueprint.slots
        ]
        graph = prepare_in_detail(blueprint.job(), operands, True).take_plan(operands).graph
        found = [graph.statistics[output.use.node] for output in graph.outputs]
        return dict(zip(wanted, found, strict=True))

    def _patterns(self, draft: Draft, sources: Sequence[int]) -> list[AnyPattern]:
        """From a run on zeros."""
        if not sources:
            return []
        recording = self._blueprint_for(draft, sources).recorded().recording
        assert recording is not None
        return [layout for layout in recording.layouts if isinstance(layout, AnyPattern)]

    def _blueprint_for(self, draft: Draft, sources: Sequence[int]) -> Blueprint:
        draft = draft.copy()
        program, constants = draft.finished([*map(draft.add_copy, sources)])
        call = Call(DerivedExpression(program, ""), "names", self.options)
        return Blueprint(call, self._slots_of(draft, constants))

    def _slots_of(self, draft: Draft, constants: Sequence[Constant]) -> list[Slot]:
        """Of the draft's operands and then of these constants."""
        patterns = {source: slot.pattern for source, slot in self.slots.items()}
        unknown = [x.source for x in constants if isinstance(x, Mask) and x.source not in patterns]
        patterns.update(zip(unknown, self._patterns(draft, unknown), strict=True))

        def slot_of(constant: Constant) -> Slot:
            if isinstance(constant, Mask):
                return Slot(draft.shapes[constant.source], self.dtype, patterns[constant.source])
            empty = None if isinstance(constant, Ones) else SparseTensor(constant.shape).pattern
            return Slot(constant.shape, self.dtype, empty)

        return [*map(self.slots.__getitem__, draft.operands), *map(slot_of, constants)]

    def _finished(
        self, kind: str, results: Sequence[Sequence[Piece]], slots: Sequence[Slot], several: bool
    ) -> Derivative:
        outlets = [
            Outlet(slot._replace(dtype=self.dtype), [piece.cuts for piece in pieces])
            for slot, pieces in zip(slots, results, strict=True)
        ]
        program, constants = self.draft.finished([x.source for pieces in results for x in pieces])
        options = self.options._replace(outputs=(kind,) * len(results) if several else None)
        text = f"{kind} of {self.original.call.expression.text}"
        operands = self._slots_of(self.draft, constants)
        lengths = [slot.length for slot in operands[len(self.draft.operands) :]]
        require_memory(sum(lengths) * self.dtype.itemsize, "the masks of a derivative")
        blueprint = Blueprint(
            derived_call(program, text, options, outlets), operands, outlets, self.groups
        )
        return Derivative(blueprint, [np.ones(length, self.dtype) for length in lengths])
