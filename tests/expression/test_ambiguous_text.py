"""Text that would be misread is refused with what to write, unless it was stored."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fiberfuse as ff
from fiberfuse.errors import ExpressionError, ShapeError

A = np.array([[1.0, 2], [0, 3]])
STORED = Path(__file__).parents[1] / "fixtures" / "notation_edition1.pickle"


@pytest.mark.parametrize(
    ("text", "left_side", "expected"),
    [
        ("A(row,k) A(k,col)", "result(row,col)", A @ A),
        ("A(i2,i10)", "result(i2,i10)", A),
        ("A(b,a')", "result(b,a')", A),
        ("2 (A(y,k) + A(k,y)) A(k,mu)", "result(y,mu)", 2 * (A + A.T) @ A),
        ("P(mu/nu) A(nu,mu)", "result(nu,mu)", A - A.T),
        ("A(row,col) + A(col,row)", "result(row,col)", A + A.T),
    ],
)
@pytest.mark.parametrize("call", [ff.contract, ff.plan, ff.freeze])
def test_words_that_sort_otherwise_need_a_left_side(call, text, left_side, expected):
    for before in ("", "B(i) = A(i,i); "):
        with pytest.raises(ExpressionError, match=re.escape(f"write '{left_side} ='")):
            call(before + text, A=A)
    assert_array_equal(ff.contract(f"{left_side} = {text}", A), expected)


def test_letters_are_sorted_and_words_in_order_stand():
    assert_array_equal(ff.contract("A(j,inner) A(inner,i)", A), (A @ A).T)
    assert_array_equal(ff.contract("A(ν,μ)", A), A.T)
    assert_array_equal(ff.contract("A(first,k) A(k,second)", A), A @ A)
    assert_array_equal(ff.contract("A(row,col) A(col,col)", A), A @ A.diagonal())


@pytest.mark.parametrize(
    ("text", "positional", "named", "meant"),
    [
        ("X(i,j) = P(i,j) A(i,j)", (), {"A": A}, "i/j"),
        ("X(i,j) = P(i,j) A(i,j)", (A,), {}, "i/j"),
        ("X(i,j) = P(ij) A(i,j)", ({"A": A},), {}, "i/j"),
        ("X(i,j) = A(i,j) + P(i,j) A(i,j)", (), {"A": A}, "i/j"),
        ("A(i,j) + P(i,j) A(i,j)", (), {"A": A}, "i/j"),
        ("X(i,j,k) = P(i,j,k) (A(i,j) B(k) + A(j,i) B(k))", (A, A[0]), {}, "i/j/k"),
    ],
)
def test_a_missing_p_suggests_the_operator(text, positional, named, meant):
    with pytest.raises(ExpressionError, match=rf"operator is P\({meant}\)"):
        ff.contract(text, *positional, **named)


def test_a_given_p_is_a_tensor_and_suggests_nothing():
    assert_array_equal(ff.contract("X(i,j) = P(i,j) A(i,j)", P=A, A=A), A * A)
    with pytest.raises(ExpressionError, match=r"given for A$"):
        ff.contract("X(i,j) = P(i,j) A(i,j)", P=A)


WORDS = "A(row,k) A(k,col)"
RUN = "X(i,l) = A(i,j) A(j,k) A(k,l); X(i,l) += A(l,i); X(i,l) -= A(i,j) A(l,j)"
SPACES = "F(i,j) = A(i,j); X(a,b) = 2 F(a,b)"
CASES = {
    WORDS: ({}, (A @ A).T),
    RUN: ({}, A @ A @ A + A.T - A @ A.T),
    SPACES: ({"spaces": {"ij": slice(0, 2), "ab": slice(2, 4)}}, 2 * A),
}


@pytest.mark.parametrize("text", CASES)
def test_stored_calls_give_what_they_gave(text):
    """The fixture maps each text to its `plan` and `freeze` on `A` as a sparse tensor."""
    a, (options, expected) = ff.SparseTensor.from_dense(A), CASES[text]
    stored = pickle.loads(STORED.read_bytes())[text]
    for plan, frozen in (stored, pickle.loads(pickle.dumps(stored))):
        for _ in range(3):
            assert_array_equal(plan(a).todense(), expected)
        assert_array_equal(frozen.pattern.with_data(frozen(a.data)).todense(), expected)
        assert text in str(plan.report)
    if text != RUN:
        with pytest.raises((ExpressionError, ShapeError)):
            ff.contract(text, a, **options)


def test_a_run_that_is_stored_today_stays_one_sum():
    a = ff.SparseTensor.from_dense(A)
    plan, frozen = pickle.loads(pickle.dumps((ff.plan(RUN, a), ff.freeze(RUN, a))))
    assert len(plan.path) == 3
    assert_array_equal(plan(a).todense(), CASES[RUN][1])
    assert_array_equal(frozen.pattern.with_data(frozen(a.data)).todense(), CASES[RUN][1])
