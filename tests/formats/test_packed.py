"""Packed tensors under random groups, against NumPy on the whole arrays."""

import itertools
import pickle

import numpy as np
import pytest
from groups import closure, random_generators, symmetrized
from packed_tensors import assert_is, group_of, in_some_layout, packed_like, random_packed

import fiberfuse as ff
from fiberfuse.errors import OperandTypeError, OptionError, ShapeError

ANTISYMMETRIC = {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}
EIGHTFOLD = {(1, 0, 2, 3): 1, (0, 1, 3, 2): 1, (2, 3, 0, 1): 1}

pytestmark = pytest.mark.usefixtures("small_tiles")


@pytest.mark.parametrize("seed", range(40))
def test_a_packed_tensor_stores_one_entry_of_each_orbit(seed):
    rng = np.random.default_rng(seed)
    t, array, generators = random_packed(rng, int(rng.integers(2, 6)))
    elements = closure(generators, t.ndim)
    assert group_of(t) == elements
    assert_is(t, array)
    assert dict(t.items()) == dict(zip(map(tuple, t.coords.T), t.data, strict=True))
    sizes = [len({tuple(point[list(axes)]) for axes in elements}) for point in t.coords.T[:30]]
    assert t.pattern.orbit_sizes()[:30].tolist() == sizes
    assert t.norm() == pytest.approx(np.linalg.norm(array))
    whole = t.with_symmetry(None)
    assert whole.symmetry is None and whole.layout == t.layout
    assert_is(whole, array)
    for point in rng.integers(0, t.shape, (20, t.ndim)).tolist():
        assert t[tuple(point)] == array[tuple(point)]
    axes = rng.permutation(t.ndim)
    assert_is(t.transpose(axes), array.transpose(axes))
    fewer = dict([list(elements.items())[rng.integers(len(elements))]])
    assert_is(t.with_symmetry(fewer), array)
    assert_is(t.with_symmetry(fewer).with_symmetry(generators), array)
    other = in_some_layout(rng, array)
    converted = t.with_layout(other.layout, mode_order=other.mode_order)
    assert (converted.layout, converted.mode_order) == (other.layout, other.mode_order)
    assert converted.symmetry == t.symmetry or other.layout[-1] == "dense"
    assert_is(converted, array)


@pytest.mark.parametrize("seed", range(30))
def test_operations_see_the_whole_tensor(seed):
    rng = np.random.default_rng(seed)
    t, array, _ = random_packed(rng)
    first = rng.integers(0, t.shape[0], 3)
    for key in (0, (..., slice(1, None)), (slice(None, None, -2), -1), first, array > 2):
        np.testing.assert_array_equal(np.asarray(t[key]), array[key])
    assert_is(t[t.astype(bool)], array[array != 0])
    for name in ("sum", "mean", "max", "min"):
        for axis in (None, 0, -1):
            expected = getattr(array, name)(axis)
            np.testing.assert_allclose(np.asarray(getattr(t, name)(axis)), expected, atol=1e-12)
            np.testing.assert_allclose(getattr(np, name)(t, axis), expected, atol=1e-12)
    assert np.linalg.norm(t) == pytest.approx(np.linalg.norm(array))
    assert_is(t.reshape(-1, t.shape[-1]), array.reshape(-1, t.shape[-1]))
    assert_is(t.diagonal(), array.diagonal())
    assert_is(ff.stack([t, t]), np.stack([array, array]))
    assert_is(ff.concatenate([t, array], 1), np.concatenate([array, array], 1))
    assert_is(t.prune(8), array * (abs(array) > 8))
    assert t.prune(8).symmetry == t.symmetry and t.prune(1e9).nnz == 0
    assert (t == array).all()
    total = np.ones(t.shape)
    total += t
    np.testing.assert_array_equal(total, array + 1)
    np.testing.assert_array_equal(t - total, array - total)
    if t.layout == "blocks":
        rebuilt = np.zeros(t.shape)
        for places, view in t.blocks():
            rebuilt[np.ix_(*places)] = view
            assert not view.flags.writeable
        np.testing.assert_array_equal(rebuilt, array)


@pytest.mark.parametrize("seed", range(30))
def test_functions_of_values_keep_what_symmetry_they_can(seed):
    t, array, _ = random_packed(np.random.default_rng(seed))
    for function in (
        *(lambda x: -x, lambda x: 2j * x, lambda x: x / 4, lambda x: x**3, lambda x: 0 + x),
        *(np.sign, lambda x: (1j * x).conj().imag, lambda x: x.astype(np.int16)),
    ):
        assert function(t).symmetry == t.symmetry
        assert_is(function(t), function(array))
    for function in (abs, np.square, lambda x: x**2, lambda x: x.astype(bool), lambda x: x * x):
        assert group_of(function(t)) == dict.fromkeys(group_of(t), 1)
        assert_is(function(t), function(array))
    for function in (np.expm1, lambda x: x.astype(int).astype(np.uint8)):
        assert_is(function(t), function(array))


@pytest.mark.parametrize("seed", range(50))
def test_arithmetic_of_two_tensors(seed):
    rng = np.random.default_rng(seed)
    t, array, generators = random_packed(rng)
    unsigned = dict.fromkeys(generators, 1)
    theirs = [generators, unsigned, random_generators(rng, t.ndim, t.shape)][seed % 3]
    s, other = packed_like(rng, t.shape, theirs)
    for operation in (np.add, np.subtract, np.multiply):
        assert_is(operation(t, s), operation(array, other))
        assert_is(operation(s.with_symmetry(None), t), operation(other, array))
        assert operation(t, s).layout == t.layout
    if theirs is generators:
        assert (t + s).symmetry == t.symmetry
    divisors = symmetrized(rng.integers(1, 5, t.shape).astype(float), unsigned)
    packed = in_some_layout(rng, divisors).with_symmetry(unsigned)
    for quotient in (t / divisors, t / packed):
        assert quotient.symmetry == t.symmetry
        assert_is(t + quotient, array + array / divisors)
    assert (t + t / divisors).pattern is t.pattern
    factors = rng.integers(1, 9, t.shape[-1])
    assert_is(factors * t, factors * array)
    assert_is(t.prune().with_layout("csf").prune() / t, np.sign(array) ** 2)
    t -= s
    assert_is(t, array - other)


def test_denominators_that_are_symmetric_up_to_rounding_keep_the_packing():
    rng = np.random.default_rng(0)
    e, f = -rng.random(4) - 1, rng.random(6)
    d = e[:, None, None, None] - f[:, None] + e[:, None, None] - f
    t = ff.SparseTensor.conserving([[0] * 4] * 2 + [[0] * 6] * 2, "xor", symmetry=ANTISYMMETRIC)
    t.data = rng.normal(size=t.nnz)
    assert (d != d.transpose(1, 0, 2, 3)).any() and (t / d).pattern is t.pattern
    np.testing.assert_allclose((t / d).todense(), t.todense() / d, rtol=1e-14)
    d[0, 1] *= 1 + 1e-9
    assert (t / d).symmetry == {(0, 1, 3, 2): -1}
    np.testing.assert_allclose((t / d).todense(), t.todense() / d, rtol=1e-14)


@pytest.mark.parametrize("seed", range(40))
def test_assignments_write_the_tied_entries_too(seed):
    rng = np.random.default_rng(seed)
    t, array, generators = random_packed(rng)
    elements, layout = closure(generators, t.ndim), t.layout
    for point in rng.integers(0, t.shape, (8, t.ndim)):
        images = {(tuple(point[list(axes)].tolist()), sign) for axes, sign in elements.items()}
        point = tuple(point.tolist())
        if (point, -1) in images:
            with pytest.raises(OptionError, match="forces entry"):
                t[point] = 1
            t[point] = 0
            continue
        t[point] += 3
        value = array[point] + 3
        for image, sign in images:
            array[image] = sign * value
            assert t[image] == array[image]
    assert_is(t, array)
    for key in (0, (..., slice(1, 3)), (slice(None), [0, -1]), ...):
        source, covered = packed_like(rng, t.shape, generators)[1], np.zeros(t.shape)
        covered[key] = 1
        t[key] = source[key]
        array = np.where(symmetrized(covered, dict.fromkeys(generators, 1)), source, array)
        assert_is(t, array)
    if min(t.shape) > 1:
        with pytest.raises(OptionError, match="break the symmetry"):
            t[...] = rng.normal(size=t.shape)
    assert_is(t, array)
    assert group_of(t) == elements and t.layout == layout


@pytest.mark.parametrize("layout", ["csf", "blocks"])
def test_an_assignment_within_the_pattern_writes_into_data(layout):
    array = np.arange(1.0, 17).reshape(4, 4)
    t = ff.SparseTensor.from_dense(array + array.T, layout=layout).with_symmetry({(1, 0): 1})
    data = t.data
    t[2:, :2], t[3, 2] = 7, 8
    assert t.data is data and (t.todense()[:2, 2:] == 7).all() and t[2, 3] == 8


@pytest.mark.parametrize("seed", range(12))
def test_conserving_packs_without_the_whole(seed):
    rng = np.random.default_rng(seed)
    occupied, virtual = rng.integers(0, 4, 5), rng.integers(0, 4, 7)
    generators = [ANTISYMMETRIC, EIGHTFOLD, {(1, 0, 3, 2): 1}][seed % 3]
    labels = [virtual] * 4 if generators is EIGHTFOLD else [occupied] * 2 + [virtual] * 2
    t = ff.SparseTensor.conserving(labels, "xor", symmetry=generators)
    assert t.symmetry == generators and t.layout == "blocks"
    plain = ff.SparseTensor.conserving(labels, "xor")
    plain.data = rng.normal(size=plain.nnz)
    array = symmetrized(plain.todense(), generators)
    t.data = array[tuple(t.coords)]
    np.testing.assert_allclose(t.todense(), array, atol=1e-14)


def test_order_eight():
    pairs = {(1, 0, *range(2, 8)): -1, (*range(1, 8), 0): -1}
    t = ff.SparseTensor.conserving([[0] * 10] * 8, "sum", symmetry=pairs)
    assert t.nnz == 45 and t.pattern.symmetry.order == 40320
    t[9, 1, 2, 3, 4, 5, 6, 7] = 2
    assert t[1, 2, 3, 4, 5, 6, 7, 9] == -2 and t[1, 1, 3, 4, 5, 6, 7, 9] == 0


@pytest.mark.parametrize(
    "generators",
    [
        {(2, 3, 4, 5, 6, 7, 0, 1): 1, (1, 0, 2, 3, 4, 5, 6, 7): -1},
        {(1, 2, 3, 4, 5, 6, 0, 7): 1, (0, 3, 6, 2, 5, 1, 4, 7): -1},  # 42 elements and no exchange
        {(1, 2, 0, 3, 4, 5, 6, 7): 1, (0, 2, 3, 4, 5, 1, 7, 6): -1},  # the even ones of six modes
    ],
)
def test_other_groups_of_order_eight(generators):
    array = symmetrized(np.random.default_rng(0).integers(9, size=(3,) * 8), generators)
    blocks = ff.SparseTensor.from_blocks({(0,) * 8: array}, [(3,)] * 8)
    for plain in (blocks, blocks.with_layout("csf")):
        t = plain.with_symmetry(generators)
        assert t.nnz and t.norm() == pytest.approx(np.linalg.norm(array))
        assert_is(t, array)


@pytest.mark.parametrize("layout", ["csf", "coo", "csr", "blocks", ("dense", "dense")])
def test_values_that_break_the_symmetry_are_refused(layout):
    def packed(rows, sign):
        return ff.SparseTensor.from_dense(rows, layout=layout).with_symmetry({(1, 0): sign})

    for rows, sign in (
        *(([[0, 1], [2, 0]], 1), ([[0, 1], [0, 0]], 1), ([[0, 0], [1, 0]], 1)),
        *(([[1, 1], [-1, 0]], -1), ([[0, 1], [1, 0]], -1), ([[0, 1], [1 + 1e-7, 0]], 1)),
        *(([[0, np.nan], [1, 0]], 1), ([[np.nan, 0], [0, 0]], -1), ([[np.inf, 1], [2, 0]], 1)),
    ):
        with pytest.raises(OptionError, match=r"values break the symmetry: entry \(., .\)"):
            packed(rows, sign)
    assert packed([[1e-15, 1], [-1 - 2e-10, 0]], -1).data.tolist() == [1]
    assert packed([[0, np.inf], [-np.inf, 0]], -1).todense().tolist() == [[0, np.inf], [-np.inf, 0]]
    assert np.isnan(packed([[0, np.nan], [np.nan, 0]], -1).data).all()


def test_errors_say_what_is_wrong():
    t = ff.SparseTensor((2, 2, 3))
    for generators, error, message in (
        ([(1, 0, 2)], OperandTypeError, "maps permutations"),
        ({(1, 1, 2): 1}, OptionError, "not a permutation"),
        ({(1, 0): 1}, OptionError, "not a permutation"),
        ({(1, 0, 2): 2}, OptionError, "must be 1 or -1"),
        ({(2, 1, 0): 1}, ShapeError, "extents 2 and 3 differ"),
        ({(0, 1, 2): -1}, OptionError, "contradicts"),
    ):
        with pytest.raises(error, match=message):
            t.with_symmetry(generators)
    with pytest.raises(OptionError, match=r"\(0, 2, 1\) contradicts \(1, 0, 2\): 1"):
        ff.SparseTensor((2, 2, 2)).with_symmetry({(1, 0, 2): 1, (0, 2, 1): -1})
    with pytest.raises(OptionError, match=r"allow the entry \(1, 0\) and forbid \(0, 1\)"):
        ff.SparseTensor.conserving([[0, 1]] * 2, "sum", (1, -1), 1, symmetry={(1, 0): 1})
    with pytest.raises(OperandTypeError, match="negative numbers"):
        t.astype(bool).with_symmetry({(1, 0, 2): -1})
    with pytest.raises(OperandTypeError, match="negative numbers"):
        t.with_symmetry({(1, 0, 2): -1}).with_data(np.zeros(0, np.uint8))
    assert t.with_symmetry({(0, 1, 2): 1}).symmetry is None


@pytest.mark.parametrize("layout", ["csf", "coo", "blocks"])
def test_cost_follows_the_entries_and_not_the_shape(layout):
    n, far = 2**60, 2**59
    coords = [[1, far, far, 1, 5], [far, 1, 1, far, 9], [3, 3, 4, 4, 0]]
    t = ff.SparseTensor.from_coo(coords, [2.0, -2, -3, 3, 0], (n, n, n), layout=layout)
    t = pickle.loads(pickle.dumps(t.with_symmetry({(1, 0, 2): -1})))
    t[far + 7, 2, 2] = 4
    assert (t.layout, t[far, 1, 4], t[2, far + 7, 2]) == (layout, -3, -4)
    assert (t + t.T.T.prune()).norm() == pytest.approx(2 * 58**0.5)
    assert dict(abs(t)[far].prune().items()) == {(1, 3): 2, (1, 4): 3}
    t[1, :, 3] = 0
    assert np.count_nonzero(t.data) == 2 and np.count_nonzero(t.with_symmetry(None).data) == 4


@pytest.mark.parametrize("layout", ["csf", "coo", "csr", "blocks"])
@pytest.mark.parametrize("extent", [0, 1, 3])
def test_tensors_without_nonzeros(layout, extent):
    zeros = np.zeros((extent, extent))
    stored = ff.SparseTensor.from_dense(zeros + 1, layout=layout) * 0
    for plain, sign in itertools.product((stored, stored.prune()), (1, -1)):
        t = ff.SparseTensor.from_bytes(plain.with_symmetry({(1, 0): sign}).to_bytes()).copy()
        t[:1] = 0
        for same in (t, t.T, t + t.prune(), abs(t), t[:], t.with_layout("blocks"), t @ t):
            assert_is(same, zeros)
        assert t.norm() == 0 and not np.signbit(t.todense()).any()


@pytest.mark.parametrize("layout", ["csf", "coo", "blocks"])
def test_rows_are_read_and_written_without_a_pass_over_the_pattern(layout, monkeypatch):
    rng = np.random.default_rng(0)
    array = np.kron(np.eye(3), np.ones((20, 20)))[:, :, None] * rng.random((60, 60, 4))
    array -= array.swapaxes(0, 1)
    t = ff.SparseTensor.from_dense(array, layout=layout).with_symmetry({(1, 0, 2): -1})
    data = t.data
    monkeypatch.delattr("fiberfuse.formats.packed_edits.with_assignment")
    for row in rng.permutation(60)[:30].tolist():
        assert_is(t[:, row], array[:, row])
        t[row] = 2 * array[row]
        array[row] *= 2
        array[:, row] *= 2
    assert_is(t, array)
    assert t.data is data
