"""Plans on new operands: results, reuse of the search, and what a plan may hold."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from networks import DTYPES, assert_matches_einsum, dense, random_network, random_tensor

import fiberfuse as ff
from fiberfuse.errors import ExpressionError, OperandTypeError, OptionError, ShapeError
from fiberfuse.planning import term_trees

CHAIN = "ij,jk,kl->il"


def matrices(seed, densities=(0.2, 0.2, 0.2), n=12):
    rng = np.random.default_rng(seed)
    return [random_tensor(rng, (n, n), density=density) for density in densities]


def diagonal(n, count):
    return ff.SparseTensor.from_coo([range(count)] * 2, np.arange(1, count + 1), (n, n))


@pytest.fixture
def searches(monkeypatch):
    """The networks that are searched from now on."""
    seen, find_trees = [], term_trees.find_trees

    def spy(network, *args, **kwargs):
        seen.append(network)
        return find_trees(network, *args, **kwargs)

    monkeypatch.setattr(term_trees, "find_trees", spy)
    monkeypatch.setattr("fiberfuse.preparation.tiny_recording", lambda *_: None)
    ff.clear_cache()
    return seen


@pytest.mark.parametrize("seed", range(120))
def test_a_plan_runs_on_its_operands_and_on_others(seed):
    rng = np.random.default_rng(seed)
    dtype = DTYPES[seed % len(DTYPES)]
    expression, operands = random_network(rng, dtype)
    p = ff.plan(expression, *operands)
    others = [random_tensor(rng, x.shape, dtype) for x in operands]
    for given in (operands, operands, others, others, operands):
        assert_matches_einsum(p(*given), expression, given)


def test_new_values_are_read_on_every_call():
    a, b, c = operands = matrices(0)
    c = operands[2] = c.todense()
    p = ff.plan(CHAIN, *operands)
    for change in range(4):
        a.data[:] += change
        b[change, 5] = 2.0
        c[:, change] = 7
        for _ in range(2):
            assert_matches_einsum(p(*operands), CHAIN, operands)


def test_operands_bind_in_every_way():
    t, h = matrices(1, (0.3, 0.3))
    expected = t.todense() @ h.todense() @ t.todense()
    p = ff.plan("X(a,d) = T(a,b) H(b,c) T(c,d)", H=h, T=t)
    calls = [
        lambda: p(t, h),
        lambda: p(t, h, t),
        lambda: p(H=h, T=t),
        lambda: p(t, H=h),
        lambda: p({"T": t, "H": h, "unused": 0}),
        lambda: p(scipy.sparse.csr_array(t.todense()), h.todense().tolist()),
    ]
    for call in calls * 2:
        np.testing.assert_array_equal(call().todense(), expected)
    with pytest.raises(ExpressionError, match="takes 2 operands"):
        p(t)
    with pytest.raises(ShapeError, match="extent"):
        p(t, np.ones((3, 3)))


def test_similar_operands_are_not_searched_again(searches):
    p = ff.plan(CHAIN, *[diagonal(40, 30)] * 3)
    searches.clear()
    for operands in ([diagonal(40, 25)] * 3, [diagonal(50, 40)] * 3):
        assert_matches_einsum(p(*operands), CHAIN, operands)
    assert not searches


@pytest.mark.parametrize(
    "operands",
    [
        [diagonal(40, 30), diagonal(40, 30), diagonal(40, 1)],
        [diagonal(200, 30)] * 3,
        [diagonal(40, 30), np.ones((40, 40)), diagonal(40, 30)],
    ],
    ids=["nonzeros", "extents", "kind"],
)
def test_stale_trees_are_dropped_and_the_plan_stays(searches, operands):
    p = ff.plan(CHAIN, *[diagonal(40, 30)] * 3)
    path, figures = p.path, p.report.to_dict()
    searches.clear()
    for _ in range(3):
        np.testing.assert_array_equal(
            dense(p(*operands)), np.linalg.multi_dot([*map(dense, operands)])
        )
    assert len(searches) == 1
    assert (p.path, p.report.to_dict()) == (path, figures)


def test_a_stale_plan_finds_the_tree_that_the_new_operands_need():
    full, thin = matrices(0, (0.5,), n=60)[0], diagonal(60, 1)
    p = ff.plan(CHAIN, thin, full, full)
    assert p.path[0] == (0, 1)
    assert p.profile(full, full, thin).to_dict()["terms"][0]["path"][0] == [1, 2]


def test_an_explicit_path_never_goes_stale():
    full, thin = matrices(0, (0.5,), n=60)[0], diagonal(60, 1)
    p = ff.plan(CHAIN, thin, full, full, optimize=[(0, 1), (0, 1)])
    assert p.profile(full, full, thin).to_dict()["terms"][0]["path"] == [[0, 1], [0, 1]]


def test_broadcasting_may_change_between_calls():
    expression = "...i,...i,...->..."
    p = ff.plan(expression, np.ones((3, 2)), np.ones((3, 2)), np.ones(3))
    for shapes in ([(1, 2), (3, 1), (3,)], [(4, 3, 2), (2,), ()]):
        operands = [np.arange(np.prod(shape), dtype=float).reshape(shape) for shape in shapes]
        assert_matches_einsum(p(*operands), expression, operands)


def test_out_is_overwritten_even_if_it_is_an_operand():
    operands = matrices(2)
    p = ff.plan(CHAIN, *operands)
    expected = np.linalg.multi_dot([*map(dense, operands)])
    out = np.full((12, 12), 9.0)
    for _ in range(3):
        p(*operands)
        assert p(*operands, out=out) is out
        np.testing.assert_array_equal(out, expected)
    before = operands[0].copy()
    p(*operands, out=operands[0])
    np.testing.assert_array_equal(operands[0].todense(), expected)
    np.testing.assert_array_equal(p(before, *operands[1:]).todense(), expected)
    assert_matches_einsum(p(*operands), CHAIN, operands)


def test_a_refused_call_leaves_out_alone():
    operands = matrices(2)
    out = np.full((12, 11), 9.0)
    with pytest.raises(ShapeError, match="out has shape"):
        ff.plan(CHAIN, *operands)(*operands, out=out)
    assert (out == 9).all()
    with pytest.raises(OptionError, match="each call"):
        ff.plan(CHAIN, *operands, out=out)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": complex},
        {"format": "dense"},
        {"drop_tol": 4.0},
        {"outputs": ("X",)},
        {"outputs": ("Y", "X")},
        {"onto": diagonal(12, 7)},
        {"spaces": {"j": slice(2, 9)}},
        {"threads": 2, "memory_limit": "1GB"},
    ],
    ids=lambda options: ",".join(options),
)
def test_options_hold_for_every_call(options):
    program = "Y(i,k) = A(i,j) B(j,k); X(i,l) = Y(i,k) C(k,l) - 2 A(l,i)"
    operands = matrices(3)
    expected = ff.contract(program, *operands, **options)
    p = ff.plan(program, *operands, **options)
    for _ in range(3):
        result = p(*operands)
        assert type(result) is type(expected)
        pairs = zip(result, expected, strict=True) if "outputs" in options else [(result, expected)]
        for ours, theirs in pairs:
            np.testing.assert_array_equal(dense(ours), dense(theirs), strict=True)


def test_an_executor_is_used_for_calls():
    operands = matrices(4)
    with ThreadPoolExecutor(2) as pool:
        p = ff.plan(CHAIN, *operands, executor=pool)
        assert_matches_einsum(p(*operands), CHAIN, operands)


def test_arrays_of_mostly_zeros_are_planned_as_sparse(searches):
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.integers(1, 4, (400, 400)) * (rng.random((400, 400)) < 0.005) * 1.0 for _ in "abc"
    )
    p = ff.plan(CHAIN, a, b, c)
    assert not any(operand["dense"] for operand in p.report.to_dict()["operands"])
    assert p.report.multiplies < 400**2
    searches.clear()
    result = p(c, a, b)
    assert not searches
    np.testing.assert_array_equal(result, c @ a @ b, strict=True)
    np.testing.assert_array_equal(p(a + 1, b + 1, c + 1), (a + 1) @ (b + 1) @ (c + 1), strict=True)


def test_threads_share_a_plan():
    problems = [matrices(seed, n=8 + 4 * (seed % 5)) for seed in range(10)]
    p = ff.plan(CHAIN, *problems[0])

    def work(number):
        operands = problems[number % len(problems)]
        expected = np.linalg.multi_dot([*map(dense, operands)])
        np.testing.assert_array_equal(p(*operands).todense(), expected)
        return p.report.multiplies

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, range(200)))) == 1


def test_a_plan_keeps_no_tensor_and_no_values_alive():
    a, b, c = matrices(5)
    buffer = np.frombuffer(b.to_bytes(), np.uint8).copy()
    mask = np.frombuffer(a.to_bytes(), np.uint8).copy()
    b, c, onto = ff.SparseTensor.from_bytes(buffer), c.todense(), ff.SparseTensor.from_bytes(mask)
    plans = [ff.plan(CHAIN, a, b, c, onto=onto), ff.plan(CHAIN, a, a, c)]
    plans[0](a, b, c)
    watched = [weakref.ref(x) for x in (a, a.data, b, buffer, c, onto, mask)]
    del a, b, c, buffer, mask, onto
    gc.collect()
    assert [ref() is None for ref in watched] == [True] * len(watched)
    assert all(p.report.multiplies > 0 for p in plans)


def test_a_plan_cannot_be_changed():
    p = ff.plan(CHAIN, *matrices(6))
    for name in ("path", "report", "other"):
        with pytest.raises(AttributeError):
            setattr(p, name, None)
    p.path.clear()
    p.report.to_dict()["steps"].clear()
    assert len(p.path) == len(p.report.to_dict()["steps"]) == 2


def test_specs_and_tensors_mix():
    operands = matrices(7)
    p = ff.plan(CHAIN, ff.TensorSpec((12, 12), 30), operands[1], ff.TensorSpec((12, 12)))
    assert_matches_einsum(p(*operands), CHAIN, operands)
    with pytest.raises(OperandTypeError, match="no values"):
        p(ff.TensorSpec((12, 12), 30), *operands[1:])


def test_dense_specs_plan_a_dense_result():
    specs = [ff.TensorSpec((5, 6), dtype=np.float32), ff.TensorSpec((6, 7), dtype=np.complex64)]
    p = ff.plan("ij,jk", *specs)
    assert (p.report.multiplies, p.report.output_nnz) == (5 * 6 * 7, 5 * 7)
    assert p.report.to_dict()["dtype"] == "complex64"
    assert isinstance(p(np.ones((5, 6)), np.ones((6, 7))), np.ndarray)
    assert isinstance(p(diagonal(6, 3), np.ones((6, 7))), ff.SparseTensor)


def test_a_spec_is_a_value():
    spec = ff.TensorSpec([4, 5], 1e1)
    assert spec == ff.TensorSpec((4, 5), 10, "float64", (0, 1))
    assert len({spec, ff.TensorSpec((4, 5), 10), ff.TensorSpec((4, 5))}) == 2
    with pytest.raises(AttributeError):
        spec.nnz = 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((4, -1),), "extent -1"),
        (((4, 2.5),), "integers"),
        (((4, 4), 17), "from 0 to 16"),
        (((4, 4), -1), "from 0 to 16"),
        (((4, 4), float("nan")), "from 0 to 16"),
        (((4, 4), 0.1), "density"),
        (((4, 4), "3"), "must be a number"),
        (((4, 4), 3, object), "dtype"),
        (((4, 4), 3, float, (0, 0)), "mode_order"),
    ],
)
def test_bad_specs_are_refused(arguments, cause):
    with pytest.raises(ff.FiberfuseError, match=cause):
        ff.TensorSpec(*arguments)


def test_a_wrong_executor_is_refused_before_any_call():
    with pytest.raises(ValueError, match="executor must be"):
        ff.plan("ij", ff.TensorSpec((2, 2)), executor="dask")


def test_spaces_must_be_a_mapping():
    with pytest.raises(TypeError, match="must map"):
        ff.plan("ij", ff.TensorSpec((2, 2)), spaces=[slice(0, 1)])


@pytest.mark.parametrize(("number", "one"), [("1", 1), ("1.0", 1.0), ("2/2", 1.0), ("-1j*1j", 1j)])
def test_a_coefficient_of_one_promotes_as_it_is_written(number, one):
    array = np.arange(3)
    expected, text = array.astype(type(one)), f"X(i) = {number} A(i)"
    tensor = ff.SparseTensor.from_dense(array)
    np.testing.assert_array_equal(ff.plan(text, array)(array), expected, strict=True)
    np.testing.assert_array_equal(ff.contract(text, tensor).todense(), expected, strict=True)
