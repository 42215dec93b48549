import numpy as np
import pytest
from expression.program_oracle import evaluate, resolved
from numpy.testing import assert_allclose

from fiberfuse.errors import FiberfuseError, OptionError, ShapeError

rng = np.random.default_rng(2)
f, t = rng.standard_normal((8, 8)), rng.standard_normal((3, 5))
o, v = slice(0, 3), slice(3, 8)


@pytest.mark.parametrize(
    "spaces",
    [
        {"ijk": o, "abc": v},
        {"i, j": range(3), ("a", "b"): range(3, 8), "unused": slice(0, 100)},
        {"i j": slice(3), "ab": slice(3, None)},
        {"ij": slice(None, -5), "ab": slice(-5, None)},
    ],
)
def test_full_modes_are_cut_and_blocks_are_kept(spaces):
    x = evaluate("X(i,a) = f(i,a) + t(i,b) f(b,a) - f(i,j) t(j,a)", f, t, spaces=spaces)
    assert_allclose(x, f[o, v] + t @ f[v, v] - f[o, o] @ t)
    x = evaluate("E = f(i,j) t(j,a) t(i,a) f(i,b)", f, t, spaces=spaces)
    assert_allclose(x, np.einsum("ij,ja,ia,ib->", f[o, o], t, t, f[o, v]))


def test_an_open_slice_learns_the_full_size_from_another_space():
    spaces = {"ij": o, "ab": slice(3, None)}
    assert_allclose(evaluate("X(i,a) = f(i,j) t(j,a)", f, t, spaces=spaces), f[o, o] @ t)
    assert_allclose(evaluate("X(i,a) = f(i,a)", f, spaces=spaces), f[o, v])
    with pytest.raises(ShapeError, match="both its bounds"):
        evaluate("t(i,a)", t, spaces=spaces)


@pytest.mark.parametrize(
    "cut",
    [
        slice(None),
        slice(1, None, 2),
        slice(None, None, -1),
        slice(6, 1, -2),
        slice(2, 2),
        range(7, -1, -1),
    ],
)
def test_steps_and_empty_slices(cut):
    assert_allclose(evaluate("f(i,p)", f, spaces={"i": cut}), f[cut])


def test_intermediates_are_cut_too():
    text = "F(p,q) = f(p,r) f(r,q); W(i,a) = (F(i,a) + t(i,a)) F(i,i); X(a) = W(i,a)"
    square = f @ f
    expected = square.diagonal()[o] @ (square[o, v] + t)
    assert_allclose(evaluate(text, f, t, spaces={"i": o, "a": slice(3, None)}), expected)


def test_einsum_notation_cuts_and_still_broadcasts():
    x = evaluate("ia,ia,ia->ia", f, t, t[:1], spaces={"i": o, "a": v})
    assert_allclose(x, f[o, v] * t * t[:1])


def test_a_key_that_is_a_word_index_means_that_index():
    assert_allclose(evaluate("X(mu,m) = f(mu,m)", f, spaces={"mu": o}), f[o])
    assert_allclose(evaluate("f(c,o)", f, spaces={"occ": o}), f)
    with pytest.raises(OptionError, match=r"\('ij',\) or \('i', 'j'\)"):
        resolved("T(ij,i,j)", (8, 8, 8), spaces={"ij": o})


def test_spaces_may_belong_to_different_axes():
    program = resolved("B(K,i)", (100, 8), spaces={"i": o, "a": v, "K": slice(0, 50)})
    assert program.statements[0].shape == (50, 3)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(8, 8), (3, 4)], r"index a has extent 4 in t.*\(5\).*\(8, as in f\)"),
        ([(5, 5), (5, 5)], r"index i has extent 5 in f.*at least 8"),
        ([(8, 8), (9, 5)], r"index i has extent 8 in f.*9, as in t"),
    ],
)
def test_a_mode_of_any_other_size_is_refused(shapes, message):
    with pytest.raises(ShapeError, match=message):
        resolved("f(i,a) t(i,a)", *shapes, spaces={"i": o, "a": v})


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({1: o}, "key"),
        ({"i": [0, 1]}, "slice or a range"),
        ({"i": slice(0.5)}, "integer"),
        ({"i": slice(0, 3, 0)}, "step of zero"),
        ({"i": range(-2, 2)}, "negative"),
        ({"i": range(10**30)}, "64 bits"),
        ({"ij": o, "ia": v}, "index i is in both"),
        ({"i": slice(0, 4), "a": slice(4, 8)}, "different spaces"),
    ],
)
def test_bad_spaces(spaces, message):
    with pytest.raises(FiberfuseError, match=message):
        resolved("P(i/a) f(i,p) f(p,a)", (8, 8), spaces=spaces)
