"""Programs on packed tensors under random groups, against NumPy on the whole arrays."""

import pickle

import numpy as np
import pytest
from expression.program_oracle import evaluate
from groups import closure, symmetrized
from numpy.testing import assert_allclose, assert_array_equal
from packed_tensors import packed_like, random_packed

import fiberfuse as ff
from fiberfuse.estimation import costs, folding
from fiberfuse.methods import block_matrices, block_orbits
from fiberfuse.recording import folded

ANTISYMMETRIC = {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}
PAIRS = {(1, 0, 3, 2): 1}
EIGHTFOLD = {(1, 0, 2, 3): 1, (2, 3, 0, 1): 1}


@pytest.fixture(params=["blocks", "tiles"])
def either_size(request, monkeypatch, small_tiles):
    """With "tiles", small tensors are cut, halved and packed in panels as large ones are."""
    monkeypatch.setattr("fiberfuse.methods.blocks.repays_orbits", lambda *_: True)
    if request.param == "tiles":
        for module, name, value in (
            (folding, "FEW_VALUES", 8),
            (folded, "FEW_VALUES", 8),
            (folding, "_HALVES_INTENSITY", 0),
            (block_matrices, "PANEL", 16),
            (block_orbits, "_TILING_SETUP", 0),
            (block_orbits, "_TILE_SETUP", 0),
            (block_orbits, "_PAIR_SETUP", 0),
            (costs, "BOX", 0.01),
            (costs, "BOX_ROW", 0),
            (costs, "BOX_VALUE", 50.0),
        ):
            monkeypatch.setattr(module, name, value)
    ff.clear_cache()
    yield
    ff.clear_cache()


def dense(result):
    return result.todense() if isinstance(result, ff.SparseTensor) else result


def random_program(rng):
    """Sums of products of a few tensors of one extent, with the exchanges that give symmetry."""
    extent, tensors, arrays = int(rng.integers(3, 6)), {}, {}
    for name in "ABC":
        generators = random_packed(rng, ndim := int(rng.integers(2, 5)), "blocks")[2]
        layout = rng.choice(["blocks", "csf"], p=[0.85, 0.15])
        tensors[name], arrays[name] = packed_like(rng, (extent,) * ndim, generators, layout)
    lines = []
    for name in "XY":
        free, terms = "ijkl"[: rng.integers(0 if name == "Y" else 2, 5)], []
        while len(terms) < 1 + rng.integers(3):
            chosen = rng.choice(list(arrays), rng.integers(1, 4))
            slots = sum(arrays[x].ndim for x in chosen)
            if slots < len(free) or slots > len(free) + 8:
                continue
            indices = iter(rng.permutation([*free, *"aabbccdd"][:slots]))
            product = " ".join(
                f"{x}({','.join(next(indices) for _ in arrays[x].shape)})" for x in chosen
            )
            kind = rng.integers(4) * (len(free) > 1)
            image = product.translate(
                str.maketrans(free[:4], "jilk" if free[3:] else "ji" + free[2:]) if kind else {}
            )
            terms.append(
                [product, f"P(i/j) {product}", f"{product} + {image}", f"2 {product}"][kind]
            )
        lines.append(f"{name}({','.join(free)}) = {' - '.join(terms)}")
        arrays[name] = np.zeros((extent,) * len(free))
    return "\n".join(lines), tensors, {name: arrays[name] for name in tensors}


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed, either_size):
    rng = np.random.default_rng(seed)
    for dtype in (float, float, float, np.int64):
        text, tensors, arrays = random_program(rng)
        tensors = {name: tensor.astype(dtype) for name, tensor in tensors.items()}
        found = ff.contract(text, tensors, outputs=("X", "Y"))
        for ours, expected in zip(found, evaluate(text, arrays, outputs=("X", "Y")), strict=True):
            assert_allclose(
                dense(ours), expected, rtol=1e-11, atol=1e-13 * abs(expected).max(), err_msg=text
            )


OPERATORS = "P(i/j)", "P(j/k)", "P(k/l)", "P(i/j,k)", "P(i/j) P(k/l)", "P(i,j/k,l)", "P(i/j/k)"


def random_exchanges(rng, depth):
    """Over ijkl, from so few products that many are each other's images or share a factor."""
    terms = []
    for _ in range(rng.integers(1, 4)):
        if depth and rng.random() < 0.6:
            term = f"({random_exchanges(rng, depth - 1)})"
        else:
            first, second = rng.choice(["A", "B"]), rng.choice(["A", "C", "m", "m"])
            shared = "a" if second == "m" else rng.choice(["ab", "ab", "abc"])
            free = "".join(rng.permutation([*"ijkl"]))
            left, right = free[: 4 - len(shared)] + shared, free[4 - len(shared) :] + shared
            left, right = (",".join(rng.permutation([*x])) for x in (left, right))
            term = (
                f"{first}({left}) {second}({right})" if len(shared) < 3 else f"C({','.join(free)})"
            )
        operator = rng.choice(OPERATORS) if rng.random() < 0.8 else ""
        terms.append(f"{rng.choice(['+', '-', '+ 2'])} {operator} {term}")
    return " ".join(terms)


def exchanges_and_tensors(rng):
    labels, groups = rng.integers(2, size=4), [ANTISYMMETRIC, PAIRS, EIGHTFOLD, None]
    groups.append({(1, 0, 2, 3): -1, (1, 2, 3, 0): -1})
    tensors = {name: conserving(rng, [labels] * 4, groups[rng.integers(5)]) for name in "ABC"}
    tensors["m"] = conserving(rng, [labels] * 2, [None, {(1, 0): 1}, {(1, 0): -1}][rng.integers(3)])
    outer = rng.choice(["", "P(i/j/k/l)", *OPERATORS])
    return f"R(i,j,k,l) = {outer} ({random_exchanges(rng, rng.integers(3))})", tensors


@pytest.mark.parametrize("seed", range(6))
def test_random_nests_of_permutation_operators(seed, either_size):
    rng = np.random.default_rng(seed)
    for _ in range(4):
        text, tensors = exchanges_and_tensors(rng)
        expected = evaluate(text, {name: tensor.todense() for name, tensor in tensors.items()})
        assert_allclose(ff.contract(text, tensors).todense(), expected, atol=1e-8, err_msg=text)


def conserving(rng, labels, symmetry, dtype=float):
    tensor = ff.SparseTensor.conserving(labels, "xor", symmetry=symmetry, dtype=dtype)
    tensor.data[:] = rng.normal(size=tensor.nnz)
    if dtype is complex:
        tensor.data.imag = rng.normal(size=tensor.nnz)
    return tensor


def multiplies(text, tensors, **options):
    return ff.plan(text, tensors, **options).report.multiplies


@pytest.mark.parametrize("irreps", [1, 4])
@pytest.mark.parametrize(
    ("symmetry", "integrals", "saving"),
    [(PAIRS, PAIRS, 4), (PAIRS, PAIRS | {(2, 1, 0, 3): 1}, 4), (ANTISYMMETRIC, ANTISYMMETRIC, 8)],
)
def test_the_ladder(symmetry, integrals, saving, irreps, either_size):
    rng = np.random.default_rng(0)
    o, v = rng.integers(irreps, size=8), rng.integers(irreps, size=14)
    tensors = {
        "g": conserving(rng, [v] * 4, integrals),
        "t": conserving(rng, [o, o, v, v], symmetry),
    }
    text, t = "r(i,j,a,b) = g(a,b,c,d) t(i,j,c,d)", tensors["t"]
    whole = {name: tensor.with_symmetry(None) for name, tensor in tensors.items()}
    if irreps == 1:
        assert multiplies(text, whole) == saving * multiplies(text, tensors)
    expected = evaluate(text, {name: x.todense() for name, x in tensors.items()})
    frozen = pickle.loads(pickle.dumps(ff.freeze(text, tensors, onto=t).bind(g=tensors["g"])))
    assert frozen.pattern.symmetry == t.symmetry
    assert_allclose(t.with_data(frozen(t=t.data)).todense(), expected, atol=1e-12)


def test_halves_make_no_nan_of_an_infinity(either_size):
    rng, labels = np.random.default_rng(1), [np.zeros(9, int)] * 4
    g, t = conserving(rng, labels, PAIRS), conserving(rng, labels, PAIRS)
    g.data[100] = np.inf
    expected = np.einsum("abcd,ijcd->ijab", g.todense(), t.todense())
    for _ in range(3):
        assert_allclose(ff.contract("abcd,ijcd->ijab", g, t).todense(), expected, atol=1e-12)


def test_the_weight_of_an_orbit_does_not_overflow(either_size):
    rng, labels = np.random.default_rng(1), [np.arange(14) % 2] * 4
    g, t = (conserving(rng, labels, ANTISYMMETRIC, np.float32) for _ in range(2))
    g.data[:], t.data[:] = g.data * 2.0**-20, 3e38
    for a, b in ((g, t), (g, t), (g, t), (t, g)):
        expected = np.einsum("abcd,ijcd->ijab", a.todense(), b.todense())
        found = ff.contract("abcd,ijcd->ijab", a, b).todense()
        assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def test_terms_that_are_equal_by_symmetry_are_computed_once():
    rng, labels = np.random.default_rng(2), [np.arange(8) % 2] * 4
    tensors = {name: conserving(rng, labels, ANTISYMMETRIC) for name in "gt"}
    one = "r(i,j,a,b) = P(i/j) P(a/b) g(k,b,c,j) t(i,k,a,c)"
    four = """r(i,j,a,b) = g(k,b,c,j) t(i,k,a,c) + g(b,k,c,i) t(j,k,a,c)
              - g(l,a,j,d) t(l,i,b,d) + g(a,k,i,c) t(k,j,c,b)"""
    assert multiplies(four, tensors) == multiplies(one, tensors)
    assert_allclose(
        ff.contract(four, tensors).todense(), ff.contract(one, tensors).todense(), atol=1e-12
    )


@pytest.mark.parametrize("dtype", [float, complex])
def test_spaces_exchanges_and_quotients(dtype, either_size):
    rng, labels = np.random.default_rng(3), np.array([0, 1, 0, 1, 0, 0, 1, 1, 0])
    o, v, spaces = labels[:4], labels[4:], {"ijkl": slice(4), "abcd": slice(4, 9)}
    tensors = {
        "g": conserving(rng, [labels] * 4, ANTISYMMETRIC | {(2, 3, 0, 1): 1}, dtype),
        "t": conserving(rng, [v, v, o, o], ANTISYMMETRIC, dtype),
        "e": np.arange(9.0),
    }
    text = """
        W(a,b,c,d) = g(a,b,c,d) - P(a/b) t(a,d,k,l) g(l,k,b,c) + P(a/b) t(a,c,k,l) g(l,k,b,d)
        u(a,b,i,j) = (conj(g(i,j,a,b)) + W(a,b,c,d) t(c,d,i,j)) / (e(i) + e(j) - e(a) - e(b))
        r(a,b,c,i,j,k) = P(i/j,k) P(a/b,c) (g(l,a,j,k) u(b,c,i,l) + g(b,c,d,i) t(a,d,j,k))
                         + P(k/i,j) P(c/a,b) g(c,l,i,j) t(b,a,k,l)
        E = r(a,b,c,i,j,k) r(a,b,c,i,j,k) / (e(i) + e(j) + e(k) - e(a) - e(b) - e(c))
    """
    options = {"spaces": spaces, "outputs": ("u", "r", "E")}
    expected = evaluate(text, {name: dense(x) for name, x in tensors.items()}, **options)
    for found, wanted in zip(ff.contract(text, tensors, **options), expected, strict=True):
        assert_allclose(dense(found), wanted, atol=1e-10, rtol=1e-10)


def test_bools_count_no_orbits(either_size):
    array = symmetrized(np.random.default_rng(4).random((6,) * 4) < 0.02, EIGHTFOLD) > 0
    g = ff.SparseTensor.from_blocks({(0,) * 4: array}, [(6,)] * 4).with_symmetry(EIGHTFOLD)
    assert_array_equal(
        ff.contract("abcd,efcd->abef", g, g).todense(), np.einsum("abcd,efcd->abef", array, array)
    )


def test_a_group_of_order_eight_on_eight_modes():
    generators = {
        (1, 0, 2, 3, 4, 5, 6, 7): -1,
        (1, 2, 3, 0, 4, 5, 6, 7): -1,
        (4, 5, 6, 7, 0, 1, 2, 3): 1,
    }
    assert len(closure(generators, 8)) == 1152
    t = conserving(np.random.default_rng(5), [np.arange(5) % 2] * 8, generators)
    expected = np.einsum("abcdefgh,abcdefgi->hi", t.todense(), t.todense(), optimize=True)
    assert_allclose(ff.contract("abcdefgh,abcdefgi->hi", t, t).todense(), expected, atol=1e-9)


def test_a_term_whose_images_lie_in_two_orbits():
    A = ff.SparseTensor.conserving([np.arange(4) % 2] * 3, "xor")
    A.data[:] = np.random.default_rng(0).normal(size=A.nnz)
    expected = A.todense() ** 2
    for axes in ((0, 2, 1), (1, 0, 2)):
        expected = expected - expected.transpose(axes)
    found = ff.contract("R(i,j,k) = P(i/j) (P(j/k) (A(i,j,k) A(i,j,k)))", A)
    np.testing.assert_allclose(found.todense(), expected, atol=1e-12)
