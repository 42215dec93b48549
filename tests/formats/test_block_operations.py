import operator
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from block_tensors import assert_blocks, random_blocks, random_shape, stored

import fiberfuse as ff
from fiberfuse.errors import FormatError, OperandTypeError
from fiberfuse.results import write_results
from fiberfuse.thinning import without_small_entries

FIXTURES = Path(__file__).parents[1] / "fixtures"
Tensor = ff.SparseTensor
equal = np.testing.assert_array_equal


@pytest.fixture(params=range(50))
def rng(request):
    return np.random.default_rng(request.param)


def test_layouts_and_other_libraries(rng):
    tensor, dense = random_blocks(rng)
    for layout in (
        "csf",
        "coo",
        "blocks",
        rng.choice(["dense", "compressed"], dense.ndim).tolist(),
    ):
        order = tuple(rng.permutation(dense.ndim).tolist())
        other = tensor.with_layout(layout, mode_order=order)
        assert other.mode_order == order and not np.shares_memory(other.data, tensor.data)
        equal(other.todense(), dense)
        assert_blocks(other.with_layout("blocks"), dense)
    if dense.ndim == 2:
        equal(tensor.to_scipy().toarray(), dense)


def test_arithmetic(rng):
    left, a = random_blocks(rng)
    right, b = random_blocks(rng, a.shape)
    for operation in (operator.add, operator.sub, operator.mul):
        assert_blocks(operation(left, right), np.asarray(operation(a, b)))
        assert_blocks(operation(left, right.with_layout("coo")), np.asarray(operation(a, b)))
        equal(operation(left.with_layout(), right).todense(), operation(a, b))
    equal(stored(left + right), stored(left) | stored(right))
    equal(stored(left * right), stored(left) & stored(right))
    assert_blocks(left + left.with_layout(), np.asarray(2 * a))
    assert_blocks(left * right / right, np.asarray(a * (b != 0)))
    if ((a != 0) & (b == 0)).any():
        with pytest.raises(OperandTypeError, match="divisor is absent"):
            left / right
    factors = rng.integers(1, 5, [2 * n if rng.random() < 0.7 else 2 for n in a.shape])
    factors = factors[(*[slice(None, None, -2)] * a.ndim, ...)]
    assert_blocks(left * factors, np.asarray(a * factors))
    assert_blocks(left / factors.copy(), np.asarray(a / factors))
    total = b.copy(order="F")
    total += left
    equal(total, a + b)
    left -= right
    assert_blocks(left, np.asarray(a - b))


def random_key(rng, shape):
    key = []
    for extent in shape:
        kind = rng.integers(7) if extent else 0
        ends = rng.integers(-extent - 1, extent + 2, 2).tolist()
        arrays = [rng.integers(0, extent or 1, size) for size in (3, (2, 1), 1)]
        slices = slice(None), slice(*ends, int(rng.choice([1, 2, -1]))), slice(ends[0], None)
        key += [None] * (rng.random() < 0.1) + [[*slices, ends[1] % (extent or 1), *arrays][kind]]
    return (*key, ...)


def test_subscripts_and_assignments(rng):
    tensor, dense = random_blocks(rng, random_shape(rng, 1))
    for _ in range(6):
        key = random_key(rng, dense.shape)
        if dense[key].ndim:
            assert_blocks(tensor[key], dense[key])
        value = rng.integers(0, 3, dense[key].shape) * (
            dense[key] != 0 if rng.random() < 0.5 else 1
        )
        tensor[key] = dense[key] = value
        if dense.size:
            point = tuple(rng.integers(dense.shape).tolist())
            assert tensor[point] == dense[point]
            tensor[point] = dense[point] = 7
            assert tensor.nnz == len(tensor.data)
        assert_blocks(tensor, dense)


def test_edits_keep_sectors_and_whole_blocks():
    tensor = Tensor.from_blocks({(0, 0): np.ones((2, 2))}, [(2, 3), (2, 3)])
    data = tensor.data
    tensor[:2, :2] = np.eye(2)
    assert tensor.data is data and data.tolist() == [1, 0, 0, 1]
    tensor[4, 0] = 5
    assert [view.shape for _, view in tensor.blocks()] == [(2, 2), (3, 2)]


def test_reductions(rng):
    tensor, dense = random_blocks(rng)
    axes = tuple(np.flatnonzero(rng.random(dense.ndim) < 0.5).tolist())
    for name in ("sum", "mean", "max", "min") if dense.size else ("sum",):
        for keepdims in (False, True):
            expected = getattr(dense, name)(axes, keepdims=keepdims)
            found = getattr(tensor, name)(axes, keepdims=keepdims)
            assert_blocks(found, expected) if expected.ndim else equal(found, expected)
    assert tensor.norm() == pytest.approx(np.linalg.norm(dense))


def test_shapes(rng):
    tensor, dense = random_blocks(rng)
    split = rng.integers(dense.ndim + 1)
    merged = (int(np.prod(dense.shape[:split])), 1, int(np.prod(dense.shape[split:])))
    for shape in (merged, dense.shape[::-1], (dense.size,)):
        assert_blocks(tensor.reshape(shape), dense.reshape(shape))
        assert tensor.reshape(shape).nnz == tensor.nnz
    assert_blocks(tensor.squeeze(), dense.squeeze())
    if dense.ndim > 1:
        assert_blocks(tensor.diagonal(1, -1, 0), dense.diagonal(1, -1, 0))
    other, second = random_blocks(rng, dense.shape)
    assert_blocks(ff.stack([tensor, other], split), np.stack([dense, second], split))
    equal(ff.stack([tensor, second], split).todense(), np.stack([dense, second], split))
    if split < dense.ndim:
        other, second = random_blocks(rng, (*dense.shape[:split], 4, *dense.shape[split + 1 :]))
        joined = ff.concatenate([tensor, other, tensor], split)
        assert_blocks(joined, np.concatenate([dense, second, dense], split))


def test_merged_modes_have_one_block_for_each_charge():
    spin = np.array([0, 1, 1, 2])
    tensor = Tensor.conserving([spin] * 4, "sum", (1, 1, -1, -1))
    assert [len(view) for _, view in tensor.reshape(16, 16).blocks()] == [1, 4, 6, 4, 1]


def test_small_entries_go_by_the_block(rng):
    tensor, dense = random_blocks(rng)
    cells = sum(view.size for _, view in tensor.blocks() if (abs(view) > 2).any())
    for pruned in (tensor.prune(2), without_small_entries(tensor.copy(), 2, False)):
        assert_blocks(pruned, np.where(abs(dense) > 2, dense, 0))
        assert pruned.nnz == cells


def test_out_keeps_its_layout(rng):
    result, dense = random_blocks(rng)
    for given in (result, result.with_layout(), dense):
        target = random_blocks(rng, dense.shape)[0]
        order = target.mode_order
        write_results([given], [target])
        assert_blocks(target, dense)
        assert target.mode_order == order
        target = 0 * result.with_layout("blocks")
        data = target.data
        write_results([given], [target])
        assert target.data is data
        equal(target.todense(), dense)


def test_a_large_result_goes_into_an_array():
    tensor = Tensor.conserving([np.arange(50) % 3] * 3, 3).T
    tensor.data = np.arange(tensor.nnz)
    out = np.ones(tensor.shape)
    write_results([tensor], [out])
    equal(out[tuple(tensor.coords)], tensor.data)
    assert out.sum() == tensor.data.sum()


def test_a_huge_sector_costs_nothing():
    huge = 10**15
    left = Tensor.from_blocks({(0, 1): [[1, 2]], (2, 1): [[3, 4]]}, [(1, huge, 1), (huge, 2)])
    right = Tensor.from_blocks({(0, 1): [[5], [6]]}, [(2, huge), (huge + 1, 1)])
    assert (left + right).with_layout().data.tolist() == [1, 7, 6, 3, 4]
    assert left[1:, ::-1].with_layout().data.tolist() == [4, 3]
    assert left.sum(0).data.tolist() == [4, 6] and left[-1].data.tolist() == [3, 4]
    assert ff.concatenate([left, right]).nnz == 6
    left[5, 5] = 9
    assert left.nnz == 5 and left.layout == "blocks"


def test_operations_keep_no_index_for_each_entry():
    labels = np.arange(56) % 4
    left = Tensor.conserving([labels] * 4, "xor")
    right = Tensor.conserving([labels % 2] * 4, "xor").T
    for operation, results in [
        (lambda: left.sum(1), 0),
        (lambda: left[1:, ::2], 0.5),
        (lambda: left * labels, 2),
        (lambda: left * right, 2),
        (lambda: ff.stack([left, left]), 2),
        (left.todense, 4),
    ]:
        tracemalloc.start()
        operation()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (results + 0.4) * left.data.nbytes


def test_pickles_and_files(rng, tmp_path):
    tensor, dense = random_blocks(rng)
    buffers = []
    stream = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    assert_blocks(pickle.loads(stream, buffers=buffers), dense)
    assert_blocks(pickle.loads(pickle.dumps(tensor, 4)), dense)
    assert pickle.loads(pickle.dumps(tensor.pattern)).fingerprint == tensor.pattern.fingerprint
    for suffix in ("tns", "ttx", "npz", "npy", "csf") if dense.ndim else ("csf",):
        ff.save(tmp_path / f"t.{suffix}", tensor)
        assert_blocks(ff.load(tmp_path / f"t.{suffix}", layout="blocks"), dense)
    assert_blocks(ff.load(tmp_path / "t.csf", mmap=True), dense)


def test_integrals_in_blocks_are_written(tmp_path):
    labels = np.arange(5) % 2
    h1, eri = (Tensor.conserving([labels] * order, "xor") for order in (2, 4))
    for tensor in (h1, eri):
        tensor.data = 1 + tensor.coords.sum(axis=0)
    ff.write_fcidump(tmp_path / "FCIDUMP", h1, eri.T, nelec=2)
    dump = ff.read_fcidump(tmp_path / "FCIDUMP")
    equal(dump.h1.todense(), h1.todense())
    equal(dump.eri.todense(), eri.todense())


def test_damaged_bytes_are_refused_or_are_a_sound_tensor(rng):
    tensor = random_blocks(rng)[0]
    sound, refused = tensor.to_bytes(), 0
    for _ in range(150):
        damaged = bytearray(sound)
        for at in rng.integers(8, len(sound) - tensor.data.nbytes, rng.integers(1, 3)):
            damaged[at if rng.random() < 0.3 else at & -8] = rng.choice(
                [0, 1, 2, 3, 4, 8, 128, 255]
            )
        try:
            found = Tensor.from_bytes(damaged)
        except FormatError:
            refused += 1
            continue
        entries = dict(found.items())
        assert len(entries) == found.nnz == len(found.data)
        assert all(found[point] == value for point, value in list(entries.items())[:20])
        assert dict(found.with_layout().items()) == entries
    assert refused


def test_stored_blocks_still_open():
    expected = Tensor.from_blocks(
        {(0, 1): [[1, 2], [3, 4]], (1, 0): [[5.0]]}, [([0, 2], [1]), (1, 2)]
    ).T
    stored_bytes = (FIXTURES / "version2_blocks.csf").read_bytes()
    assert expected.to_bytes() == stored_bytes
    assert_blocks(Tensor.from_bytes(stored_bytes), np.array([[0.0, 5, 0], [1, 0, 3], [2, 0, 4]]))
    tensor, pattern = pickle.loads((FIXTURES / "version2_blocks.pickle").read_bytes())
    assert tensor.to_bytes() == stored_bytes and pattern.fingerprint == expected.pattern.fingerprint
