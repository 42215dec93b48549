"""An assigned name keeps its spaces, and a run of `+=` is one sum."""

import itertools

import numpy as np
import pytest
from expression.program_oracle import evaluate, resolved
from numpy.testing import assert_allclose

import fiberfuse as ff
from fiberfuse.errors import ShapeError

rng = np.random.default_rng(3)
f, t = rng.standard_normal((6, 6)), rng.standard_normal((3, 3))
o, v = slice(0, 3), slice(3, 6)
BLOCKS = "F(i,j) = t(i,a) t(j,a); F(a,b) = t(i,a) t(i,b); "


@pytest.mark.parametrize("spaces", [{"ijk": o, "abc": v}, {"ijk": slice(3), "abc": slice(3, None)}])
@pytest.mark.parametrize(
    "text",
    [
        BLOCKS + "E = F(i,j) f(i,j) + F(a,b) f(a,b)",
        "F(i,j) = f(i,j); F(a,b) += f(a,b)",
        "F(i,a) = f(i,a); E = F(a,i) f(a,i)",
        "F(i,a) = f(i,a); E = F(i,i)",
        "F(i,a) = f(i,a); X(a,b) = P(a/b) (F(a,b) + f(a,b))",
        "F(i,j) = P(i/j) (f(i,j) + f(i,a) t(j,a)); E = conj(F(a,b)) f(a,b)",
        "F(p,q) = f(p,q); F(i,j) += t(i,a) t(j,a); E = F(a,b) f(a,b)",
        "G(i,j) = f(i,j); F(p,q) = 2 (G(p,q) + G(q,p)); E = F(a,b) f(a,b)",
        "G(i,a) = f(i,a); F(p,q) = P(p/q) G(p,q); E = F(i,a) f(i,a)",
    ],
)
def test_a_block_is_not_read_in_another_space(text, spaces):
    with pytest.raises(ShapeError, match=r"F was last assigned in spaces\[.*a name of its own"):
        evaluate(text, {"f": f, "t": t}, spaces=spaces)


@pytest.mark.parametrize("spaces", [{"ij": o}, {"ab": v}])
def test_a_replaced_block_is_missed_even_if_one_side_has_no_space(spaces):
    with pytest.raises(ShapeError, match=r"F was last assigned .* no space"):
        evaluate(BLOCKS + "E = F(i,j) t(i,j) + F(a,b) t(a,b)", t, spaces=spaces)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BLOCKS + "X(a,b) = F(b,c) f(c,a)", (t.T @ t @ f[v, v]).T),
        ("F(i,j) = f(i,j); F(m,n) += f(m,n); X(k) = F(k,k)", 2 * f[o, o].diagonal()),
        ("F(p,q) = t(p,a) t(q,a); X(i,j) = F(i,j) + f(i,j)", t @ t.T + f[o, o]),
        ("F(i,j) = f(i,j); F(p,q) += t(p,q); X(i,j) = F(i,j)", f[o, o] + t),
        ("F(p,q) = t(p,q); F(i,j) += f(i,j); X(p,q) = F(p,q)", f[o, o] + t),
        ("F(i,j) = f(i,j); G(a,b) = f(a,b); X(p) = F(p,q) G(p,q)", (f[o, o] * f[v, v]).sum(1)),
        ("F(i,j) = f(i,j); F(p,q) = 2 f(p,q); X(i,a) = F(i,a)", 2 * f[o, v]),
    ],
)
def test_reads_that_stand(text, expected):
    spaces = {"ijk": o, "mn": range(3), "abc": v}
    assert_allclose(evaluate(text, {"f": f, "t": t}, spaces=spaces), expected)


def test_every_pair_of_slices_reads_the_right_coordinates_or_is_refused():
    bounds = [(0, 3), (3, 6), (3, None), (-3, None), (1, 4), (0, 5), (None, None), (2, 6), (4, 5)]
    slices = [slice(*pair, step) for pair in bounds for step in (1, 2)]
    slices += [slice(None, None, -1), slice(2, None, -1), slice(5, 1, -2), slice(2, 2)]
    x = np.arange(1.0, 7)
    for assigned, read in itertools.product(slices, repeat=2):
        text = "s = x(k) x(i); y(p) = x(p); z(i) = y(i)"  # s shows the full size
        options = {"spaces": {"p": assigned, "i": read, "k": slice(0, 1)}}
        if set(x[read]) <= set(x[assigned]):
            assert evaluate(text, x, **options).tolist() == x[read].tolist(), options
        else:
            with pytest.raises(ShapeError, match="y was last assigned"):
                evaluate(text, x, **options)


def test_positions_in_a_block_are_not_taken_for_coordinates():
    spaces = {"p": slice(2, 6), "a": slice(2, 4)}
    with pytest.raises(ShapeError, match="y was last assigned"):
        evaluate("y(p) = x(p); E = y(a) u(a)", np.ones(6), np.ones(4), spaces=spaces)


A, B, C = rng.standard_normal((3, 4, 4))


@pytest.mark.parametrize(
    ("text", "sizes", "expected"),
    [
        ("X(i,j) = A(i,j); X(i,j) += B(i,j); X(i,j) -= C(j,i)", [3], A + B - C.T),
        ("X(i,j) = A(i,j); X(j,k) += B(j,i) C(i,k); X(j,i) += C(i,j)", [3], A + B @ C + C.T),
        ("X(i,j) = A(i,j); X(i,j) = B(i,j) + X(j,i); X(a,b) += C(a,b)", [3], B + A.T + C),
        ("X(i,j) = A(i,j); X(k,l) += B(k,i) C(i,i') A(i',l)", [2], A + B @ C @ A),
        (
            "X(i,j) = A(i,j); Y(i,j) = B(i,j); X(i,j) += C(i,j); Y(i,j) += A(i,j)"
            "; X(i,j) += Y(i,j)",
            [2, 3],
            2 * A + B + C,
        ),
        ("X(i,j) = A(i,j); X(i,j) += B(i,j); X(i,j) += X(j,i)", [2, 2], A + B + (A + B).T),
        ("X(i,j) = A(i,j); X(i,j) = 2 X(i,j) + B(i,j)", [1, 2], 2 * A + B),
        ("A(i,j) += B(i,j); A(i,j) += C(i,j)", [3], A + B + C),
    ],
)
def test_a_run_is_one_sum_unless_a_partial_sum_is_read(text, sizes, expected):
    operands = {name: x for name, x in zip("ABC", (A, B, C), strict=True) if name in text}
    program = resolved(text, *[(4, 4)] * len(operands))
    assert [len(statement.terms) for statement in program.statements] == sizes
    assert_allclose(evaluate(text, operands), expected)


def test_random_runs_against_numpy():
    rng = np.random.default_rng(0)
    for _ in range(60):
        values, lines = {"A": A, "B": B, "X": C, "Y": C}, ["X(i,j) = C(i,j); Y(j,k) = C(j,k)"]
        for _ in range(6):
            p, q, r = rng.permutation(list("ijk"))
            name, sign = rng.choice(["X", "Y"]), rng.choice(["+", "-"])
            left, right = rng.choice(list("AAABBBXY"), 2)
            lines.append(f"{name}({p},{q}) {sign}= {left}({p},{r}) {right}({q},{r})")
            values[name] = values[name] + int(sign + "1") * values[left] @ values[right].T
        operands = {"A": ff.SparseTensor.from_dense(A), "B": B, "C": C}
        found = ff.contract("\n".join(lines), operands, outputs=("X", "Y"), format="dense")
        assert_allclose(found, [values["X"], values["Y"]], rtol=1e-9)


def test_an_update_of_a_block_adds_to_that_block_alone():
    text = "F(p,q) = f(p,q); F(i,j) += t(i,j); F(i,j) += t(j,i)"
    assert_allclose(evaluate(text, f, t, spaces={"ij": o}), f[o, o] + t + t.T)
