"""What a refusal blames, and how soon it comes."""

import re

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse.errors import MemoryLimitError
from fiberfuse.slicing import statements

PROGRAM = "X(i,j) = u(i) u(j); Y(i,k) = u(i) v(k); s = u(i) u(i)"


def operands(kind):
    u, v = np.ones(1000), np.ones(700)
    if kind == "dense":
        return u, v
    return [ff.SparseTensor.from_dense(np.append(x, 0.0)) for x in (u, v)]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("limit", ["1MB", "9MB", "13MB"])
def test_the_largest_result_is_blamed_whichever_comes_last(kind, limit):
    with pytest.raises(MemoryLimitError, match="the tensor 'X'") as error:
        ff.contract(PROGRAM, *operands(kind), outputs=("X", "Y", "s"), memory_limit=limit)
    assert not re.search(r"-\d|'s'", str(error.value))


def test_results_that_cannot_fit_are_refused_without_a_search_for_slices(monkeypatch):
    monkeypatch.delattr(statements, "cut_to_fit")
    with pytest.raises(MemoryLimitError, match=r"8,000,000 bytes.* 3,400,000 beside .* for 'Y'"):
        ff.contract(PROGRAM, *operands("dense"), outputs=("X", "Y"), memory_limit="9MB")


def test_intermediates_within_each_other_are_written_out():
    rng = np.random.default_rng(0)
    u, v, w = rng.integers(-2, 3, (3, 600)) * 1.0
    text = """
        a(i) = u(i) + v(i)
        A(i,j) = a(i) v(j) + v(i) w(j)
        b(i) = 2 w(i)
        B(i,j) = A(j,i) - b(i) u(j)
        C(i,j) = u(i) u(j)
        x(i) = B(i,j) w(j) + C(i,j) A(i,j)
    """
    A = np.outer(u + v, v) + np.outer(v, w)
    expected = (A.T - np.outer(2 * w, u)) @ w + (np.outer(u, u) * A).sum(axis=1)
    np.testing.assert_array_equal(ff.contract(text, u, v, w, memory_limit="1MB"), expected)
