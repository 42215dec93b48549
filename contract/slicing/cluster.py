"""Running tasks on the Ray cluster that the user has connected to.

Most of Ray's functions start a cluster if there is none, so none is called before that is checked.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from fiberfuse.errors import OptionError
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.slicing.joining import added
from fiberfuse.slicing.tasks import Finish, Part, Piece, Results, RunSlice, Tasks

_FAN_IN = 8  # partial results that one task adds up
_MOST_SUBMITTED = 8192  # slices


def run_on_worker(run: RunSlice, job: Job, *operands: Operand) -> Any:
    import ray

    cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
    return run(replace(job, threads=max(int(cpus), 1)), *operands)


def add_on_worker(limit: float, *partials: Any) -> Any:
    return added(partials, limit)


def finish_on_worker(finish: Finish, *partials: Any) -> Any:
    return finish(partials)


class _Submitted(NamedTuple):
    piece: Piece
    slices: deque[Any]
    result: list[Any]  # one reference, once all slices are submitted


class Cluster:
    """Tasks are pure, so one that Ray runs again after losing its worker still counts once."""

    def __init__(self, run: RunSlice) -> None:
        try:
            import ray
        except ImportError:
            raise OptionError("executor='ray' needs Ray: pip install ray") from None
        if not ray.is_initialized():
            raise OptionError(
                "executor='ray' needs a connection, and fiberfuse never starts Ray by itself: "
                "call ray.init(address='auto') to join a cluster, or ray.init() to start one"
            )
        self.ray, self.run = ray, run
        self.remote = {f: ray.remote(f) for f in (run_on_worker, add_on_worker, finish_on_worker)}
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        # A head without CPUs runs no task. It stands for the workers only until some have started.
        working = [node for node in alive if node.get("CPU", 0) >= 1] or alive
        self.nodes = {(node.get("memory", 0), node.get("CPU", 0)) for node in working}

    def request(self, threads: int, peak_bytes: float) -> dict[str, int]:
        """As much of both as one node has, since a task that fits no node would wait for ever.

        Memory comes first: too few CPUs make a task slow, but too little memory gets it killed.
        """
        memory, cpus = max((min(peak_bytes, m), min(threads, c)) for m, c in self.nodes)
        return {"num_cpus": max(int(cpus), 1), "memory": int(memory)}

    def submit(self, work: Tasks, submitted: _Submitted, stored: dict[Part, Any]) -> None:
        """Slices are entered as they are submitted, so that Ctrl-C can cancel those so far."""
        piece, slices, result = submitted
        for task in work.tasks(piece):
            for part in task.parts:
                if part not in stored:
                    stored[part] = self.ray.put(work.operand(part))
            request = self.request(work.job.threads, task.peak_bytes)
            remote = self.remote[run_on_worker].options(**request)
            slices.append(remote.remote(self.run, task.job, *map(stored.get, task.parts)))
        partials, finish = list(slices), work.finish
        while len(partials) > _FAN_IN:
            partials = [
                self.remote[add_on_worker].remote(finish.limit, *partials[first : first + _FAN_IN])
                for first in range(0, len(partials), _FAN_IN)
            ]
        if len(partials) > 1 or finish.drop_tol is not None or finish.dtype != task.job.dtype:
            partials = [self.remote[finish_on_worker].remote(finish, *partials)]
        result.extend(partials)

    def results(self, work: Tasks, pieces: Iterable[Piece], tick: Callable[[], object]) -> Results:
        stored: dict[Part, Any] = {}
        pending: deque[_Submitted] = deque()
        try:
            for piece in pieces:
                pending.append(_Submitted(piece, deque(), []))
                self.submit(work, pending[-1], stored)
                if len(pending) * work.tasks_per_piece > _MOST_SUBMITTED:
                    yield self.collect(pending, tick)
            while pending:
                yield self.collect(pending, tick)
        finally:
            if self.ray.is_initialized():
                for submitted in pending:
                    for reference in (*submitted.slices, *submitted.result):
                        self.ray.cancel(reference)

    def collect(self, pending: deque[_Submitted], tick: Callable[[], object]) -> tuple[Piece, Any]:
        piece, slices, (reference,) = pending[0]
        while slices:
            self.ray.wait([slices[0]], fetch_local=False)
            slices.popleft()
            tick()
        try:
            result = self.ray.get(reference)
        except self.ray.exceptions.RayTaskError as error:
            if not isinstance(error.cause, MemoryError):
                raise
            result = error.cause
        pending.popleft()
        return piece, result
