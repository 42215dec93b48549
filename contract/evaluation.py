"""From a bound call to its results, through the cache."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from fiberfuse.cache import calls, class_key, giving_way, recall
from fiberfuse.call import Call
from fiberfuse.excerpts import excerpted
from fiberfuse.executable import Executable
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.kernels.index.listing import MOST_FACTORS
from fiberfuse.operands import Operand
from fiberfuse.preparation import in_detail, in_size_class
from fiberfuse.runtime.budget import Budget
from fiberfuse.scanning import sparsified
from fiberfuse.size_classes import SizeClass

_LARGE_BYTES = 2**24  # a run that takes less is not worth a look at the memory that is left
_SMALL_RECORDING = 2**16  # bytes
_QUICKLY_HASHED = 2**15  # entries


def evaluate(call: Call, operands: Sequence[Operand]) -> list[Any]:
    """One result for each output."""

    def run() -> list[Any]:
        if excerpts := excerpted(call, operands):
            return _evaluate(call.after_scan(operands)._replace(scans=call.scans), excerpts)
        return _evaluate(call, operands)

    return giving_way(run, call.options.memory_limit)


def _evaluate(call: Call, operands: Sequence[Operand]) -> list[Any]:
    """A first sight only computes. Patterns are hashed once a call has probably been seen."""
    head = call.head
    glance = recall.glance(head, operands)
    seen = glance in calls.glances
    key = recall.key(head, operands) if seen else None
    found = calls.find(key) if seen else None
    if found and _follows_free_memory(call, found) and found.peak_bytes > Budget.of(None).limit:
        calls.forget(key)
        found = None
    executable, grown_class = (found, None) if found else _prepared(call, head, operands, seen)
    preparation = executable.preparation
    if preparation.tying and (tied := call.after_tying(operands, executable.job)):
        preparation.drop_plan()
        results = _evaluate(tied, operands)
    elif call.scans and (sparse := sparsified(operands, preparation.scanned)):
        preparation.drop_plan()
        results = _evaluate(call.after_scan(operands), sparse)
    else:
        results = executable.run(operands, call.executor)
    if grown_class is not None:
        calls.reweigh(grown_class)
    if found is not None:
        calls.reweigh(key)
    elif executable.keeps or _is_cheap_to_keep(executable, operands):
        executable.keeps = True  # for a scan may have put off its first run
        _remember(key or recall.key(head, operands), glance, call, executable, operands)
    else:
        calls.store(glance, None, glance)
    return results


def _prepared(
    call: Call, head: Hashable, operands: Sequence[Operand], seen: bool
) -> tuple[Executable, Hashable]:
    """With the key of its size class, if that is to be weighed after the run."""
    job, onto = None, call.options.onto
    if len(operands) <= MOST_FACTORS:
        key = class_key(call.class_head if onto else head, call.binding, operands)
        size_class = calls.find(key)
        if size_class is None:
            job = call.job(operands)
            size_class = SizeClass(job, operands, call.options.memory_limit is not None)
        if preparation := in_size_class(size_class, operands, onto, seen):
            if job is not None:
                calls.store(key, size_class)
            grown, size_class.has_grown = size_class.has_grown, False
            return Executable(preparation, seen), key if grown else None
    job = job or call.job(operands)
    # Planning these twice would cost more than a recording that is never run.
    terms = [term for statement in job.program.statements for term in statement.terms]
    keeps = seen or job.runs == "many" or sum([len(x.factors) for x in terms]) > MOST_FACTORS
    return Executable(in_detail(job, operands), keeps), None


def _is_cheap_to_keep(executable: Executable, operands: Sequence[Operand]) -> bool:
    """After a first sight: a small recording that lacks nothing, of patterns that hash quickly.

    Keeping a tiny one would take half as long as making it again.
    """
    return (
        not executable.job.tiny
        and executable.lacks_nothing
        and executable.nbytes <= _SMALL_RECORDING
        and sum([x.nnz for x in operands if isinstance(x, SparseTensor)]) <= _QUICKLY_HASHED
    )


def _follows_free_memory(call: Call, executable: Executable) -> bool:
    """Whether it was prepared for the memory that was available then, which may shrink."""
    if executable.job.tiny or call.options.memory_limit is not None:
        return False
    return executable.peak_bytes > _LARGE_BYTES


def _remember(
    key: Hashable, glance: int, call: Call, executable: Executable, operands: Sequence[Operand]
) -> None:
    if any(pattern is not None and pattern.borrowed for pattern in executable.job.onto):
        return  # the job would keep that pattern's buffer alive
    patterns = (x.pattern for x in operands if isinstance(x, SparseTensor))
    lenders = [
        pattern.original or pattern
        for pattern in patterns
        if isinstance(pattern, Pattern) and pattern.borrowed and not pattern.lent
    ]
    direct = None if _follows_free_memory(call, executable) else executable.direct()
    calls.store(key, executable, glance, direct, lenders)
