import numpy as np
import pytest
from tensor_cases import (
    AWKWARD_FORMS,
    DTYPES,
    SHAPES,
    assert_canonical,
    assert_holds,
    assert_identical,
    layouts,
    random_array,
    random_pairs,
)

from fiberfuse.errors import (
    CoordinateError,
    MemoryLimitError,
    OperandTypeError,
    OptionError,
    ShapeError,
)
from fiberfuse.formats import stretches
from fiberfuse.formats.tensor import SparseTensor


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0, 0.3, 1])
def test_every_route_into_every_layout_agrees(shape, density):
    rng = np.random.default_rng(0)
    array = random_array(rng, shape, density=density)
    coords = rng.permutation(np.argwhere(array)).T
    values = np.array([array[tuple(point)] for point in coords.T])
    for options in layouts(len(shape)):
        tensor = SparseTensor.from_dense(array, **options)
        assert_holds(tensor, array)
        assert tensor.mode_order == options["mode_order"]
        assert_identical(SparseTensor.from_coo(coords, values, shape, **options), tensor)
        assert_identical(SparseTensor.from_dense(array).with_layout(**options), tensor)
        assert_holds(SparseTensor(shape, **options), np.zeros(shape))


def test_layout_and_mode_order_describe_a_tensor():
    for _, array, tensor in random_pairs(0, 100):
        plain = tensor.with_layout()
        assert_holds(plain, array)
        assert plain.nnz == tensor.nnz and repr(plain) == repr(tensor)
        assert_identical(plain.with_layout(tensor.layout, mode_order=tensor.mode_order), tensor)


@pytest.mark.parametrize("name", ["coo", "csr", "csc", "csf"])
def test_named_layouts(name):
    tensor = SparseTensor.from_dense(np.eye(2, 3), layout=name)
    assert tensor.layout == name
    assert repr(tensor) == "SparseTensor(shape=(2, 3), dtype=float64, nnz=2)"


@pytest.mark.parametrize("dtype", DTYPES)
def test_duplicates_add_up(dtype):
    rng = np.random.default_rng(0)
    coords, values = rng.integers(0, 5, (2, 60)), random_array(rng, (60,), dtype)
    expected = np.zeros((5, 5), dtype)
    np.add.at(expected, tuple(coords), values)
    tensor = SparseTensor.from_coo(coords, values, (5, 5))
    assert_holds(tensor, expected)
    assert tensor.nnz == np.unique(coords, axis=1).shape[1]


@pytest.mark.parametrize("layout", ["coo", "csf"])
def test_the_callers_arrays_are_not_aliased(layout):
    coords, values = np.array([[0, 2]]), np.array([1.0, 2.0])
    tensor = SparseTensor.from_coo(coords, values, (3,), layout=layout)
    coords[:], values[:] = 1, 7
    assert_holds(tensor, np.array([1.0, 0, 2]))


@pytest.mark.parametrize("form", AWKWARD_FORMS)
@pytest.mark.parametrize("index_dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_awkward_inputs(form, index_dtype):
    array = random_array(np.random.default_rng(0), (100, 90), "c16", 0.02)
    coords = np.argwhere(array).T
    values = array[tuple(coords)]
    tensor = SparseTensor.from_coo(form(coords.astype(index_dtype)), form(values), array.shape)
    assert_holds(tensor, array)
    assert tensor.data.flags.writeable
    assert_holds(SparseTensor.from_dense(form(array)), array)
    assert_holds(tensor.with_data(form(values)), array)


def test_int16_coordinates_with_more_entries_than_int16_counts():
    coords = np.indices((250, 250), np.int16).reshape(2, -1)[:, ::-1]
    tensor = SparseTensor.from_coo(coords, np.arange(62_500), (250, 250), layout="csr")
    assert np.array_equal(tensor.todense().ravel(), np.arange(62_500)[::-1])


@pytest.mark.parametrize("shape", [(2**31 + 1, 2**31), (2**63 - 1,) * 3, (3,) * 64])
@pytest.mark.parametrize("layout", ["coo", "csf"])
def test_huge_shapes_cost_only_their_entries(shape, layout):
    rng = np.random.default_rng(0)
    coords = np.array([rng.choice([0, 1, extent - 1], 50) for extent in shape])
    order = rng.permutation(len(shape))
    tensor = SparseTensor.from_coo(coords, 1, shape, layout=layout, mode_order=order)
    assert_canonical(tensor)
    points, counts = np.unique(coords, axis=1, return_counts=True)
    assert dict(tensor.items()) == dict(zip(map(tuple, points.T), counts, strict=True))
    assert tensor.nbytes < 50_000
    with pytest.raises(MemoryLimitError, match="dense array"):
        tensor.todense()


def test_huge_dense_levels_are_refused():
    for layout in ("csr", ("compressed", "dense")):
        with pytest.raises(MemoryLimitError, match="dense level"):
            SparseTensor.from_coo([[0], [0]], [1.0], (2**50, 2**50), layout=layout)


def test_short_forms_of_coords():
    assert_holds(SparseTensor.from_coo([2, 0], [1.0, 2.0], (3,)), np.array([2.0, 0, 1]))
    assert_holds(SparseTensor.from_coo(np.array([2]), [1.0], 3), np.array([0, 0, 1.0]))
    assert_holds(SparseTensor.from_coo([[], []], [], (2, 2)), np.zeros((2, 2)))
    assert_holds(SparseTensor.from_coo(np.nonzero(np.eye(2)), 1.0, (2, 2)), np.eye(2))
    assert_holds(SparseTensor.from_coo([], [1.0, 2.0], ()), np.array(3.0))


def test_threshold_drops_negative_zero_and_keeps_nan():
    array = np.array([-0.0, 0.5, -0.5, np.nan, -0.6, np.inf])
    assert SparseTensor.from_dense(array).coords.tolist() == [[1, 2, 3, 4, 5]]
    assert SparseTensor.from_dense(array, tol=0.5).coords.tolist() == [[3, 4, 5]]
    assert SparseTensor.from_dense(np.array([-128, 1], "i1"), tol=1).data.tolist() == [-128]
    for tol in (-1, np.nan, "1"):
        with pytest.raises(OptionError, match="tol"):
            SparseTensor.from_dense(array, tol=tol)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"coords": [[0, 1], [0, 3]]}, CoordinateError, "entry 1 has coordinate 3 in mode 1"),
        ({"coords": [[-1, 1], [0, 0]]}, CoordinateError, "coordinate -1"),
        ({"coords": np.full((2, 2), 2**63, "u8")}, CoordinateError, str(2**63)),
        ({"coords": [[2**70, 1], [0, 0]]}, OperandTypeError, "integers"),
        ({"coords": np.zeros((2, 2))}, OperandTypeError, "float64"),
        ({"coords": np.zeros((3, 2), int)}, ShapeError, r"\(2, nnz\).*\(3, 2\)"),
        ({"coords": [[0, 1], [0]]}, ShapeError, "coords"),
        ({"coords": None}, ShapeError, "coords"),
        ({"data": [1.0]}, ShapeError, r"shape \(2,\)"),
        ({"data": ["a", "b"]}, OperandTypeError, "numbers"),
        ({"data": np.zeros(2, "m8[s]")}, OperandTypeError, "timedelta"),
        ({"data": np.ma.array([1, 2])}, OperandTypeError, "masked"),
        ({"shape": (2, -3)}, ShapeError, "extent -3"),
        ({"shape": (2, 2**63)}, ShapeError, "extent"),
        ({"shape": (2, 3.0)}, OperandTypeError, "integers"),
        ({"shape": (1,) * 65}, ShapeError, "at most 64"),
        ({"layout": "dok"}, OptionError, "dok"),
        ({"layout": ["dense"]}, ShapeError, "1 levels for 2"),
        ({"layout": "csr", "mode_order": (1, 0)}, OptionError, "mode_order"),
        ({"layout": "csr", "shape": (2, 3, 4)}, ShapeError, "2 modes"),
        ({"mode_order": (0, 0)}, ShapeError, "once"),
    ],
)
def test_bad_entries_are_refused(arguments, error, message):
    good = {"coords": [[0, 1], [0, 2]], "data": [1.0, 2.0], "shape": (2, 3)}
    with pytest.raises(error, match=message):
        SparseTensor.from_coo(**good | arguments)


def test_with_data_shares_the_pattern_but_never_the_values():
    tensor, values = SparseTensor.from_dense(np.eye(2)), np.array([3, 4])
    other = tensor.with_data(values)
    assert other.pattern is tensor.pattern and np.shares_memory(other.data, values)
    assert other.data is not values  # whose shape or dtype the caller may still set
    assert not np.shares_memory(tensor.with_data(tensor.data).data, tensor.data)
    with pytest.raises(ShapeError, match=r"\(2,\)"):
        tensor.with_data([1.0])


def test_a_dense_array_is_read_in_runs_whatever_its_form(monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH", 7)
    monkeypatch.setattr("fiberfuse.formats.dense.STRETCH", 7)
    array = random_array(np.random.default_rng(0), (3, 4, 5))
    assert_holds(SparseTensor.from_dense(0 * array), 0 * array)
    assert np.array_equal(SparseTensor.from_dense(array, layout="blocks").todense(), array)
    assert_holds(SparseTensor.from_dense(np.ones((2, 30))), np.ones((2, 30)))
    for form in AWKWARD_FORMS:
        for layout in ("csf", "coo", ("dense", "compressed", "compressed")):
            tensor = SparseTensor.from_dense(form(array), layout=layout, mode_order=(2, 0, 1))
            assert_holds(tensor, array)
            assert_holds(tensor.T, array.T)


def test_a_strided_array_of_the_highest_order():
    array = np.arange(4.0).reshape((1,) * 62 + (2, 2)).T
    assert (SparseTensor.from_dense(array) * array).data.tolist() == [4, 1, 9]


def test_no_coordinates_with_one_value_for_all():
    assert_holds(SparseTensor.from_coo([], 1.0, (2, 3)), np.zeros((2, 3)))


def test_booleans_that_are_neither_0_nor_1():
    mask = np.array([255, 0, 2], np.uint8).view(bool)
    listed = SparseTensor.from_coo([[0, 1, 2]], mask, (3,))
    for tensor in (SparseTensor.from_dense(mask), listed, listed.with_data(mask)):
        assert_holds(SparseTensor.from_bytes(tensor.to_bytes()), np.array([True, False, True]))


@pytest.mark.parametrize("dtype", ["i4", ">i8", "u8"])
@pytest.mark.parametrize("entry", [0, 2**16 - 1, 2**16, 139_999])
def test_the_first_bad_coordinate_of_many_is_named(entry, dtype):
    coords = np.zeros((140_000, 2), dtype)
    coords[entry:, 1] = np.array(-1).astype(dtype)
    with pytest.raises(IndexError, match=f"entry {entry} .* in mode 1"):
        SparseTensor.from_coo(coords.T, 1.0, (1, 2**63 - 1))
