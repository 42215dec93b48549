"""Products of a few small tensors, whose tree and lists come from exact counts."""

import itertools
import pickle

import numpy as np
import pytest
from networks import assert_matches_einsum, dense, operands_for, scattered

import fiberfuse as ff
from fiberfuse.cache import calls
from fiberfuse.methods.listing import listed_product


def random_product(rng):
    """Inputs in which every summed index occurs at least twice."""
    inputs = ["".join(rng.permutation(list("abcdef"))[: rng.integers(1, 4)]) for _ in range(6)]
    inputs = inputs[: rng.integers(2, 7)]
    letters = "".join(inputs)
    kept = [i for i in sorted(set(letters)) if letters.count(i) == 1 or rng.random() < 0.3]
    extents = {index: int(rng.integers(2, 7)) for index in "abcdef"}
    return inputs, "".join(rng.permutation(kept)), extents


def structure(inputs, output, operands):
    marks = [dense(x.with_data(np.ones(x.nnz))) for x in operands]
    return np.einsum(f"{','.join(inputs)}->{output}", *marks, optimize=True)


def took_tiny_route():
    jobs = [x.content.job for x in calls.entries.values() if x.glance and x.content]
    return [job.tiny and not job.in_order for job in jobs] == [True]


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "bool", "uint64"])
def test_values_and_pattern(dtype):
    rng, taken = np.random.default_rng(0), 0
    for _ in range(80):
        inputs, output, extents = random_product(rng)
        text = f"{','.join(inputs)}->{output}"
        operands = operands_for(rng, ",".join(inputs), extents, [0.45] * len(inputs), dtype)
        ff.clear_cache()
        result = ff.contract(text, *operands)
        assert_matches_einsum(result, text, operands)
        assert_matches_einsum(ff.contract(text, *operands), text, operands)
        taken += took_tiny_route()
    assert taken > 20


def fewest_multiplies(inputs, output, operands):
    """By trying every tree on dense arrays of zeros and ones."""

    def kept(members):
        outside = output + "".join(x for n, x in enumerate(inputs) if n not in members)
        return "".join(sorted({i for n in members for i in inputs[n] if i in outside}))

    def marks(members):
        chosen = [inputs[n] for n in members], kept(members), [operands[n] for n in members]
        return (structure(*chosen) > 0) * 1

    def step(left, right):
        return np.einsum(f"{kept(left)},{kept(right)}->", marks(left), marks(right))

    def least(members):
        halves = (c for n in range(1, len(members)) for c in itertools.combinations(members, n))
        splits = [(left, tuple(m for m in members if m not in left)) for left in halves]
        return min((least(a) + least(b) + step(a, b) for a, b in splits if a < b), default=0)

    def of_tree(pairs):
        nodes, total = [(n,) for n in range(len(inputs))], 0
        for left, right in pairs:
            total += step(nodes[left], nodes[right])
            nodes.append(nodes[left] + nodes[right])
        return total

    return least(tuple(range(len(inputs)))), of_tree


def test_the_tree_has_the_fewest_multiplies():
    rng, compared = np.random.default_rng(1), 0
    while compared < 25:
        inputs, output, extents = random_product(rng)
        operands = operands_for(rng, ",".join(inputs), extents, [0.4] * len(inputs))
        factors = [(x.pattern, tuple(indices)) for x, indices in zip(operands, inputs, strict=True)]
        listing = listed_product(factors, tuple(output))
        if listing and 2 < len(inputs) < 6:
            least, of_tree = fewest_multiplies(inputs, output, operands)
            assert of_tree(listing.pairs) == least
            compared += 1


def test_products_that_reach_no_output_are_left_out():
    a = ff.SparseTensor.from_coo([[0], [0]], [2.0], (9, 9))
    b = ff.SparseTensor.from_coo([[0, 0, 0], [0, 1, 2]], [3.0, 5.0, 7.0], (9, 9))
    c = ff.SparseTensor.from_coo([[1] * 8, range(8)], np.ones(8), (9, 9))
    factors = [(a.pattern, ("i", "j")), (b.pattern, ("j", "k")), (c.pattern, ("k", "l"))]
    first, second = listed_product(factors, ("i", "l")).steps
    assert (first.size, len(first.places), len(second.places)) == (1, 1, 8)


def test_contract_plan_and_freeze_give_the_same_bits():
    rng = np.random.default_rng(2)
    t, h = scattered(rng, (16, 16), 60), scattered(rng, (16,) * 4, 900)
    t, h = (x.with_data(rng.normal(size=x.nnz)) for x in (t, h))
    text = "X(a,b) = T(a,c) T(b,d) T(e,f) H(c,d,e,f)"
    ff.clear_cache()
    expected = ff.contract(text, t, h).data
    assert ff.contract(text, t, h).data.tobytes() == expected.tobytes()
    assert took_tiny_route()
    frozen = ff.freeze(text, t, h)
    for values in (
        ff.contract(text, H=h, T=t).data,
        ff.plan(text, t, h)(t, h).data,
        frozen(t.data, h.data),
        pickle.loads(pickle.dumps(frozen))(t.data, h.data),
    ):
        np.testing.assert_array_equal(values, expected)
    np.testing.assert_allclose(frozen(t.data, np.tile(h.data, (9, 1))), [expected] * 9, atol=1e-13)


@pytest.mark.parametrize("extent", [2**20, 2**21, 2**40])
def test_extents_around_the_bits_of_a_key(extent):
    last = extent - 1
    a = ff.SparseTensor.from_coo([[last, 3], [last, last]], [2.0, 3.0], (extent, extent))
    b = ff.SparseTensor.from_coo([[last, last], [0, last]], [5.0, 7.0], (extent, extent))
    assert dict(ff.contract("ij,jk->ki", a, b).items()) == {
        (0, 3): 15,
        (0, last): 10,
        (last, 3): 21,
        (last, last): 14,
    }


@pytest.mark.parametrize("rows", [63, 64, 65])
def test_lists_around_their_longest(rows):
    a = ff.SparseTensor.from_coo([range(rows), [0] * rows], np.arange(rows) + 1.0, (70, 70))
    b = ff.SparseTensor.from_coo([[0] * 64, range(64)], np.arange(64) + 1.0, (70, 70))
    ff.clear_cache()
    for _ in range(2):
        assert_matches_einsum(ff.contract("ij,jk->ik", a, b), "ij,jk->ik", [a, b])
    assert took_tiny_route() == (rows <= 64)
