"""A draft with its operands' patterns, and the choices that hang on the sizes of its tensors."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from fiberfuse.blueprints import Blueprint
from fiberfuse.call import Call
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Program
from fiberfuse.expression.adjoints import Adjoints
from fiberfuse.expression.derived import DerivedExpression
from fiberfuse.expression.drafts import Constant, Draft, Mask, Ones
from fiberfuse.expression.subproducts import split_products
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packed_entries import PackedEntries
from fiberfuse.formats.packing import StoredPattern, whole_pattern
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.options import Options
from fiberfuse.preparation import in_detail
from fiberfuse.slots import Slot
from fiberfuse.specs import TensorSpec

_FEW_ENTRIES = 2**14  # so many are cheap to compute, and lists drop those that reach no output
_FILLING = 1.5  # cells for each entry
_OUTGROWN = 4  # times some count of entries, which is beyond the error of the estimates


class SizedDraft(Draft):
    """`slots` has the operands by their sources, and `counted` the patterns of some others."""

    def __init__(self, program: Program, slots: Sequence[Slot], options: Options) -> None:
        super().__init__(program, [slot.shape for slot in slots])
        self.slots, self.options, self.dtype = (
            dict(enumerate(slots)),
            options,
            np.dtype(options.dtype),
        )
        self.counted: dict[int, StoredPattern] = {}
        self._flags: dict[int, Array | None] = {}

    def mask_on(self, pattern: StoredPattern, flags: Array | None = None) -> int:
        """A constant with ones on the whole pattern, or else with these flags as its values."""
        source = self.new_source(pattern.shape)
        self.counted[source], self._flags[source] = pattern, flags
        return self.constant(Mask(source))

    def filled(self, operand: int) -> int:
        """As an array, if that is not much larger."""
        slot = self.slots[operand]
        pays = _FEW_ENTRIES < math.prod(slot.shape) <= _FILLING * slot.length
        return self.add_filled(operand) if pays and isinstance(slot.pattern, Pattern) else operand

    def split(
        self, trees: Sequence[Pairs], operands: Iterable[int], results: Iterable[Slot]
    ) -> None:
        """Long products, at steps that are small or that a run stores anyway.

        Those on blocks and arrays are always stored. Others may be fused, and far too large.
        """
        trial, varying = self.copy(), self.dependents([*operands])
        steps, slots = split_products(trial, trees, varying), [*self.slots.values(), *results]
        patterns = {}
        if any(isinstance(slot.pattern, Pattern | PackedEntries) for slot in slots):
            known = trial.estimates(steps.values())
            most = max(_FEW_ENTRIES, *(slot.length for slot in slots))
            patterns = trial.patterns(
                [
                    n
                    for n, x in known.items()
                    if _FEW_ENTRIES < x.nnz <= _OUTGROWN * most and not x.dense
                ]
            )
            steps = {x: n for x, n in steps.items() if (patterns.get(n) or known[n]).nnz <= most}
        for step, source in split_products(self, trees, varying, steps).items():
            if steps[step] in patterns:
                self.counted[source] = patterns[steps[step]]

    def confined(self, trial: SizedDraft, adjoints: Adjoints) -> set[int]:
        """The sparse quotients, and the sources that their adjoints outgrew in a trial."""
        arrays = trial.arrays([source for source, x in self.slots.items() if x.pattern is None])
        confined = {source for source, x in self.statements.items() if x.divisor} - arrays
        suspects = {
            adjoint: source
            for adjoint, source in adjoints.unbounded.items()
            if source not in arrays and math.prod(trial.shapes[adjoint]) > _FEW_ENTRIES
        }
        known = trial.estimates([*suspects.values(), *suspects])
        ones = {n: math.prod(x.shape) for x, n in trial.constants.items() if isinstance(x, Ones)}
        for adjoint, source in suspects.items():
            # Even an empty adjoint would need its rows of ones.
            rows = [ones.get(factor.source, 0) for factor in trial.statements[adjoint].factors]
            entries = (self.counted.get(source) or known[source]).nnz
            if max(known[adjoint].nnz, *rows) > _OUTGROWN * entries + _FEW_ENTRIES:
                confined.add(source)
        return confined

    def estimates(self, sources: Collection[int]) -> dict[int, Statistics]:
        """From planning alone."""
        if not (wanted := list(dict.fromkeys(sources))):
            return {}
        blueprint = self._blueprint_for(wanted)
        operands = [
            TensorSpec(x.shape) if x.pattern is None else x.holding(np.zeros(x.length, self.dtype))
            for x in blueprint.slots
        ]
        graph = in_detail(blueprint.job(), operands).take_plan(operands).graph
        found = [graph.statistics[output.use.node] for output in graph.outputs]
        return dict(zip(wanted, found, strict=True))

    def patterns(self, sources: Sequence[int]) -> dict[int, AnyPattern]:
        """From a run on zeros."""
        if not sources:
            return {}
        recording = self._blueprint_for(sources).recorded().recording
        assert recording is not None
        layouts = [layout for layout in recording.layouts if isinstance(layout, AnyPattern)]
        return dict(zip(sources, layouts, strict=True))

    def _blueprint_for(self, sources: Sequence[int]) -> Blueprint:
        draft = self.copy()
        program, constants = draft.finished([*map(draft.add_copy, sources)])
        call = Call(DerivedExpression(program, ""), "names", self.options)
        return Blueprint(call, self.slots_with(constants))

    def slots_with(self, constants: Sequence[Constant]) -> list[Slot]:
        """Of the operands, and then of these constants."""
        known = {source: slot.pattern for source, slot in self.slots.items()} | self.counted
        known |= self.patterns(
            [x.source for x in constants if isinstance(x, Mask) and x.source not in known]
        )

        def slot_of(constant: Constant) -> Slot:
            if isinstance(constant, Mask):
                pattern = known[constant.source]
                whole = None if pattern is None else whole_pattern(pattern)
                return Slot(self.shapes[constant.source], self.dtype, whole)
            empty = None if isinstance(constant, Ones) else SparseTensor(constant.shape).pattern
            return Slot(constant.shape, self.dtype, empty)

        return [*map(self.slots.__getitem__, self.operands), *map(slot_of, constants)]

    def values_of(self, constant: Constant, slot: Slot) -> Array:
        require_memory(slot.length * self.dtype.itemsize, "a mask of the derivative")
        flags = self._flags.get(constant.source) if isinstance(constant, Mask) else None
        return np.ones(slot.length, self.dtype) if flags is None else flags.astype(self.dtype)
