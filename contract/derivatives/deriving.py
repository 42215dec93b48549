"""From a frozen call to the blueprint of a derivative."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fiberfuse.blueprints import Blueprint, derived_call
from fiberfuse.derivatives.sized_drafts import SizedDraft
from fiberfuse.executable import Executable
from fiberfuse.expression.adjoints import Adjoints
from fiberfuse.expression.drafts import Piece
from fiberfuse.expression.tangents import add_tangents
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packing import PackedPattern, StoredPattern, symmetry_of
from fiberfuse.options import Options
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.planning.symmetries import Symmetries
from fiberfuse.recording.stored import is_full
from fiberfuse.slots import Outlet, Slot, stored_cells

Results = Sequence[Sequence[Piece]]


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
        job, given = executable.job, blueprint.call.options
        self.original, self.positions = blueprint, positions
        self.program, self.trees, self.dtype = job.program, executable.trees, job.dtype
        options = Options(
            dtype=job.dtype,
            optimize=given.optimize if is_automatic(given.optimize) else None,
            threads=given.threads,
            memory_limit=given.memory_limit,
        )
        self.draft = SizedDraft(job.program, blueprint.slots, options)
        outputs = iter(job.program.outputs)
        self.results = [[Piece(next(outputs), cuts) for cuts in x.cuts] for x in outlets]
        self.result_slots = [outlet.slot for outlet in outlets]
        # The pattern of each result, unless the program decides it.
        onto = given.onto if blueprint.outlets is None else [x.slot.entries for x in outlets]
        self.onto: Sequence[StoredPattern | None] = onto or [None] * len(outlets)
        self.groups, self.has_several = dict(blueprint.groups), isinstance(given.outputs, tuple)

    def vjp(self, several: bool) -> Derivative:
        """It gives a tuple if `several`."""
        draft, seeds = self.draft, self._seeds()
        slots = [self.original.slots[position] for position in self.positions]

        def swept(draft: SizedDraft, confined: Collection[int]) -> tuple[Adjoints, Results]:
            is_complex = self.dtype.kind == "c"
            adjoints = Adjoints(draft, self.positions, is_complex, confined, draft.counted)
            for seed, pieces in zip(seeds, self.results, strict=True):
                adjoints.seed(seed, pieces)
            adjoints.sweep()
            steps = [[*symmetry_of(slot.entries).steps()] for slot in slots]
            return adjoints, [*map(adjoints.gradient, self.positions, steps)]

        trial = draft.copy()
        gradients = swept(draft, draft.confined(trial, swept(trial, ())[0]))[1]
        weighted = [slot._replace(dtype=self.dtype).weighted(1) for slot in slots]
        return self._finished("vjp", gradients, weighted, several)

    def _seeds(self) -> list[int]:
        """The cotangent of each result's whole tensor.

        That of a packed result is spread over each orbit, so that the adjoints have the symmetry
        too. This is right only if the result keeps it however the operands change.
        """
        draft, spread = self.draft, self._proven_symmetric()
        slots = [x.weighted(-proven) for x, proven in zip(self.result_slots, spread, strict=True)]
        seeds = self._prepend("cotangent", slots, self.has_several)
        draft.split(self.trees, self.positions, slots)
        self._restrict_quotients(self.onto)
        for number, onto in enumerate(self.onto):
            if isinstance(onto, PackedPattern) and not spread[number]:
                seeds[number] = draft.add_product(seeds[number], draft.mask_on(*stored_cells(onto)))
            elif onto is None:  # so no product reaches the zeros that fill its gaps
                seeds[number] = draft.filled(seeds[number])
        return seeds

    def _proven_symmetric(self) -> list[bool]:
        """For each result, whether it is packed under a symmetry that follows from the program."""
        if not any(isinstance(slot.pattern, PackedPattern) for slot in self.result_slots):
            return [False] * len(self.results)
        given = [symmetry_of(slot.entries) or None for slot in self.original.slots]
        found = Symmetries(self.program, given, masked=(), means=False).of_sources

        def is_proven(slot: Slot, pieces: Sequence[Piece]) -> bool:
            own, claimed = found[pieces[0].source], symmetry_of(slot.entries).generators
            if slot.power or own is None or pieces[0].cuts or pieces[1:]:
                return bool(slot.power)  # as a gradient has it, which is a mean over the group
            return all(own.sign_of(axes) == sign for axes, sign in claimed)

        return [*map(is_proven, self.result_slots, self.results)]

    def jvp(
        self, several: bool, tangents: Sequence[Slot | None], onto: Sequence[StoredPattern | None]
    ) -> Derivative:
        """It takes a tuple if `several`. None stands for the usual pattern, in both sequences."""
        draft, operands = self.draft, self.original.slots
        given = [new or operands[n] for n, new in zip(self.positions, tangents, strict=True)]
        sources = self._prepend("tangent", given, several)
        slots = [
            slot if pattern is None else Slot.on(pattern, self.dtype).weighted(slot.power)
            for slot, pattern in zip(self.result_slots, onto, strict=True)
        ]
        # Tangents on other patterns reach other entries, but a gradient stays on its operand's.
        moves = any(tangents) and self.original.outlets is None
        kept = [new or (None if moves else old) for new, old in zip(onto, self.onto, strict=True)]
        draft.split(self.trees, self.positions, slots)
        self._restrict_quotients(kept)
        varied = add_tangents(draft, dict(zip(self.positions, sources, strict=True)))
        results = [
            [Piece(varied[source], cuts) for source, cuts in pieces if source in varied]
            or [Piece(draft.add_zeros(slot.shape))]
            for pieces, slot in zip(self.results, slots, strict=True)
        ]
        unknown = {n: results[n][0].source for n, x in enumerate(kept) if moves and x is None}
        reached = draft.patterns([*unknown.values()])
        for number, source in unknown.items():
            slots[number] = Slot.on(reached[source], self.dtype)
        return self._finished("jvp", results, slots, self.has_several)

    def _prepend(self, word: str, slots: Sequence[Slot], several: bool) -> list[int]:
        """New operands, under a name that the call does not have yet."""
        draft, count = self.draft, len(slots)
        taken = {*draft.operands.values(), *self.groups}
        for name in itertools.chain([word], (f"{word}{n}" for n in itertools.count(2))):
            names = [f"{name}_{number}" for number in range(count)] if several else [name]
            if taken.isdisjoint([name, *names]):
                break
        self.groups = {x: range(r.start + count, r.stop + count) for x, r in self.groups.items()}
        self.groups.update({name: range(count)} if several else {})
        sources = draft.prepend_operands(names, [slot.shape for slot in slots])
        draft.slots.update(zip(sources, [x._replace(dtype=self.dtype) for x in slots], strict=True))
        return sources

    def _restrict_quotients(self, onto: Sequence[StoredPattern | None]) -> None:
        """A derivative reads a quotient, which is then no longer cut down to its `onto`."""
        draft = self.draft
        reads = Counter(f.source for s in draft.statements.values() for f in s.factors)
        reads.update([piece.source for pieces in self.results for piece in pieces])
        for pieces, pattern in zip(self.results, onto, strict=True):
            if pattern is None or is_full(pattern):
                continue
            for source, cuts in pieces:
                if reads[source] == 1 and draft.statements[source].divisor:
                    draft.multiply(source, draft.mask_on(pattern), cuts)

    def _finished(
        self, kind: str, results: Results, slots: Sequence[Slot], several: bool
    ) -> Derivative:
        draft = self.draft
        outlets = [*map(Outlet, slots, [[piece.cuts for piece in pieces] for pieces in results])]
        program, constants = draft.finished([x.source for pieces in results for x in pieces])
        options = draft.options._replace(outputs=(kind,) * len(results) if several else None)
        text = f"{kind} of {self.original.call.expression.text}"
        operands = draft.slots_with(constants)
        values = [*map(draft.values_of, constants, operands[len(draft.operands) :])]
        call = derived_call(program, text, options, outlets)
        return Derivative(Blueprint(call, operands, outlets, self.groups), values)
