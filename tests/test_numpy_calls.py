"""`einsum`, `tensordot` and `transpose` beside NumPy's, and our tensors in other people's calls."""

import itertools

import numpy as np
import opt_einsum
import pytest
import scipy.sparse
from networks import (
    DTYPES,
    assert_matches_einsum,
    dense,
    random_array,
    random_network,
    random_tensor,
)

import fiberfuse as ff

CHAIN = "ij,jk,kl->il"


def tensors(*shapes, dtype="float64", density=0.5):
    rng = np.random.default_rng(0)
    return [random_tensor(rng, shape, dtype, density) for shape in shapes]


def assert_like(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(dense(result), expected)


def assert_same_call(name, *arguments, **options):
    """Ours does on tensors what NumPy's does on their dense forms, or refuses as it does."""
    arrays = [dense(x) if isinstance(x, ff.SparseTensor) else x for x in arguments]
    try:
        expected = getattr(np, name)(*arrays, **options)
    except (TypeError, ValueError, IndexError) as error:
        with pytest.raises(ff.FiberfuseError) as caught:
            getattr(ff, name)(*arguments, **options)
        assert isinstance(caught.value, TypeError) == isinstance(error, TypeError)
    else:
        assert_like(getattr(ff, name)(*arguments, **options), expected)


@pytest.mark.parametrize("seed", range(45))
def test_random_networks_as_sublists(seed):
    rng = np.random.default_rng(seed)
    subscripts, operands = random_network(rng, DTYPES[seed % len(DTYPES)], largest=4)
    numbers = dict(zip("abcdef", rng.choice(52, 6, replace=False).tolist(), strict=True))
    *terms, output = (
        [numbers[c] for c in term] for term in subscripts.replace("->", ",").split(",")
    )
    interleaved = list(itertools.chain(*zip(operands, terms, strict=True)))
    assert_matches_einsum(ff.einsum(*interleaved, output), subscripts, operands)
    assert_same_call("einsum", *interleaved)


def test_ellipses_and_broadcasting():
    a, b = tensors((2, 1, 3, 4), (5, 4, 3))
    assert_same_call("einsum", a, [..., 0, 1], b, (..., 1, 2), [2, ..., 0])
    assert_same_call("einsum", a, [..., 30, 1], b, np.array([7, 1, 2]))
    assert_same_call("einsum", "...ij, ...ji", a, b)
    assert_same_call("einsum", "i...i", *tensors((3, 2, 3)))
    assert_same_call("einsum", ",...->...", 2.0, a)
    assert_same_call("einsum", "ijk,k", b, [1, 2, 3])
    assert_same_call("einsum", b"ijk->ki", b)


@pytest.mark.parametrize("out", [(np.zeros(2),), np.zeros(2, "M8[s]"), np.float64(0)], ids=repr)
def test_an_out_of_the_wrong_type(out):
    assert_same_call("einsum", "ij->i", *tensors((2, 3)), out=out)


def test_a_mismatch_in_sublists_tells_which_letters_stand_for_them():
    a, b = tensors((2, 3), (4, 5))
    with pytest.raises(ValueError, match=r"index B has extent 3 .* read as 'AB,BC'"):
        ff.einsum(a, [0, 1], b, [1, 2])


@pytest.mark.parametrize(
    "subscripts", ["ij", "ij,jk,kl", "ij,ik", "ij,jk->ii", "ij,jk->l", "ijk,jk"]
)
def test_bad_subscripts(subscripts):
    with pytest.raises(ValueError):
        ff.einsum(subscripts, *tensors((2, 3), (3, 4)))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("convert", [lambda x: x, dense], ids=["sparse", "dense"])
def test_out_in_any_memory_order(seed, convert):
    a, b = map(convert, tensors((2, 3, 4), (4, 5)))
    out = random_array(np.random.default_rng(seed), (5, 2, 3), "float64")
    out = out if out.flags.writeable else out.copy("F")
    assert ff.einsum("ijk,kl->lij", a, b, out=out) is out
    np.testing.assert_array_equal(out, np.einsum("ijk,kl->lij", dense(a), dense(b)))


def test_out_for_a_scalar_and_out_that_overlaps_an_operand():
    (a,) = tensors((4, 4))
    total = np.ones(())
    assert ff.einsum("ij->", a, out=total) is total and total == dense(a).sum()
    array = dense(a)
    ff.einsum("ij,jk->ik", array, a, out=array.T)
    np.testing.assert_array_equal(array.T, dense(a) @ dense(a))


@pytest.mark.parametrize("order", "CFAcf")
@pytest.mark.parametrize("given", "CF")
def test_order(order, given):
    arrays = [dense(x).copy(given) for x in tensors((3, 4), (4, 5))]
    ours, theirs = (module.einsum("ij,jk", *arrays, order=order) for module in (ff, np))
    assert_like(ours, theirs)
    assert ours.strides == theirs.strides


@pytest.mark.parametrize(
    "optimize",
    [
        *(False, True, "greedy", "optimal", ("greedy", 10**6)),
        *(
            ["einsum_path", (1, 2), (0, 1)],
            ["einsum_path", (0, 1, 2)],
            ["einsum_path", (2, 0), (0, 1)],
        ),
    ],
    ids=str,
)
def test_optimize(optimize):
    operands = tensors((3, 4), (4, 5), (5, 2))
    assert_same_call("einsum", CHAIN, *operands, optimize=optimize)
    assert_same_call("einsum", CHAIN, *map(dense, operands), optimize=optimize)


@pytest.mark.parametrize("seed", range(15))
def test_paths_from_numpy(seed):
    subscripts, operands = random_network(np.random.default_rng(seed), largest=4)
    path, _ = np.einsum_path(subscripts, *map(dense, operands))
    assert_matches_einsum(ff.einsum(subscripts, *operands, optimize=path), subscripts, operands)


@pytest.mark.parametrize("order", [8, 12, 16])
def test_tensors_of_high_order(order):
    rng = np.random.default_rng(order)
    a, b = tensors((2,) * order, (2,) * order, density=0.05)
    first, second = rng.permutation(order), rng.permutation(order) + 3
    output = rng.permutation([0, 1, 2, 5, order, order + 1, order + 2])
    assert_same_call("einsum", a, first.tolist(), b, second.tolist(), output.tolist())
    assert_same_call("tensordot", a, dense(b), order - 2)
    assert_same_call("transpose", a, first.tolist())


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
@pytest.mark.parametrize("given", ["bool", "int8", "uint8", "float32", "float64", "complex64"])
def test_casting(casting, given):
    a, b = tensors((3, 4), (4, 2), dtype=given)
    assert_same_call("einsum", "ij,jk", a, b.astype("float32"), casting=casting)
    for dtype in ("bool", "int16", "float32", "complex128"):
        assert_same_call("einsum", "ij,jk", a, b, dtype=dtype, casting=casting)


def test_integers_whose_common_type_is_a_float_can_be_cast_to_an_integer():
    a, b = tensors((3, 4), (4, 2), dtype="uint64")
    assert_same_call("einsum", "ij,jk", a, b.astype("int8"), dtype="int64", casting="same_kind")


@pytest.mark.parametrize(
    ("given", "target", "casting"),
    [
        ("int8", "float64", "safe"),
        ("float64", "float32", "same_kind"),
        ("float64", "int32", "unsafe"),
    ],
)
def test_out_of_another_dtype(given, target, casting):
    a, b = (40 * x for x in tensors((3, 4), (4, 2), dtype=given))
    expected = np.einsum("ij,jk", dense(a), dense(b), out=np.ones((3, 2), target), casting=casting)
    out = np.ones((3, 2), target)
    if casting != "safe":
        with pytest.raises(TypeError, match="cast"):
            ff.einsum("ij,jk", a, b, out=out)
        assert (out == 1).all()
    assert_like(ff.einsum("ij,jk", a, b, out=out, casting=casting), expected)


@pytest.mark.parametrize(
    "axes",
    [
        *(0, 1, 2, 3, 4, (1, 0), (-1, 1), ([1, 2], [0, 1]), ([-1, 0], [1, 2]), ([], [])),
        *(np.int64(2), np.array([[1, 2], [0, 1]]), ([0, 1], [0]), ([1, 1], [0, 0]), (3, 0), (0, 0)),
    ],
    ids=str,
)
def test_tensordot(axes):
    a, b = tensors((2, 3, 4), (3, 4, 2))
    for operands in [(a, b), (dense(a), b), (dense(a), dense(b))]:
        assert_same_call("tensordot", *operands, axes=axes)


def test_tensordot_does_not_broadcast():
    with pytest.raises(ValueError, match="axis 1 of a has size 1"):
        ff.tensordot(*tensors((2, 1), (3, 2)), axes=1)


@pytest.mark.parametrize(
    "axes", [None, (1, 2, 0), [-1, 0, 1], (0, 1), (0, 0, 1), (0, 1, 3)], ids=str
)
def test_transpose(axes):
    (a,) = tensors((2, 3, 4))
    assert_same_call("transpose", a, axes)
    assert_same_call("transpose", dense(a), axes)
    assert_like(ff.transpose(dense(a), (1, 2, 0)), dense(a).transpose(1, 2, 0))


@pytest.mark.parametrize("seed", range(30))
def test_opt_einsum_on_our_tensors(seed):
    subscripts, operands = random_network(np.random.default_rng(seed), largest=4)
    expected = np.einsum(subscripts, *map(dense, operands))
    assert_like(opt_einsum.contract(subscripts, *operands), expected)
    assert_like(opt_einsum.contract(subscripts, *operands, backend="fiberfuse"), expected)


def test_opt_einsum_keeps_huge_tensors_sparse():
    n = 10**7
    cycle = ff.SparseTensor.from_coo([[0, 1, n - 1], [1, n - 1, 0]], 2.0, (n, n))
    result = opt_einsum.contract_expression(CHAIN, *[cycle.shape] * 3)(cycle, cycle, cycle)
    assert dict(result.items()) == {(i, i): 8.0 for i in (0, 1, n - 1)}


@pytest.mark.parametrize(
    "shapes",
    [((4,), (4,)), ((3, 4), (4,)), ((4,), (2, 4, 3)), ((3, 4), (4, 2)), ((2, 1, 3, 4), (5, 4, 2))],
    ids=str,
)
def test_matmul(shapes):
    a, b = tensors(*shapes)
    for result in (a @ b, a @ dense(b), dense(a) @ b, np.matmul(a, b)):
        assert_like(result, dense(a) @ dense(b))


def test_matmul_does_not_broadcast_the_summed_mode():
    a, b = tensors((3, 1), (4, 2))
    with pytest.raises(ValueError):
        a @ b


def foreign_forms(library, array):
    module = pytest.importorskip(library)
    if library == "sparse":
        return [module.COO.from_numpy(array)]
    if library == "torch":
        return [module.from_numpy(array), module.from_numpy(array).to_sparse()]
    return [
        scipy.sparse.csr_matrix(array),
        scipy.sparse.csc_array(array),
        scipy.sparse.dok_array(array),
    ]


@pytest.mark.parametrize("library", ["scipy", "sparse", "torch"])
def test_foreign_operands(library):
    a, b = tensors((3, 4), (4, 2))
    expected = dense(a) @ dense(b)
    for other in foreign_forms(library, dense(b)):
        assert_like(ff.einsum("ij,jk", a, other), expected)
        assert_like(ff.tensordot(dense(a), other, 1), expected)
        assert_like(a @ other, expected)
        assert_like(ff.transpose(other), dense(b).T)


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_labels_as_in_opt_einsum(seed):
    rng = np.random.default_rng(seed)
    subscripts, operands = random_network(rng, largest=4)
    names = [["left", "bond", "up", "k10", "k9", "α"], [(n, "x") for n in range(6)], range(-3, 3)]
    labels = dict(zip(rng.permutation(list("abcdef")), names[seed % 3], strict=True))
    *terms, output = ([labels[c] for c in t] for t in subscripts.replace("->", ",").split(","))
    ours = list(itertools.chain(*zip(operands, terms, strict=True)))
    theirs = list(itertools.chain(*zip(map(dense, operands), terms, strict=True)))
    for last in ([output], []):
        assert_like(ff.contract(*ours, *last), opt_einsum.contract(*theirs, *last))


def test_interleaved_labels_that_cannot_be_sorted_need_an_output():
    a, b = tensors((2, 3, 4), (4, 5))
    result = ff.contract(a, [..., 1, None], b, (None, "x"), [..., 1, "x"], format="dense")
    assert_like(result, dense(a) @ dense(b))
    for arguments, message in [
        ((b, [1, "x"]), "cannot be sorted"),
        ((b, [1, "x"], ["y"]), "'y' is in the output"),
        ((b, [1, ["x"]]), "not hashable"),
        ((b, [1, "x"], b), "argument 2 must be a list"),
    ]:
        with pytest.raises(ff.FiberfuseError, match=message):
            ff.contract(*arguments)
