"""The table of compiled leaves: when each applies, and what it costs.

The cost of a loop order asks it with an estimated shape, and lowering with the real one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from fiberfuse.estimation import costs
from fiberfuse.job import Job
from fiberfuse.kernels.loops.spec import PROBES_PER_HIT
from fiberfuse.kernels.nest.spec import LeafKind
from fiberfuse.methods.nest import notes
from fiberfuse.methods.nest.assignments import Probing, Target, WorkspaceName


class LeafShape(NamedTuple):
    """An assignment's innermost loop. The defaults are what an estimate takes for granted."""

    job: Job
    multiplies: float
    fibers: int  # compressed levels that the loop runs over
    movers: int  # factors that it moves
    key_step: int  # how far a turn moves the workspace's key
    cell_step: int  # and the place in that key's cell
    workspace: WorkspaceName
    scalar_cells: bool
    tile_cost: float
    octet_cost: Callable[[], float] | None
    probing: Probing
    short_key: bool = True  # of one word
    narrow_inner: bool = True  # coordinates fit in 32 bits
    narrow_outer: bool = True
    contiguous: bool = True  # every mover advances by one value
    sums_rows: bool = False  # the outer loop adds to one row, with at most one scale
    single: bool = False  # both loops run once

    @property
    def is_plain(self) -> bool:
        return self.short_key and self.narrow_inner and 1 <= self.movers <= 2

    @property
    def runs_along_rows(self) -> bool:
        narrow = self.short_key and self.narrow_inner
        return narrow and not self.fibers and not self.key_step and self.contiguous

    @property
    def is_row(self) -> bool:
        return self.is_plain and self.runs_along_rows

    @property
    def is_fiber(self) -> bool:
        return self.is_plain and self.fibers == 1

    @property
    def sums_two_fibers(self) -> bool:
        return self.fibers > 1 and not self.key_step

    @property
    def scatters(self) -> bool:
        lone = self.is_fiber and self.movers == 1 and self.scalar_cells
        return lone and self.key_step != 0 and self.workspace in ("flagged", "listed")

    @property
    def scatters_in_order(self) -> bool:
        return self.scatters and self.workspace == "flagged" and self.key_step == 1


class Rule(NamedTuple):
    kind: LeafKind
    applies: Callable[[LeafShape], bool]
    cost: Callable[[LeafShape], float]


def _by_rows(shape: LeafShape) -> float:
    return shape.multiplies * costs.ROW_MULTIPLY * shape.job.itemsize / 8


def _by_probes(shape: LeafShape) -> float:
    _, probes, fill, calls, *_ = shape.probing
    if PROBES_PER_HIT * fill >= 1:
        return probes * costs.SPREAD_PROBE
    probing = probes * costs.PROBE + shape.multiplies * costs.TABLE_PROBE
    if shape.multiplies + calls < notes.most_hits(shape.job):
        return shape.multiplies * costs.NOTED_HIT + probing * shape.job.setup_share
    return probing


def _by_octets(shape: LeafShape) -> float:
    return shape.octet_cost() if shape.octet_cost else math.inf


# Of equally cheap leaves, the first is taken.
RULES = (
    Rule(LeafKind.PROBE, lambda s: s.sums_two_fibers, _by_probes),
    Rule(
        LeafKind.OCTET_DOT, lambda s: s.sums_two_fibers and s.probing.spread < math.inf, _by_octets
    ),
    Rule(LeafKind.MASKED_OCTETS, lambda s: s.fibers > 1 and s.key_step == 1, _by_octets),
    Rule(LeafKind.POINT, lambda s: s.single and s.short_key, lambda s: 0.0),
    Rule(
        LeafKind.ROW_SUM,
        lambda s: s.is_row and s.cell_step == 1 and s.sums_rows and s.narrow_outer,
        _by_rows,
    ),
    Rule(LeafKind.ROWS, lambda s: s.is_row and s.cell_step == 1, _by_rows),
    Rule(
        LeafKind.DOT,
        lambda s: s.runs_along_rows and not s.cell_step and s.movers in (2, 3) and s.narrow_outer,
        _by_rows,
    ),
    Rule(
        LeafKind.GATHER,
        lambda s: s.is_fiber and not s.key_step and not s.cell_step,
        lambda s: s.multiplies * costs.GATHER_MULTIPLY,
    ),
    Rule(
        LeafKind.SCALE,
        lambda s: s.is_fiber and s.workspace == "ordered" and s.key_step == 1 and s.scalar_cells,
        lambda s: s.multiplies * costs.GATHER_MULTIPLY,
    ),
    Rule(LeafKind.SCATTER, lambda s: s.scatters, lambda s: s.multiplies * costs.SCATTER_MULTIPLY),
    Rule(LeafKind.OCTETS, lambda s: s.scatters_in_order, _by_octets),
    Rule(LeafKind.NOTE, lambda s: s.scatters_in_order, lambda s: s.tile_cost),
    Rule(LeafKind.GENERAL, lambda s: s.fibers < 2, lambda s: s.multiplies * costs.GENERAL_MULTIPLY),
)
# These also run the loop above their two.
WITH_TOP_LOOP = (LeafKind.ROW_SUM, LeafKind.DOT)
ON_OCTETS = (LeafKind.OCTETS, LeafKind.OCTET_DOT, LeafKind.MASKED_OCTETS)
SCATTERING = (LeafKind.SCATTER, LeafKind.OCTETS, LeafKind.MASKED_OCTETS)


def can_probe(movers: int, one_rests: bool, tabled: bool) -> bool:
    """Whether a leaf can intersect the innermost loop's fibers in place of the interpreter.

    The fiber that rests while the outer loop turns goes into a table.
    """
    return movers <= 2 and one_rests and tabled


def can_mask(target: Target, index: str) -> bool:
    """Whether a leaf can add octets to the target, as it loops over that index."""
    in_order = target.indices[-1:] == (index,) and target.keyed == len(target.indices)
    return in_order and target.workspace == "flagged"


def octet_cost(job: Job, multiplies: float, probing: Probing, nnz: float, fill: float) -> float:
    """Of a leaf whose driver has `nnz` entries, and `fill` of them in each octet."""
    if probing.spread == math.inf:
        return costs.octets(multiplies, nnz, fill)
    # Only real products of two octets are vector code.
    if job.dtype.kind != "f" or 8 * nnz / fill * job.itemsize > job.budget.for_a_shortcut:
        return math.inf
    masking = probing.probes / fill * costs.OCTET
    spreading = probing.spread * 2 * costs.MOVE
    return costs.octets(probing.probes, nnz, fill) + spreading + masking * probing.scatters


def cheapest_leaf(shape: LeafShape) -> tuple[LeafKind, float]:
    offers = [(rule.kind, rule.cost(shape)) for rule in RULES if rule.applies(shape)]
    return min(offers, key=lambda offer: offer[1])
