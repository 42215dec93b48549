"""From a bound call to its results, through the cache."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from fiberfuse.cache import calls, giving_way, recall
from fiberfuse.call import Call
from fiberfuse.excerpts import excerpted
from fiberfuse.executable import Executable, prepare
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.operands import Operand
from fiberfuse.runtime.budget import Budget
from fiberfuse.scanning import sparsified

_LARGE_BYTES = 2**24  # a run that takes less is not worth a look at the memory that is left


def evaluate(call: Call, operands: Sequence[Operand]) -> list[Any]:
    """One result for each output."""

    def run() -> list[Any]:
        if excerpts := excerpted(call, operands):
            return _evaluate(call.after_scan(operands)._replace(scans=call.scans), excerpts)
        return _evaluate(call, operands)

    return giving_way(run, call.options.memory_limit)


def _evaluate(call: Call, operands: Sequence[Operand]) -> list[Any]:
    key = recall.key(call.head, operands)
    found = calls.find(key)
    if found and _follows_free_memory(call, found) and found.peak_bytes > Budget.of(None).limit:
        calls.forget(key)
        found = None
    executable = found or prepare(call.job(operands), operands)
    if executable.tying and (tied := call.after_tying(operands)):
        executable.planned = None
        results = _evaluate(tied, operands)
    elif call.scans and (sparse := sparsified(operands, executable.scanned)):
        executable.planned = None
        results = _evaluate(call.after_scan(operands), sparse)
    else:
        results = executable.run(operands, call.executor)
    if found is None:
        _remember(key, call, executable, operands)
    else:
        calls.reweigh(key)
    return results


def _follows_free_memory(call: Call, executable: Executable) -> bool:
    """Whether it was prepared for the memory that was available then, which may shrink."""
    return executable.peak_bytes > _LARGE_BYTES and call.options.memory_limit is None


def _remember(
    key: Hashable, call: Call, executable: Executable, operands: Sequence[Operand]
) -> None:
    if any(pattern is not None and pattern.borrowed for pattern in executable.job.onto):
        return  # the job would keep that pattern's buffer alive
    patterns = (x.pattern for x in operands if isinstance(x, SparseTensor))
    lenders = [
        pattern.original or pattern
        for pattern in patterns
        if isinstance(pattern, Pattern) and pattern.borrowed
    ]
    direct = None if _follows_free_memory(call, executable) else executable.direct()
    calls.store(key, executable, direct, lenders)
