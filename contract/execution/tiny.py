"""A product of a few small sparse tensors, whose first call needs neither planner nor recorder."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from fiberfuse.estimation.trees import Pairs
from fiberfuse.execution.jobs import Operand, values_of
from fiberfuse.expression import Program
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.kernels.tape.executor import Direct, Tape
from fiberfuse.kernels.tape.spec import Kind, Operation, TapeSpec
from fiberfuse.methods.tiny import Listing, listed_product
from fiberfuse.recording.long_sums import short_lists
from fiberfuse.recording.recording import Recording, Result, held_bytes
from fiberfuse.recording.tapes import OPERATION_BYTES, TapeRoutine
from fiberfuse.runtime import native


class TinyRunner:
    """Runs on any values of the first run's patterns and dtype, like a `Runner`."""

    def __init__(
        self, listing: Listing, sources: Sequence[int], operand_count: int, dtype: np.dtype[Any]
    ) -> None:
        """`sources` has the operand that each factor reads."""
        self.trees: tuple[Pairs, ...] = (listing.pairs,)
        self.pattern, self.dtype = listing.pattern, dtype
        sizes = [step.size for step in listing.steps[:-1]]
        result = operand_count
        buffers = [*sources, *range(result + 1, result + 1 + len(sizes)), result]
        operations = []
        self.nbytes = held_bytes(listing.pattern) + sum(sizes) * dtype.itemsize
        for out, (left, right, size, places, lefts, rights) in zip(
            buffers[len(sources) :], listing.steps, strict=True
        ):
            tables: dict[str, Any] = {
                "out_inner": places,
                "left_inner": lefts,
                "right_inner": rights,
            }
            op = Operation(Kind.LIST, out, buffers[left], buffers[right], len(places), **tables)
            operations.append(Operation(Kind.ZERO, out, inner_count=size))
            operations += short_lists(op) if native.is_single(dtype) else [op]
            self.nbytes += 3 * places.nbytes + 2 * OPERATION_BYTES
        *offsets, scratch_size = itertools.accumulate(sizes, initial=0)
        spec = TapeSpec(
            tuple(operations), operand_count, (self.pattern.nnz,), tuple(offsets), scratch_size
        )
        self.tape = Tape(spec, dtype, native.loops_address(dtype), 0, True)

    def __call__(self, operands: Sequence[Operand]) -> list[Any]:
        results = self.tape.run(values_of(operands))
        assert results is not None
        return [wrap(self.pattern, results[0]) if self.pattern.shape else results[0][0]]

    def direct(self) -> Direct:
        return Direct(self.tape, self.pattern if self.pattern.shape else None, itemgetter(0))

    def recording(self, threads: int) -> Recording:
        """The same arithmetic, for batches."""
        spec = self.tape.spec
        result = spec.input_count
        zeros = {op.out: op.inner_count for op in spec.operations if op.kind == Kind.ZERO}
        sizes = [zeros.get(buffer, 0) for buffer in range(max(zeros) + 1)]
        step = TapeRoutine(spec.operations, range(result), [result], sizes, self.dtype, threads)
        return Recording([step], result, self.dtype, [Result(result, self.pattern)], sizes)


def tiny_runner(program: Program, operands: Sequence[Operand]) -> TinyRunner | None:
    """None unless the program is one plain product of sparse tensors of one native dtype."""
    statement, dtype = program.statements[0], operands[0].dtype
    factors = statement.terms[0].factors
    patterns = [x.pattern for x in operands if isinstance(x, SparseTensor) and x.dtype == dtype]
    if (
        len(program.statements) > 1
        or len(statement.terms) > 1
        or statement.terms[0].has_number
        or len(patterns) < len(operands)
        or dtype != native.working_dtype(dtype)
        or any(factor.conjugate for factor in factors)
    ):
        return None
    listing = listed_product([(patterns[f.source], f.indices) for f in factors], statement.indices)
    return listing and TinyRunner(listing, [f.source for f in factors], len(operands), dtype)
