"""From a bound call to its results, by the route that its first occurrence chose."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from fiberfuse.cache import Entry, calls, recall
from fiberfuse.call import Call
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.execution.jobs import Job, Operand, Runner, statistics_of
from fiberfuse.execution.tiny import TinyRunner
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.options import Options
from fiberfuse.planning.planner import Planned
from fiberfuse.runtime.memory import available_bytes
from fiberfuse.scanning import sparsified, worth_scanning
from fiberfuse.slicing.budgets import affordable, planned_within
from fiberfuse.slicing.cuts import Wishes
from fiberfuse.slicing.decision import Slicing, converted_positions, plan_slices, sliced
from fiberfuse.thinning import without_small_entries

_SCAN_BYTES = 10  # of the limit, for each value of an array that may become a sparse tensor
_LARGE_BYTES = 2**24


class _Scan(NamedTuple):
    """The route of a call whose dense operands are looked at each time before it runs."""

    positions: tuple[int, ...]
    format: str  # of the results, which must not follow what is found
    nbytes: int = 2000


class _Sliced(NamedTuple):
    """The route of a call that runs in slices. Only their bounds are kept, and no recording."""

    slicing: Slicing
    nbytes: int


_Route = Runner | TinyRunner | _Sliced


class _Large(NamedTuple):
    """A route chosen for the memory that was available then, which may have shrunk since."""

    route: _Route
    needed_bytes: float

    @property
    def nbytes(self) -> int:
        return self.route.nbytes


def evaluate(
    call: Call, operands: Sequence[Operand], executor: Any = None, progress: bool = False
) -> list[Any]:
    """One result for each output, without the entries that `drop_tol` drops."""
    key = recall.key(call.head, operands)
    if executor is not None or progress:
        key = key, executor is not None, bool(progress)
    entry = calls.entries.get(key)
    if entry is None:
        return _first_call(call, key, operands, executor, progress)
    entry.recent, route = True, entry.route
    if isinstance(route, _Large):
        if route.needed_bytes > available_bytes():
            calls.forget(key)
            return _first_call(call, key, operands, executor, progress)
        route = route.route
    results = _follow(route, call, operands, executor, progress)
    if route.nbytes != entry.nbytes:
        calls.reweigh(key)
    return results


def _follow(
    route: _Route | _Scan,
    call: Call,
    operands: Sequence[Operand],
    executor: Any,
    progress: bool,
) -> list[Any]:
    if isinstance(route, Runner | TinyRunner):
        return _thinned(route(operands), call.options)
    if isinstance(route, _Scan):
        scanned = sparsified(operands, route.positions)
        changed = any(a is not b for a, b in zip(scanned, operands, strict=True))
        options = call.options._replace(format=route.format)
        call = call._replace(options=options, trees=None if changed else call.trees, scans=False)
        return evaluate(call, scanned, executor, progress)
    from fiberfuse.slicing.running import run_sliced, workers_for

    return run_sliced(route.slicing, operands, call.options.drop_tol, workers_for(executor))


def _thinned(results: list[Any], options: Options) -> list[Any]:
    if options.drop_tol is None:
        return results
    onto = options.onto or (None,) * len(results)
    return [
        without_small_entries(result, options.drop_tol, pattern is not None)
        for result, pattern in zip(results, onto, strict=True)
    ]


def _prepared(
    call: Call, operands: Sequence[Operand], executor: Any, progress: bool
) -> tuple[Job, list[Statistics], Wishes]:
    job = call.job(operands)
    if executor is not None:
        job = job._replace(threads=call.options.threads or 1)
    statistics = [affordable(statistics_of(x), job.policy.memory_limit) for x in operands]
    thinned = call.options.drop_tol is not None
    return job, statistics, Wishes(thinned, spread=executor is not None, watched=bool(progress))


def positions_to_scan(operands: Sequence[Any], job: Job, planned: Planned) -> tuple[int, ...]:
    """The dense operands that are worth a look, if the limit has room for their sparse copies."""
    positions = worth_scanning(operands, planned.cost)
    needed = _SCAN_BYTES * sum([operands[position].size for position in positions])
    return positions if needed < job.policy.memory_limit else ()


def _first_call(
    call: Call, key: Hashable, operands: Sequence[Operand], executor: Any, progress: bool
) -> list[Any]:
    if executor is None and (tiny := call.tiny(operands)):
        _remember(call, key, operands, tiny, 0)
        return _thinned(tiny(operands), call.options)
    job, statistics, wishes = _prepared(call, operands, executor, progress)
    planned = planned_within(job, statistics)
    positions = positions_to_scan(operands, job, planned) if call.scans else ()
    if positions:
        scan = _Scan(positions, "sparse" if job.form == "values" else "dense")
        calls.store(key, Entry(scan))
        return _follow(scan, call, operands, executor, progress)
    converted = converted_positions(job, operands)
    slicing = plan_slices(job, statistics, planned, wishes, converted)
    if slicing is None:
        # Where an estimate was too low, a step reports that and slices take over.
        with suppress(MemoryError):
            return _first_run(call, key, operands, job, planned)
        job, wishes = job._replace(trees=planned.trees), wishes._replace(watched=False)
        slicing = sliced(job, statistics, wishes, converted, failed=True)
    del planned
    route = _Sliced(slicing, slicing.nbytes)
    results = _follow(route, call, operands, executor, progress)
    _remember(call, key, operands, route, slicing.peak_bytes)
    return results


def _first_run(
    call: Call, key: Hashable, operands: Sequence[Operand], job: Job, planned: Planned
) -> list[Any]:
    runner = Runner(job, operands, planned)
    results = runner.take_first(operands)
    needed = runner.recording.peak_bytes
    results = _thinned(results, call.options)
    _remember(call, key, operands, runner, needed)
    return results


def _remember(
    call: Call, key: Hashable, operands: Sequence[Operand], route: _Route, needed: float
) -> None:
    if any(pattern is not None and pattern.borrowed for pattern in call.options.onto or ()):
        return
    patterns = (x.pattern for x in operands if isinstance(x, SparseTensor))
    lenders = [pattern.original or pattern for pattern in patterns if pattern.borrowed]
    if needed > _LARGE_BYTES and call.options.memory_limit is None:
        entry = Entry(_Large(route, needed))
    else:
        entry = Entry(route, None if isinstance(route, _Sliced) else route.direct())
    calls.store(key, entry, lenders)


def stream(
    call: Call, operands: Sequence[Operand], executor: Any, progress: bool
) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """The blocks of the call's one result. What is wrong with the call is raised at once."""
    from fiberfuse.slicing.running import stream_sliced, workers_for

    workers = workers_for(executor)
    job, statistics, wishes = _prepared(call, operands, executor, progress)
    converted = converted_positions(job, operands)
    slicing = plan_slices(job, statistics, None, wishes._replace(streamed=True), converted)
    assert slicing is not None
    slicing.require()
    return stream_sliced(slicing, operands, call.options.drop_tol, workers)
