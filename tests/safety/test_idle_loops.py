"""A nest looks whether it should stop also while its loops find nothing to multiply."""

import numpy as np
import pytest

from fiberfuse.kernels.nest.collecting import Collection
from fiberfuse.kernels.nest.loading import Nest
from fiberfuse.kernels.nest.spec import (
    Emit,
    Leaf,
    LeafKind,
    Level,
    Loop,
    NestSpec,
    Stream,
    Workspace,
    WorkspaceKind,
)
from fiberfuse.kernels.nest.strands import Strand
from fiberfuse.runtime import native
from fiberfuse.runtime.threads import share

FIBERS = 100_000
FLOAT = np.dtype(np.float64)
POINT = Leaf(
    LeafKind.POINT, 0, -1, 1, -1, 1, -1, *[Stream()] * 4, (Stream(),), (Stream(),), (), (), False
)


def indices(values):
    return np.asarray(values, np.int32)


def values_after(idle, levels, cancelled):
    """Eight runs of the idle node, and then one product."""
    root = Emit(0, (0,), (Loop(8, (), (), (idle,), False), POINT))
    workspace = Workspace(WorkspaceKind.FLAGGED, 8, 1, 1)
    spec = NestSpec(root, tuple(level for level, _ in levels), (workspace,), 3, 1, 1, 1)
    strand = Strand(Nest(spec, FLOAT, native.loops_address(FLOAT), 0), 2**30)
    strand.attach(
        [np.full(8, 3.0)], [arrays for _, arrays in levels], bytearray([cancelled]), False
    )
    found = Collection([0, 1], [strand], 0, 2**30)
    share(found, 1, 1)
    found.make_room()
    share(found, 1, 1)
    return found.values.tolist()


def assert_stops(idle, *levels):
    assert values_after(idle, levels, cancelled=False) == [3.0]
    assert values_after(idle, levels, cancelled=True) == []


def empty_fibers():
    return Level(8, 0, 1), (indices(np.zeros(FIBERS + 1)), indices([]))


@pytest.mark.parametrize("kind", ["GENERAL", "SCATTER", "GATHER", "NOTE", "OCTETS", "SCALE"])
def test_a_leaf_over_empty_fibers(kind):
    leaf = POINT._replace(
        kind=LeafKind[kind],
        outer_extent=FIBERS,
        inner_level=0,
        inner_parent=Stream(outer_coordinate=1),
        inner_factors=(Stream(inner_position=1),),
    )
    assert_stops(leaf, empty_fibers())


@pytest.mark.parametrize("kind", ["ROW_SUM", "DOT"])
def test_a_top_loop_over_empty_fibers(kind):
    leaf = POINT._replace(
        kind=LeafKind[kind],
        top_extent=FIBERS,
        outer_level=0,
        outer_parent=Stream(top_coordinate=1),
        inner_factors=(Stream(inner_coordinate=1),) * 2,
    )
    assert_stops(leaf, empty_fibers())


def test_fibers_that_never_meet():
    even, odd = (
        (Level(2 * FIBERS, 0, 1 + n), (indices([0, FIBERS]), indices(2 * np.arange(FIBERS) + n)))
        for n in range(2)
    )
    assert_stops(Loop(2 * FIBERS, (0, 1), (), (POINT,), False), even, odd)
