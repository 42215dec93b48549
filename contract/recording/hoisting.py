"""Doing once the part of a recording that reads only operands whose values are fixed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from fiberfuse.formats.keys import Array
from fiberfuse.kernels.tape.spec import Operation
from fiberfuse.recording.recorder import Routine
from fiberfuse.recording.recording import Recording
from fiberfuse.recording.tapes import TapeRoutine


def hoisted(recording: Recording, fixed: Mapping[int, Array], room: float) -> Recording:
    """The rest of the recording, with the values that it reads of that part as its constants.

    No operation changes, so neither do the bits. Nothing is hoisted if that needs more `room`.
    """
    count, known = recording.operand_count, {*fixed, *recording.constants, recording.operand_count}
    early: list[Routine] = []
    late: list[Routine] = []
    for routine in recording.routines:
        if known.issuperset(routine.inputs):
            early.append(routine)
        elif isinstance(routine, TapeRoutine) and (halves := _halves(routine, known, recording)):
            early.append(halves[0])
            late.append(halves[1])
        else:
            late.append(routine)
        known.update(early[-1].results if early else ())
    if not early:
        return recording
    read = [*(buffer for routine in late for buffer in routine.inputs), *recording.buffers]
    kept = [buffer for buffer in dict.fromkeys(read) if buffer in known and buffer > count]
    if recording.peak_bytes + recording.bytes_of(kept) > room:
        return recording
    arrays = {**recording.constants, **fixed, count: recording.one}
    for routine in early:
        results = routine.run([arrays[buffer] for buffer in routine.inputs])
        arrays.update(zip(routine.results, results, strict=True))
    return recording.with_routines(late, {buffer: arrays[buffer] for buffer in kept})


def _halves(
    tape: TapeRoutine, known: Collection[int], recording: Recording
) -> tuple[TapeRoutine, TapeRoutine] | None:
    """A buffer varies if any operation that writes to it reads one that does."""
    operations, varying, count = tape.operations(), {*tape.inputs}.difference(known), 0
    while count < (count := len(varying)):
        for op in operations:
            if op.left in varying or op.right in varying:
                varying.add(op.out)
    early = [op for op in operations if op.out not in varying]
    late = [op for op in operations if op.out in varying]
    if not (early and late):
        return None

    def part(operations: Sequence[Operation], wanted: Iterable[int]) -> TapeRoutine:
        written = {op.out for op in operations}
        results = [buffer for buffer in dict.fromkeys(wanted) if buffer in written]
        return TapeRoutine(
            operations, _inputs(operations), results, recording.sizes, tape.dtype, tape.threads
        )

    return part(early, [*_inputs(late), *tape.results]), part(late, tape.results)


def _inputs(operations: Sequence[Operation]) -> list[int]:
    own = {-1, *(op.out for op in operations)}
    read = dict.fromkeys(buffer for op in operations for buffer in (op.left, op.right))
    return [buffer for buffer in read if buffer not in own]
