"""Tensors that require gradients, against torch's own checks and its dense products."""

import re
from pathlib import Path

import numpy as np
import pytest
from block_tensors import random_blocks
from derivatives.checks import values_of
from equations.programs import Program
from networks import dense, random_tensor

import fiberfuse as ff
from fiberfuse.expression import parse

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*:UserWarning")


def parameter(values, dtype=None):
    return torch.tensor(np.array(values, dtype), requires_grad=True)


def as_dense(tensor):
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


@pytest.mark.parametrize("seed", range(4))
def test_gradcheck_of_frozen_programs(seed):
    program = Program(seed + 20, ["float64", "complex128"][seed % 2])
    frozen = ff.freeze(program.text, program.operands, spaces=program.spaces, outputs=program.names)
    values = [parameter(values_of(program.operands[x]) / 3) for x in parse(program.text).names]
    torch.manual_seed(seed)
    assert torch.autograd.gradcheck(frozen, values, fast_mode=True)
    assert torch.autograd.gradgradcheck(frozen, values, fast_mode=True)


@pytest.mark.parametrize("dtype", [float, complex])
def test_gradcheck_entry_by_entry_with_a_real_operand_and_a_batch(dtype):
    rng = np.random.default_rng(0)
    A = random_tensor(rng, (3, 3), dtype, 0.6)
    f = ff.freeze("y(i) = conj(A(i,j)) x(j) A(i,k) / (x(i) + 9)", A, np.ones(3))
    for batch in ((), (1,), (2,)):
        assert torch.autograd.gradcheck(f, [parameter(A.data), parameter(rng.random((*batch, 3)))])
    assert torch.autograd.gradcheck(f.bind(A=A), [parameter(rng.random(3))])


def sparse_forms(array):
    tensor = torch.tensor(array)
    listed = tensor.to_sparse()
    indices, values = (torch.cat([x, x], -1).flip(-1) for x in (listed.indices(), listed.values()))
    return {
        "coo": listed,
        "uncoalesced": torch.sparse_coo_tensor(indices, values / 2, tensor.shape),
        "hybrid": tensor.to_sparse(1),
        "csr": tensor.to_sparse_csr(),
        "csc": tensor.to_sparse_csc(),
        "bsr": tensor.to_sparse_bsr((2, 2)),
    }


@pytest.mark.parametrize("form", ["coo", "uncoalesced", "hybrid", "csr", "csc", "bsr"])
@pytest.mark.parametrize("way", ["contract", "frozen"])
def test_a_sparse_operand_has_a_sparse_gradient(form, way):
    rng = np.random.default_rng(0)
    array = rng.normal(size=(6, 4)) * (rng.random((6, 4)) < 0.4)
    array[2:4] = 0
    A, x = sparse_forms(array)[form].requires_grad_(), parameter(rng.normal(size=4))
    text = "A(i,j) x(j) A(i,k) x(k)"
    total = ff.freeze(text, A, x)(A, x) if way == "frozen" else ff.contract(text, A, x)
    dA, dx = torch.autograd.grad(total, (A, x))  # torch keeps no .grad for CSC and BSR
    image, stored = array @ x.detach().numpy(), ff.SparseTensor.from_sparse(A.detach())
    expected = np.zeros_like(array)
    expected[tuple(stored.coords)] = np.outer(2 * image, x.detach())[tuple(stored.coords)]
    assert dA.layout == A.layout
    assert ff.SparseTensor.from_sparse(dA).nnz == stored.nnz
    np.testing.assert_allclose(dA.to_dense(), expected)
    np.testing.assert_allclose(dx, 2 * image @ array)


@pytest.mark.parametrize(
    "options", [{}, {"format": "dense"}, {"onto": "csc"}, {"onto": "blocks", "format": "dense"}]
)
def test_results_of_every_kind(options):
    rng = np.random.default_rng(1)
    A, B = random_blocks(rng, (5, 5))[0], parameter(rng.normal(size=(5, 5)))
    mask = dense(A) != 0 if "onto" in options else True
    options = options | ({"onto": A.with_layout(options["onto"])} if "onto" in options else {})
    result = ff.contract("X(i,k) = A(i,j) B(j,k)", A=A, B=B, **options)
    assert result.is_sparse == ("format" not in options) and result.grad_fn
    expected = torch.tensor(dense(A)) @ B * torch.tensor(mask)
    torch.testing.assert_close(as_dense(result), expected)
    gradients = (torch.autograd.grad(as_dense(x).sin().sum(), B) for x in (result, expected))
    torch.testing.assert_close(*gradients)


def test_the_calls_of_numpy_and_a_chain_of_sparse_results():
    rng = np.random.default_rng(0)
    a, b = parameter(rng.normal(size=(3, 4)), np.float32), parameter(rng.normal(size=(4, 3)))
    S = ff.SparseTensor.from_dense(np.triu(np.ones((3, 3))))
    for found, expected in (
        (ff.einsum("ij,jk", a, b), a.double() @ b),
        (ff.einsum(b.T, [0, 1], b, [1, 2]), b.T @ b),
        (ff.einsum("ij,jk", a, b, dtype=np.float32, casting="same_kind"), a @ b.float()),
        (ff.tensordot(a, b, 1), a.double() @ b),
        (ff.contract("ij,ji", ff.contract("ij,ik,kj->ij", S, a, b), S), (a.double() @ b).trace()),
    ):
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), b) for x in (found, expected)))


def test_a_repeated_call_is_found_in_the_cache_and_weighed():
    ff.clear_cache()
    sizes = []
    for scale in (1.0, 2.0, 3.0):
        x = parameter([scale, 1.0])
        ff.contract("i,i", x, x).backward()
        assert x.grad.tolist() == [2 * scale, 2]
        sizes.append(ff.cache_info()[:2])
    assert sizes[0] < sizes[1] == sizes[2] and sizes[2][0] == 1


def test_values_that_change_before_the_backward_pass():
    w, x = np.array([1.0, 2.0]), parameter([3.0, 4.0])
    result = ff.contract("i,i", w, x)
    w[:] = 0
    assert torch.autograd.grad(result, x)[0].tolist() == [1, 2]
    result = ff.contract("i,i", y := x * 1, x)
    y += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.backward()


def test_the_example_in_the_manual():
    """It is fenced apart from the blocks that run without torch."""
    page = (Path(__file__).parents[2] / "docs" / "derivatives.md").read_text("utf-8")
    (code,) = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec(code, {})


def test_without_gradients():
    x = parameter([3.0, 4.0])
    assert type(ff.contract("i,i->i", x.detach(), x.detach())) is np.ndarray
    with torch.no_grad():
        assert ff.contract("i,i->i", x.to_sparse().requires_grad_(), x).grad_fn is None


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda x: ff.contract("i->i", x, out=np.ones(2)), "out does not apply"),
        (lambda x: ff.contract("i->i", x, drop_tol=0.1), "drop_tol does not apply"),
        (lambda x: ff.freeze("i->i", x)(x, out=np.ones(2)), "out cannot take"),
        (lambda x: ff.freeze("i->i", x).bind({0: x}), "would be lost"),
        (lambda x: ff.freeze("i->i", x)(x.to_sparse()), "pattern that was frozen"),
    ],
)
def test_misuse_names_its_cause(misuse, cause):
    with pytest.raises(ff.FiberfuseError, match=cause):
        misuse(parameter([1.0, 2.0]))
