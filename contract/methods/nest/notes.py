"""How much a nest may keep only to make its later runs quicker."""

from __future__ import annotations

from fiberfuse.job import Job

NOTE_BYTES = 4  # of one key or hit
# Beyond these, reading a note from memory takes about as long as the work that it spares.
_KEPT_KEY_BYTES = 2**28
_KEPT_HIT_BYTES = 2**25
_KEPT_STRAND_BYTES = 2**24


def most_keys(job: Job, kept: bool = False) -> float:
    """In the order in which the result's workspace was drained.

    A job that was planned to run once has none, unless its recording is `kept` after all.
    """
    return _most_notes(job, _KEPT_KEY_BYTES, kept)


def most_hits(job: Job, kept: bool = False) -> float:
    """The places at which two fibers met."""
    return _most_notes(job, _KEPT_HIT_BYTES, kept)


def most_workspace_bytes(job: Job, threads: int) -> float:
    return min(_KEPT_STRAND_BYTES * threads, job.budget.for_notes)


def _most_notes(job: Job, nbytes: float, kept: bool) -> float:
    """Complex products might round differently in the loops that follow notes."""
    noted = (kept or job.replayed) and job.dtype.kind != "c"
    return min(nbytes, job.budget.for_notes) / NOTE_BYTES * noted
