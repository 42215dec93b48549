"""The kinds of input that break other libraries, through `contract` and through every route."""

import json

import numpy as np
import pytest
from forcing import ROUTES, forced_runner
from networks import assert_canonical, assert_matches_einsum, dense, random_tensor

import fiberfuse as ff
from fiberfuse.errors import ExpressionError, ShapeError

from_coo = ff.SparseTensor.from_coo

KINDS = {
    "outermost index summed": ("sab,scd->abcd", (5, 3, 4), (5, 2, 3)),
    "middle index summed": ("asb,sc->acb", (3, 6, 4), (6, 5)),
    "trace": ("aa->", (7, 7)),
    "diagonal": ("aa->a", (7, 7)),
    "interleaved traces": ("abacb->c", (3, 4, 3, 5, 4)),
    "diagonal in a product": ("aab,bcc->ca", (4, 4, 3), (3, 5, 5)),
    "index in three operands": ("as,sb,cs->abc", (3, 6), (6, 4), (5, 6)),
    "index in four operands, kept": ("sa,sb,s,as->sb", (6, 3), (6, 4), (6,), (3, 6)),
    "index in one operand": ("xa,ab,by->b", (4, 5), (5, 6), (6, 3)),
    "batch": ("nab,nbc->nac", (3, 4, 5), (3, 5, 2)),
    "outer product": ("ab,c->cba", (4, 3), (5,)),
    "scalar operand": ("ab,,bc->ac", (4, 5), (), (5, 3)),
    "scalars only": (",,->", (), (), ()),
    "scalar result": ("ab,ab->", (5, 6), (5, 6)),
    "disconnected": ("ab,c,de,e->", (3, 4), (5,), (2, 6), (6,)),
    "summed extent 0": ("ab,bc->ac", (4, 0), (0, 2)),
    "kept extent 0": ("ab,bc->ac", (0, 3), (3, 2)),
    "extent 1 broadcast and summed": ("as,bs->ab", (4, 1), (3, 5)),
    "extent 1 broadcast and kept": ("as,as->sa", (4, 1), (4, 5)),
    "ellipsis": ("...ab,...bc->...ac", (2, 3, 4, 5), (2, 3, 5, 2)),
    "broadcast ellipsis": ("...s,...s->...", (3, 1, 4), (5, 4)),
    "implicit output, capitals first": ("b s, s Z, a", (3, 4), (4, 5), (2,)),
}


def results(expression, operands):
    """From a first call, a repeated one, and each route."""
    yield ff.contract(expression, *operands)
    yield ff.contract(expression, *operands)
    for policy in ROUTES.values():
        yield forced_runner(expression, operands, **policy)[1]


def entries(tensor):
    return dict(zip(map(tuple, tensor.coords.T.tolist()), tensor.data.tolist(), strict=True))


def assert_entries(expression, operands, shape, expected, dtype="float64"):
    for result in results(expression, operands):
        assert_canonical(result)
        assert (result.shape, result.dtype, entries(result)) == (shape, dtype, expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [0.0, 0.2, 0.7])
def test_shapes_of_expression(kind, density):
    expression, *shapes = KINDS[kind]
    rng = np.random.default_rng(0)
    operands = [random_tensor(rng, shape, density=density) for shape in shapes]
    for result in results(expression, operands):
        assert_matches_einsum(result, expression, operands)


def test_empty_rows():
    a = from_coo([[1, 1, 4], [0, 3, 2]], [2.0, 3.0, 5.0], (6, 4))
    b = from_coo([[0, 3, 3], [2, 0, 2]], [7.0, 1.0, -1.0], (4, 5))
    assert_entries("ab,bc->ac", [a, b], (6, 5), {(1, 0): 3, (1, 2): 11})


def test_unsorted_duplicates_add_up_before_they_multiply():
    a = from_coo([[3, 0, 3, 3]], [1.0, 4.0, 2.0, 3.0], (5,))
    assert_entries("a,a->a", [a, a], (5,), {(0,): 16, (3,): 36})


def test_stored_zeros_and_cancelled_sums_stay_in_the_pattern():
    a = from_coo([[0, 2, 2, 3], [1, 0, 1, 0]], [0.0, 3.0, -1.5, 1.0], (4, 2))
    b = from_coo([[0, 1]], [1.0, 2.0], (2,))
    assert_entries("ab,b->a", [a, b], (4,), {(0,): 0, (2,): 0, (3,): 1})


def test_operand_of_more_than_2_to_63_cells():
    n = 3_000_000
    a = from_coo([[n - 1, n - 1, 7], [n - 2, n - 2, 0], [4, n - 1, 4]], [2.0, 3.0, 5.0], (n,) * 3)
    b = from_coo([[4, n - 1]], [10.0, 100.0], (n,))
    assert_entries("abc,c->ba", [a, b], (n, n), {(0, 7): 50, (n - 2, n - 1): 320})


def test_result_of_more_than_2_to_63_cells():
    n = 2**22
    a = from_coo([[n - 1, 1]], [2.0, 3.0], (n,))
    b = from_coo([[n - 1], [n - 3]], [7.0], (n, n))
    expected = {(n - 1, 1, n - 3): 21, (n - 1, n - 1, n - 3): 14}
    assert_entries("a,bc->bac", [a, b], (n,) * 3, expected)


@pytest.mark.parametrize("n", [2**31 - 1, 2**31, 2**31 + 1, 2**32 + 9, 2**63 - 1])
def test_long_summed_index(n):
    a = from_coo([[0, 1, 1], [n - 1, 8, n - 1]], [2.0, 3.0, 4.0], (2, n))
    b = from_coo([[8, n - 1, n - 2]], [5.0, 7.0, 1.0], (n,))
    assert_entries("as,s->a", [a, b], (2,), {(0,): 14, (1,): 43})
    assert list(results("s->", [b])) == [13] * (len(ROUTES) + 2)


def test_few_entries_in_a_shape_that_no_memory_holds():
    n, steps = 10**9, np.arange(300) * 3_000_017
    shift = from_coo([steps[:-1], steps[1:]], np.full(299, 2.0), (n, n))
    expected = {(int(a), int(b)): 4 for a, b in zip(steps, steps[2:], strict=False)}
    assert_entries("ab,bc->ac", [shift, shift], (n, n), expected)


def test_more_labels_than_letters():
    labels = [chr(0x4E00 + n) for n in range(71)]
    expression = ",".join(map(str.__add__, labels, labels[1:])) + f"->{labels[0]}{labels[-1]}"
    shear = from_coo([[0, 0, 1], [0, 1, 1]], [1.0, 1.0, 1.0], (2, 2))
    assert_entries(expression, [shear] * 70, (2, 2), {(0, 0): 1, (0, 1): 70, (1, 1): 1})


def test_integers_past_2_to_53_are_exact():
    a = from_coo([[0, 0], [0, 2]], [2**55 + 1, 3], (1, 3))
    b = from_coo([[0, 2]], [5, 7], (3,))
    assert_entries("ab,b->a", [a, b], (1,), {(0,): 5 * 2**55 + 26}, "int64")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_as_in_numpy(dtype):
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    a = random_tensor(rng, (6, 6), density=0.5)
    a = a.with_data(rng.integers(limits.min, limits.max, a.nnz, dtype))
    for result in results("ab,bc,cd->ad", [a] * 3):
        assert_matches_einsum(result, "ab,bc,cd->ad", [a] * 3)


@pytest.mark.parametrize("count", [256, 512])
def test_sums_of_bools_do_not_wrap(count):
    a = from_coo([np.ones(count, int), np.arange(count)], np.ones(count, bool), (3, 600))
    assert_entries("as,bs->ab", [a, a], (3, 3), {(1, 1): True}, "bool")
    assert_entries("as,s->a", [a, np.ones(600, bool)], (3,), {(1,): True}, "bool")


def test_complex_factors_are_not_conjugated():
    a = from_coo([[1, 1], [0, 2]], [1 + 2j, 3j], (2, 3))
    assert_entries("ab,ab->a", [a, a], (2,), {(1,): -12 + 4j}, "complex128")


@pytest.mark.parametrize(
    "dtypes",
    [
        ("float32", "float32"),
        ("float16", "float16"),
        ("int32", "complex64"),
        ("int16", "float32"),
        ("uint8", "int8"),
        ("uint64", "int64"),
        ("bool", "int8"),
        ("complex64", "float64"),
    ],
)
def test_dtypes_promote_as_in_numpy(dtypes):
    rng = np.random.default_rng(2)
    operands = [random_tensor(rng, (5, 5), dtype, 0.5) for dtype in dtypes]
    operands = [x.with_data(abs(x.data) % 4) if x.dtype == "uint64" else x for x in operands]
    for result in results("ab,bc->ac", operands):
        assert_matches_einsum(result, "ab,bc->ac", operands)


def test_operands_are_promoted_before_the_first_step():
    narrow = from_coo([[0, 3]], np.array([120, -110], "int8"), (4,))
    wide = from_coo([[2]], [0.25], (3,))
    assert_entries("a,a,b->b", [narrow, narrow, wide], (3,), {(2,): 6625})


@pytest.mark.parametrize(
    ("expression", "shapes", "error", "words"),
    [
        ("as,sb->ab", [(2, 5), (7, 2)], ShapeError, ["s", "5", "7"]),
        ("T(a,s) H(s,b)", [(2, 5), (7, 2)], ShapeError, ["s", "5", "7", "T", "H"]),
        ("xyxzy->z", [(2, 5, 2, 3, 7)], ShapeError, ["y", "5", "7"]),
        ("xy->xq", [(2, 3)], ExpressionError, ["q"]),
        ("xy->yy", [(2, 3)], ExpressionError, ["y"]),
        ("y,xy->x", [(5,), (5, 5, 5)], ShapeError, ["1", "3", "2"]),
        ("x,x,x->", [(5,), (5,)], ExpressionError, ["3", "2"]),
    ],
)
def test_errors_name_the_cause(expression, shapes, error, words):
    rng = np.random.default_rng(3)
    with pytest.raises(error) as raised:
        ff.contract(expression, *(random_tensor(rng, shape) for shape in shapes))
    for word in words:
        raised.match(rf"\b{word}\b")


def sample_tensor(sample):
    data = sample["data"]
    if sample["dtype"].startswith("complex"):
        data = [complex(*value) for value in data]
    coords = np.array(sample["coords"], np.int64).reshape(len(sample["shape"]), len(data))
    return from_coo(coords, np.array(data, sample["dtype"]), tuple(sample["shape"]))


def test_outside_samples(shared):
    for case in json.loads((shared / "cases" / "contractions.json").read_text()):
        operands = [sample_tensor(sample) for sample in case["operands"]]
        if "error" in case:
            with pytest.raises(ff.FiberfuseError):
                ff.contract(case["expr"], *operands)
            continue
        expected = sample_tensor(case["expected"])
        for result in results(case["expr"], operands):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case["name"]
            if expected.shape:
                nonzero = {point: value for point, value in entries(result).items() if value}
                assert nonzero == entries(expected), case["name"]
            else:
                assert result == dense(expected), case["name"]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int16", ">i4"])
def test_short_integers_wrap_as_in_numpy(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    A, B = rng.integers(info.min, info.max, (2, 70, 70)).astype(dtype)
    A *= rng.random(A.shape) < 0.2
    S, wanted = ff.SparseTensor.from_dense(A), A @ B - A * np.array(3, dtype)
    text = "X(i,k) = S(i,j) B(j,k) - 3 S(i,k)"
    np.testing.assert_array_equal(ff.contract(text, S, B).todense(), wanted)
    np.testing.assert_array_equal(ff.freeze(text, S, B)(S.data, B), wanted.ravel())


def test_a_narrower_integer_type_is_checked_on_every_way_to_call():
    A = np.array([[2**20, -(2**20)], [1, 2]], np.int32)
    small, large = np.array([4, 4], np.int16), np.array([4096, 0], np.int16)
    frozen = ff.freeze("ij,j->i", A, small.astype(np.int64), dtype=np.int32)
    bound = frozen.bind({0: A})
    for call in (lambda x: frozen(A, x), bound, lambda x: ff.contract("ij,j", A, x, dtype="i2")):
        assert call(small).tolist() == [0, 12]
        with pytest.raises(ff.FiberfuseError, match="fit"):
            call(large)
