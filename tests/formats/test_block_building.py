import itertools
import tracemalloc

import numpy as np
import pytest
from block_tensors import assert_blocks, random_blocks, stored

import fiberfuse as ff
from fiberfuse.errors import MemoryLimitError
from fiberfuse.formats.block_cover import Levels
from fiberfuse.formats.block_entries import entry_pattern
from fiberfuse.formats.block_search import block_positions, exact_blocks

Tensor = ff.SparseTensor


@pytest.mark.parametrize("seed", range(60))
def test_blocks_coordinates_and_entries_agree(seed):
    tensor, dense = random_blocks(np.random.default_rng(seed))
    assert_blocks(tensor, dense)
    assert tensor.nnz == np.count_nonzero(dense)
    assert dict(tensor.items()) == {at: x for at, x in np.ndenumerate(dense) if x}
    for places, view in tensor.blocks():
        np.testing.assert_array_equal(view, dense[np.ix_(*places)])
        assert np.shares_memory(view, tensor.data)
    pattern, order = entry_pattern(tensor.pattern)
    assert pattern.fingerprint == Tensor.from_dense(dense).pattern.fingerprint
    np.testing.assert_array_equal(tensor.data[order], dense[dense != 0])


@pytest.mark.parametrize("seed", range(60))
def test_exact_blocks_are_the_coarsest(seed):
    rng = np.random.default_rng(seed)
    dense = random_blocks(rng)[1]
    kinds = [*rng.choice(["dense", "compressed"], dense.ndim)[1:], "compressed"][: dense.ndim]
    tensor = Tensor.from_dense(dense, layout=kinds, mode_order=rng.permutation(dense.ndim))
    blocks = exact_blocks(tensor.pattern)
    np.testing.assert_array_equal(
        blocks.coords[:, block_positions(tensor.pattern, blocks)], tensor.coords
    )
    assert blocks.nnz == tensor.nnz
    for mode, sectors in enumerate(blocks.sectors):
        assert sectors.count == len({x.tobytes() for x in np.moveaxis(dense != 0, mode, 0)}) or (
            not dense.size
        )


def test_exact_blocks_give_up_on_small_ones():
    rng = np.random.default_rng(0)
    assert exact_blocks(Tensor.from_dense(rng.random((300, 300)) < 0.5).pattern, 16) is None
    labels = rng.permutation(3000) // 10
    hidden = Tensor.from_dense(labels[:, None] == labels).pattern
    assert exact_blocks(hidden, 100).count == 300 and exact_blocks(hidden, 101) is None


def test_accidental_zeros_leave_the_point_groups_blocks():
    rng = np.random.default_rng(1)
    labels = [rng.permutation(n) % 4 for n in (8, 21, 8, 21)]
    ideal = Tensor.conserving(labels, "xor")
    dense = stored(ideal) * (rng.random(ideal.shape) > 0.2)
    dense[0] &= rng.random(ideal.shape[1:]) < 0.1  # as for a core orbital
    found = Tensor.from_dense(dense, layout="blocks")
    assert_blocks(found, dense)
    assert found.pattern.fingerprint == ideal.pattern.fingerprint


def test_accidental_zeros_leave_a_band_of_blocks():
    rng = np.random.default_rng(2)
    labels = rng.permutation(400) // 40
    dense = (abs(labels[:, None] - labels) <= 1) & (rng.random((400, 400)) > 0.02)
    found = Tensor.from_dense(dense, layout="blocks")
    assert_blocks(found, dense)
    assert found.pattern.count == 28


@pytest.mark.parametrize("extent", [50, 3000, 10**6, 2**63 - 1])
def test_scattered_entries_take_memory_by_the_entry(extent):
    coords = np.random.default_rng(3).integers(0, extent, (3, 2000))
    coords[:, 0] = extent - 1
    plain = Tensor.from_coo(coords, 1.0, (extent,) * 3)
    found = plain.with_layout("blocks")
    assert found.nnz <= 2 * plain.nnz and found.nbytes < 400 * plain.nnz
    assert dict(found.with_layout().prune().items()) == dict(plain.items())


@pytest.mark.parametrize("seed", range(80))
def test_conserving_allows_what_the_labels_do(seed):
    rng = np.random.default_rng(seed)
    rules = [["xor", "sum", 3][n] for n in rng.integers(0, 3, rng.integers(1, 3))]
    shape = rng.choice([0, 1, 3, 4, 5], rng.integers(0, 5), p=[0.04, 0.06, 0.3, 0.3, 0.3])
    labels = [rng.integers(-1, 3, (extent, len(rules))) for extent in shape]
    signs, total = rng.choice([1, -1], len(shape)), rng.integers(-1, 2, len(rules))
    expected = np.ones(shape, bool)
    for at, (k, rule) in itertools.product(np.ndindex(*shape), enumerate(rules)):
        own = np.array([mode[i, k] for mode, i in zip(labels, at, strict=True)], int)
        off = np.bitwise_xor.reduce(own) - total[k] if rule == "xor" else own @ signs - total[k]
        expected[at] &= (off % 3 if rule == 3 else off) == 0
    tensor = Tensor.conserving(labels, rules, signs, total, np.complex64)
    assert_blocks(tensor, np.zeros(shape, np.complex64))
    np.testing.assert_array_equal(stored(tensor), expected)


def test_conserving_follows_the_blocks():
    many = np.arange(10**5)
    assert Tensor.conserving([many, [0, 1], many], "sum", (1, 1, -1)).nnz == 2 * 10**5 - 1
    assert Tensor.conserving([many] * 4, "sum", total=1).nnz == 4
    assert Tensor.conserving([[0, 1]] * 60, "sum", total=2).nnz == 1770
    with pytest.raises(MemoryLimitError):
        Tensor.conserving([[0, 1]] * 60, "xor")
    tracemalloc.start()
    tensor = Tensor.conserving([np.arange(40) % 8] * 4, "xor")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, tensor.nbytes) <= 1.1 * tensor.data.nbytes


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (Tensor.conserving, ([[[0, 1]], [0]], ("xor", "sum")), "mode 1 has 1 labels"),
        (Tensor.conserving, ([[0], [0.5]], "sum"), "mode 1"),
        (Tensor.conserving, ([[0], [0]], "product"), "rule.*'product'"),
        (Tensor.conserving, ([[0], [0]], 0), "rule.*not 0"),
        (Tensor.conserving, ([[0], [0]], "sum", (1, 2)), "sign of mode 1"),
        (Tensor.conserving, ([[0], [0]], "sum", (1,)), "signs has 1"),
        (Tensor.conserving, ([[0], [0]], "sum", None, (0, 0)), "total has 2"),
        (Tensor.from_blocks, ({}, [(1,), ([0, 1], [1])]), "mode 1 overlap"),
        (Tensor.from_blocks, ({}, [(1,), ([0], [2])]), "mode 1 must hold"),
        (Tensor.from_blocks, ({}, [(1,), (2, -1)]), "mode 1"),
        (Tensor.from_blocks, ({(0, 0): [[1, 2]]}, [(1,), (3,)]), "extent 2 in mode 1"),
        (Tensor.from_blocks, ({(0, 1): [[1]]}, [(1,), (1,)]), "sector 1 of mode 1"),
        (Tensor.from_blocks, ({(0, 0): [1]}, [(1,), (1,)]), "2 modes"),
        (Tensor.blocks, (Tensor((2,)),), "with_layout"),
    ],
)
def test_faults_are_named(build, arguments, message):
    with pytest.raises(ff.FiberfuseError, match=message):
        build(*arguments)


@pytest.mark.parametrize("seed", range(6))
def test_runs_of_entries_in_blocks_are_those_of_their_positions(seed):
    rng = np.random.default_rng(seed)
    shape = (5, 4, 9)[seed % 3 :]
    tensor = ff.SparseTensor.from_dense(rng.random(shape) < 0.8)
    blocks = ff.SparseTensor.from_dense(np.ones(shape), layout="blocks").pattern
    positions = np.ravel_multi_index(tensor.coords, shape)
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    found = Levels(tensor.pattern).runs(blocks, len(starts))
    assert np.array_equal(found, [starts, positions[starts]])
    assert Levels(tensor.pattern).runs(blocks, len(starts) - 1) is None
