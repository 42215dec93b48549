"""The circumstances of a call that bear on its plan."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from fiberfuse.estimation import costs

WorkspaceName = Literal["cell", "flagged", "listed", "hashed", "ordered"]

# The most multiplies of one step that are recorded as a list. Recording costs some forty runs of
# the list, so a lone product is recorded only when that is over in a few milliseconds.
LONE_LIST_LIMIT = 2**16
REPEATED_LIST_LIMIT = 2**21

# The most that one nest keeps only to make later runs quicker: the order in which its workspace
# was drained, where its fibers met, and each thread's workspaces.
_KEPT_KEY_BYTES = 2**28
_KEPT_HIT_BYTES = 2**25
_KEPT_STRAND_BYTES = 2**24
_KEPT_SHARE = 1 / 64  # of the memory limit, for each of these
NOTE_BYTES = 4  # of one key or hit


class Policy(NamedTuple):
    optimize: Any = None
    itemsize: int = 8
    blas: bool = True  # the values are floating point
    real: bool = True  # complex products might round differently in the loops that follow notes
    padding: bool = True  # zeros may stand in for absent entries, as long as no NaN comes out
    memory_limit: float = math.inf
    list_limit: float = LONE_LIST_LIMIT
    setup_share: float = costs.SETUP_SHARE
    replayed: bool = True  # false for a slice, which runs once
    # Overrides of the cost model, to compare the alternatives and to test each of them.
    fusion: Literal["cheapest", "never", "always"] = "cheapest"
    workspace: WorkspaceName | None = None
    general_leaves: bool = False
    always_blas: bool = False
    always_octets: bool = False
    pairwise: bool = True  # steps may be lists, dense products or blocks, not only nests

    @property
    def most_noted_keys(self) -> float:
        return self._may_keep(_KEPT_KEY_BYTES) / NOTE_BYTES * self.real

    @property
    def most_noted_hits(self) -> float:
        return self._may_keep(_KEPT_HIT_BYTES) / NOTE_BYTES * self.real

    def most_kept_workspace_bytes(self, threads: int) -> float:
        return self._may_keep(_KEPT_STRAND_BYTES * threads)

    def _may_keep(self, most: float) -> float:
        return min(most, _KEPT_SHARE * self.memory_limit) * self.replayed
