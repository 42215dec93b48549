import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from tensor_cases import assert_holds, random_array, random_pairs

from fiberfuse.errors import CoordinateError, FormatError, OperandTypeError, ShapeError
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.tensor import SparseTensor

MATRIX = random_array(np.random.default_rng(0), (4, 6))
CUBE = random_array(np.random.default_rng(1), (3, 4, 2))

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def sparse():
    return pytest.importorskip("sparse")


def test_dense_operands():
    tensor = SparseTensor((2,))
    assert as_operand(tensor) is tensor and as_operand(MATRIX) is MATRIX
    for given in (2, 1.5j, True, np.float32(3), [[1, 2]], MATRIX.view(np.recarray)):
        operand = as_operand(given)
        assert type(operand) is np.ndarray
        np.testing.assert_array_equal(operand, np.asarray(given), strict=True)


@pytest.mark.parametrize(
    "given", ["ab", None, {}, [None], 2**70, np.array(["a"]), np.ma.array([1.0])], ids=repr
)
def test_other_things_are_refused(given):
    with pytest.raises(OperandTypeError):
        as_operand(given)


def test_the_constructors_point_to_each_other():
    with pytest.raises(OperandTypeError, match="from_dense"):
        SparseTensor.from_sparse(MATRIX)
    with pytest.raises(OperandTypeError, match="from_sparse"):
        SparseTensor.from_dense(scipy.sparse.csr_array(MATRIX))


def test_other_libraries_are_not_imported():
    script = (
        "import sys; from fiberfuse.formats.interop import as_operand, SparseTensor\n"
        "SparseTensor.from_dense(as_operand([1, 0])) * [2, 3]\n"
        "print(sorted({'scipy', 'sparse', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("name", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_from_scipy(name, kind):
    matrix = getattr(scipy.sparse, f"{name}_{kind}")(MATRIX)
    tensor = as_operand(matrix)
    assert_holds(tensor, MATRIX)
    assert_holds(tensor + matrix, 2 * MATRIX)
    tensor.data[:] = 0
    assert np.array_equal(matrix.toarray(), MATRIX)


@pytest.mark.parametrize("build", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_untidy_compressed_matrices_are_read_and_left_alone(build):
    matrix = build(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 3, 4]), shape=(3, 3))
    assert_holds(as_operand(matrix), matrix.toarray())
    assert matrix.indices.tolist() == [2, 0, 2, 1] and matrix.indices.flags.writeable


def test_damaged_scipy_matrices_are_refused():
    matrix = scipy.sparse.csr_array(MATRIX)
    matrix.indices[0] = 99
    with pytest.raises(CoordinateError, match="99"):
        as_operand(matrix)
    matrix.indptr[1] = 99
    with pytest.raises(FormatError, match="pointers"):
        as_operand(matrix)


@pytest.mark.parametrize("name", ["coo", "csr", "csc"])
def test_to_scipy(name):
    tensor = SparseTensor.from_dense(MATRIX, layout=name)
    matrix = tensor.to_scipy()
    assert matrix.format == name and np.array_equal(matrix.toarray(), MATRIX)
    matrix.data[:] = 0
    matrix.eliminate_zeros()
    assert_holds(tensor, MATRIX)
    with pytest.raises(OperandTypeError, match="float16"):
        tensor.astype("f2").to_scipy()


def test_scipy_beyond_matrices():
    pytest.importorskip("scipy", minversion="1.15")
    for _, array, tensor in random_pairs(0, 20, min_order=1):
        assert np.array_equal(tensor.to_scipy().toarray(), array)
        assert_holds(as_operand(tensor.to_scipy()), array)
    with pytest.raises(ShapeError, match="SciPy"):
        SparseTensor(()).to_scipy()


def test_pydata(sparse):
    for _, array, tensor in random_pairs(1, 20):
        exported = tensor.to_pydata()
        assert np.array_equal(exported.todense(), array)
        assert_holds(as_operand(exported), array)
    assert_holds(as_operand(sparse.DOK.from_numpy(CUBE)), CUBE)
    assert_holds(as_operand(sparse.GCXS.from_scipy_sparse(scipy.sparse.csr_array(MATRIX))), MATRIX)
    for fill_value in (1.0, np.nan):
        with pytest.raises(OperandTypeError, match="fill value"):
            as_operand(sparse.full((2,), fill_value))


def test_dense_torch_tensors_are_viewed(torch):
    assert np.shares_memory(as_operand(torch.from_numpy(MATRIX).T), MATRIX)
    assert as_operand(torch.tensor([1j]).conj()).tolist() == [-1j]


def test_from_sparse_torch(torch):
    matrix, cube = torch.from_numpy(MATRIX), torch.from_numpy(CUBE)
    for given in (matrix.to_sparse_csr(), matrix.to_sparse_csc(), matrix.to_sparse_bsr((2, 2))):
        assert_holds(as_operand(given), MATRIX)
    for given in (cube.to_sparse(), cube.to_sparse(1), cube.to_sparse_csr(dense_dim=1)):
        assert_holds(as_operand(given), CUBE)
    repeated = torch.sparse_coo_tensor([[1, 0, 1]], [1, 2, 3], (3,))
    assert_holds(as_operand(repeated), np.array([2, 4, 0]))
    assert not repeated.is_coalesced()


def test_to_torch(torch):
    for _, array, tensor in random_pairs(2, 30):
        assert np.array_equal(tensor.to_torch().to_dense().numpy(), array)
        assert_holds(as_operand(tensor.to_torch()), array)
    for name, layout in (("csr", torch.sparse_csr), ("csc", torch.sparse_csc)):
        exported = SparseTensor.from_dense(MATRIX, layout=name).to_torch()
        assert exported.layout == layout and np.array_equal(exported.to_dense().numpy(), MATRIX)
    with pytest.raises(ShapeError, match="torch"):
        SparseTensor((2**40, 2**40)).to_torch()


def test_torch_refusals(torch):
    for given, message in [
        (torch.ones(2, requires_grad=True), "gradients"),
        (torch.ones(2).to_sparse().requires_grad_(), "gradients"),
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2, dtype=torch.bfloat16), "bfloat16"),
    ]:
        for read in (as_operand, SparseTensor.from_dense):
            with pytest.raises(OperandTypeError, match=message):
                read(given)


@pytest.mark.parametrize("number", [2**70, -(2**63) - 1])
def test_an_integer_beyond_64_bits_is_named(number):
    with pytest.raises(OperandTypeError, match="integer that does not fit in 64 bits"):
        as_operand(number)


def test_masked_arrays_do_not_take_the_values_for_the_array():
    tensor = SparseTensor.from_dense(np.diag([1.0, 2, 3]))
    np.testing.assert_array_equal(np.ma.getdata(tensor), tensor.todense())
    np.testing.assert_array_equal(np.ma.array(np.ones((3, 3))) * tensor, tensor.todense())
    np.testing.assert_array_equal(np.ma.add(tensor, 1), tensor.todense() + 1)


def test_a_full_sum_of_pydata_is_a_number(sparse):
    total = sparse.COO.from_numpy(CUBE).sum()
    assert as_operand(total) == pytest.approx(CUBE.sum())


def test_values_from_conjugate_and_negative_views_of_torch(torch):
    view = torch.tensor([1 + 1j, 3j], dtype=torch.complex128).conj()
    tensor = SparseTensor.from_coo([[0, 1]], view, (2,))
    assert tensor.data.tolist() == [1 - 1j, -3j]
    assert tensor.with_data(view.imag).data.tolist() == [-1, -3]
    tensor.data = view.flip(0).conj().resolve_conj().conj()
    assert tensor.data.tolist() == [-3j, 1 - 1j]
    tensor[:] = view
    assert tensor.data.tolist() == [1 - 1j, -3j]


def test_chunks_in_dask():
    da = pytest.importorskip("dask.array")
    ours = da.from_array(SparseTensor.from_dense(MATRIX), chunks=(2, 4))
    theirs = da.from_array(MATRIX, chunks=(2, 4))
    for call in (
        lambda a: da.tensordot(a, theirs.T, 1),
        lambda a: da.tensordot(a.T, a, 1),
        lambda a: da.einsum("ij,kj->ik", a, a),
        lambda a: a @ theirs.T,
        lambda a: (2 * a + a).sum(axis=0),
        lambda a: a.max(axis=1),
        lambda a: a.mean(),
        lambda a: a[[3, 0], 1:].real,
        lambda a: a.rechunk((3, 3)),
    ):
        found, expected = (call(a).compute(scheduler="sync") for a in (ours, theirs))
        np.testing.assert_allclose(np.asarray(found), expected)


@pytest.mark.parametrize("sliced", ["i", "j", "il", "ijl", "kj"])
def test_sliced_trees_of_cotengra(sliced):
    cotengra = pytest.importorskip("cotengra")
    arrays = MATRIX, MATRIX.T, MATRIX
    tree = cotengra.einsum_tree("ij,jk,kl->il", *map(np.shape, arrays), canonicalize=False)
    for index in sliced:
        tree = tree.remove_ind(index)
    result = tree.contract([SparseTensor.from_dense(array) for array in arrays])
    np.testing.assert_array_equal(np.asarray(result), MATRIX @ MATRIX.T @ MATRIX)
