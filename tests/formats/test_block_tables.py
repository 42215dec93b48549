"""The native arithmetic on runs and on tables of blocks, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fiberfuse.kernels.index import block_tables, runs

SHAPES = [(0, 3), (3, 0), (1, 1), (4, 25)]  # modes, and blocks


@pytest.mark.parametrize("count", [0, 1, 40])
def test_runs(count):
    rng = np.random.default_rng(count)
    starts, sizes = rng.integers(4, size=(count, 2), dtype=np.int32).T
    assert_array_equal(runs.starts_of(sizes), np.r_[0, sizes.cumsum()])
    spanned = [start + n for start, size in zip(starts, sizes, strict=True) for n in range(size)]
    assert_array_equal(runs.spans(starts, sizes), spanned)
    assert_array_equal(runs.matches(starts, sizes[1:], 5), np.nonzero(starts[:, None] == sizes[1:]))


@pytest.mark.parametrize("shape", SHAPES)
def test_strides_and_boxes(shape):
    sizes, modes = np.random.default_rng(0).integers(1, 4, shape[::-1]).T, range(shape[0])[::-1]
    cells = block_tables.cells(sizes, modes)
    assert_array_equal(cells, sizes.prod(axis=0))
    last = 1 + np.arange(shape[1])
    strides = block_tables.nested_strides(sizes, [(modes, last)])
    assert_array_equal(strides, last * sizes.cumprod(axis=0) // sizes)
    assert_array_equal(block_tables.run_strides(sizes, strides, modes), last * (cells > 1))
    is_run = ((sizes > 1).sum(axis=0) < 2).all()
    assert (block_tables.run_strides(sizes, strides, modes[::-1]) is not None) == is_run
    columns = [np.vstack([np.ones_like(last), sizes]), np.vstack([cells, strides])]
    rows = np.array([*columns, *np.zeros_like(columns)]).T
    assert_array_equal(block_tables.box_rows(sizes, [(cells, strides)], True), rows)


@pytest.mark.parametrize("shape", SHAPES)
def test_grids(shape):
    rng, counts = np.random.default_rng(0), [3] * shape[0]
    grid, other = rng.integers(3, size=(2, *shape))
    tables = [rng.permutation(3) if mode else None for mode in range(shape[0])]
    rows = [row if table is None else table[row] for row, table in zip(grid, tables, strict=True)]
    assert_array_equal(block_tables.looked_up(grid, tables), np.reshape(rows, shape))
    keys = 3 ** np.arange(shape[0])[::-1] @ np.hstack([grid, other])
    distinct, ranks = np.unique(keys, return_inverse=True)
    count, found = block_tables.ranks_in_space(counts, [grid, other], 3 ** shape[0])
    assert count == len(distinct)
    assert_array_equal(np.concatenate(found), ranks)


def test_a_space_too_large_for_a_table():
    assert block_tables.ranks_in_space([2**32] * 2, [np.zeros((2, 1), int)], 2**20) is None


def test_marks_are_equal_for_equal_sets_of_partners():
    meets = np.random.default_rng(0).random((4, 30)) < 0.5
    partners, owners = np.nonzero(meets)
    marks = block_tables.partner_marks(owners, partners, 30, 7)
    assert_array_equal(marks[:, None] == marks, (meets[..., None] == meets[:, None]).all(axis=0))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (runs.spans, ([0], [1, 2])),
        (runs.spans, ([0], [-1])),
        (runs.spans, ([0, 0], [2**61, 2**61])),
        (runs.matches, ([2], [0], 2)),
        (runs.matches, ([0], [-1], 2)),
        (block_tables.looked_up, ([[2]], [[0, 1]])),
        (block_tables.cells, ([[1]], [1])),
        (block_tables.cells, ([1], [0])),
        (block_tables.nested_strides, ([[1, 1]], [([0], [1])])),
        (block_tables.run_strides, ([[1, 1]], [[1]], [0])),
        (block_tables.ranks_in_space, ([2], [[[2]]], 9)),
        (block_tables.box_rows, ([[1]], [([0], [[1]])] * 4, False)),
        (block_tables.partner_marks, ([1], [0], 1, 0)),
    ],
)
def test_nothing_is_read_out_of_bounds(function, arguments):
    with pytest.raises((IndexError, ValueError)):
        function(*arguments)
