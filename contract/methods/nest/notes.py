"""How much a nest may keep only to make its later runs quicker."""

from __future__ import annotations

from fiberfuse.job import Job

NOTE_BYTES = 4  # of one key or hit
# Beyond these, reading a note from memory takes about as long as the work that it spares.
_KEPT_KEY_BYTES = 2**28
_KEPT_HIT_BYTES = 2**25
_KEPT_STRAND_BYTES = 2**24


def most_keys(job: Job) -> float:
    """In the order in which the result's workspace was drained."""
    return _most_notes(job, _KEPT_KEY_BYTES)


def most_hits(job: Job) -> float:
    """The places at which two fibers met."""
    return _most_notes(job, _KEPT_HIT_BYTES)


def most_workspace_bytes(job: Job, threads: int) -> float:
    return min(_KEPT_STRAND_BYTES * threads, job.budget.for_notes) * job.replayed


def _most_notes(job: Job, nbytes: float) -> float:
    """Complex products might round differently in the loops that follow notes."""
    return min(nbytes, job.budget.for_notes) / NOTE_BYTES * (job.replayed and job.dtype.kind != "c")
