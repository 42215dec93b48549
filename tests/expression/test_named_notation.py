import itertools

import numpy as np
import pytest
from expression.program_oracle import evaluate, resolved
from numpy import einsum
from numpy.testing import assert_allclose

from fiberfuse.errors import ExpressionError, OptionError, ShapeError
from fiberfuse.expression import parse

rng = np.random.default_rng(1)
A, B, C = rng.standard_normal((3, 3, 3)) + 1j * rng.standard_normal((3, 3, 3))
u, v = rng.standard_normal((2, 3))
T, G, s = rng.standard_normal((3, 3, 3)), rng.standard_normal((3, 3, 3, 3)), 1.75
TENSORS = {"A": A, "B": B, "C": C, "P": C, "j": C, "T": T, "G": G, "u": u, "v": v, "s": s}
TENSORS |= {"τ̃'": A, "t_2": B}


def antisymmetrised(x, a, b):
    return x - x.swapaxes(a, b)


MEANINGS = {
    "A(k,j)B(j,a)": (A @ B).T,
    "A(i,i)": A.trace(),
    "X(i) = A(i,j)": A.sum(1),
    "X(μ, occ1) = τ̃'(μ, ν') * t_2 ( ν' , occ1 )": A @ B,
    "E = s s() u(i) · v(i)": s * s * u @ v,
    "E() = s": s,
    "s * s + s": s * s + s,
    "-A(i,j) + -2 * B(j,i) − .5e1 C(i,j) / 2": -A - 2 * B.T - 2.5 * C,
    "(1 + 2j) A(i,k) / (3 - 1j) - 1/2 B(i,k)": (1 + 2j) / (3 - 1j) * A - B / 2,
    "2j(i,k) + 2j A(i,k) + 2j(A(i,k))": 2 * C + 4j * A,
    "s (A(i,k) + B(i,k)) s(C(k,j))": s * s * (A + B) @ C,
    "X(i) = (1 - s) u(i)": (1 - s) * u,
    "X(i,j) = (u(i) + v(j)) A(i,j)": (u[:, None] + v) * A,
    "X(i) = (A(i,k) + u(i)) v(k)": A @ v + u * v.sum(),
    "E = (u(k) + s) (v(k) + s)": u @ v + s * (u.sum() + v.sum()) + s * s,
    "X(i,j) = conj(2j A(i,k) conj(B(k,j)) + C(i,j)) conj(s)": s * (-2j * A.conj() @ B + C.conj()),
    "X(i,j) = P(i/j) P(i,k) A(k,j) + B(i,j)": antisymmetrised(C @ A, 0, 1) + B,
    "P(i/j,k) T(i,j,k)": T - T.swapaxes(0, 1) - T.swapaxes(0, 2),
    "P(i,j/k) T(i,j,k)": T - T.swapaxes(0, 2) - T.swapaxes(1, 2),
    "P(i/j) P(j/k) T(i,j,k)": antisymmetrised(antisymmetrised(T, 1, 2), 0, 1),
    "P(i/j) P(k/l) G(i,j,k,l)": antisymmetrised(antisymmetrised(G, 0, 1), 2, 3),
    "X(i,j) = A(i,j) P(i/j) u(i)": A * (u[:, None] - u),
    "P(i/j/k) T(i,j,k)": sum(
        np.linalg.det(np.eye(3)[list(p)]) * T.transpose(p) for p in itertools.permutations(range(3))
    ),
    "X(i,j) =\r\n A(i,k)  # A -> (first\r\n B(k,j) +\r\n\r\n C(i,j)\r\n - A(j,i);": A @ B + C - A.T,
    "X(i,j) = A(i, # row\n k) \\\n B(k,j)": A @ B,
    "W(i,j) = A(i,k) B(k,j)\nE = W(i,j)\n C(i,j)": np.sum(A @ B * C),
    "W(i,j) = A(i,k) B(k,j)\nu(j) W(j,i)": u @ A @ B,
    "A(i,j) = B(i,k)\n    A(k,j)": B @ A,
    "A(i,j) += A(j,i); A(i,j) -= B(i,j) - C(i,j); A(i,j) = 2 A(i,j)": 2 * (A + A.T - B + C),
    "X(a,b) = A(a,c) A(b,d) A(e,f) G(c,d,e,f)": einsum("ac,bd,ef,cdef->ab", A, A, A, G),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_meaning(text):
    assert_allclose(evaluate(text, TENSORS), MEANINGS[text], atol=1e-12)


def test_two_against_two_permutation_completes_the_antisymmetry():
    text = "X(i,j,k,l) = P(i,j/k,l) (P(i/j) A(i,j)) (P(k/l) B(k,l))"
    x = evaluate(text, A, B)
    assert abs(x[0, 1, 0, 2]) < 1e-12
    assert_allclose(x, -x.swapaxes(1, 2), atol=1e-12)


@pytest.mark.parametrize(
    ("number", "coefficient"),
    [
        ("-2 * 3", -6),
        ("9007199254740993", 2**53 + 1),
        ("4/2", 2.0),
        ("(0.1 + 0.2)", 0.3),
        ("1e300 * 1e300 / 1e300 / 1e300", 1.0),
        ("1j * 1j", -1 + 0j),
        ("1e−3", 0.001),
    ],
)
def test_coefficients_are_exact_and_keep_their_kind(number, coefficient):
    found = resolved(f"{number} A(i)", (2,)).statements[0].terms[0].coefficient
    assert (found, type(found)) == (coefficient, type(coefficient))


def test_a_sum_in_parentheses_is_computed_once():
    text = "X(i) = (A(i,k,m) + A(k,i,m)) u(k)"
    inner, outer = resolved(text, (2, 2, 3), (2,)).statements
    assert (inner.name, inner.indices) == ("(1)", ("i", "k"))
    assert [term.text for term in inner.terms] == ["A(i,k,m)", "A(k,i,m)"]
    assert [factor.source for factor in outer.terms[0].factors] == [2, 1]


def test_terms_under_the_same_permutations_share_one_statement():
    text = """R(i,j,a,b) = P(i/j) P(a/b) t(i,a) t(j,b) + g(i,j,a,b)
                           - 2 P(b/a) P(i/j) t(k,a) g(i,j,k,b)"""
    inner, outer = resolved(text, (2, 2), (2, 2, 2, 2)).statements
    assert [term.coefficient for term in inner.terms] == [1, -2]
    assert inner.terms[1].text == "- 2 P(b/a) P(i/j) t(k,a) g(i,j,k,b)"
    assert sorted(
        (t.coefficient, f.name, "".join(f.indices)) for t in outer.terms for f in t.factors
    ) == [
        (-1, "(1)", "ijba"),
        (-1, "(1)", "jiab"),
        (1, "(1)", "ijab"),
        (1, "(1)", "jiba"),
        (1, "g", "ijab"),
    ]


def test_outputs_choose_statements_and_the_others_are_dropped():
    text = "U(i) = 2 u(i); V(i) = 3 v(i); W(i) = V(i) v(i); V(i) += v(i); E = U(i) W(i)"
    program = resolved(text, (3,), (3,), outputs=["W"])
    assert [statement.name for statement in program.statements] == ["V", "W"]
    assert_allclose(evaluate(text, u, v, outputs=("V", "W", "V")), [4 * v, 3 * v * v, 4 * v])
    assert_allclose(evaluate(text, u, v, outputs="U"), 2 * u)
    for outputs in ("u", []):
        with pytest.raises(OptionError, match="outputs"):
            evaluate(text, u, v, outputs=outputs)


def test_every_way_of_binding():
    expression = parse("W(a) = T(a) T(a); X(a) = H(a) W(a)")
    assert expression.names == ("T", "H")
    for positional, named in [
        ((1, 2), {}),
        ((), {"H": 2, "T": 1}),
        ((1,), {"H": 2}),
        (({"H": 2, "T": 1, "W": 3},), {}),
        (({"H": 5, "T": 1},), {"H": 2}),
    ]:
        assert expression.bind(positional, named) == ((1, 2), "names")
    assert expression.bind((1, 2, 3), {}) == ((1, 2, 3), "factors")
    assert_allclose(evaluate("T(i,j) T(j,k)", A, B), A @ B)


def test_keywords_that_python_normalises():
    assert_allclose(evaluate("2 ϕ(i)", ϕ=u), 2 * u)


def test_a_dok_matrix_is_an_operand_not_a_mapping():
    matrix = pytest.importorskip("scipy.sparse").dok_array((2, 2))
    assert parse("A(i,i)").bind((matrix,), {})[0][0] is matrix


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ((1,), {}, r"2 operands \(T, H\), or 3 .* has 1"),
        ((1, 2, 3, 4), {}, "has 4"),
        ((), {"T": 1}, "given for H"),
        (({"H": 1},), {}, "given for T"),
        ((1, 2), {"thread": 2}, "unknown keyword thread"),
        ((1,), {"T": 2}, "T is given both"),
    ],
)
def test_binding_errors(positional, named, message):
    with pytest.raises(ExpressionError, match=message):
        parse("T(a) T(a) H(a)").bind(positional, named)


@pytest.mark.parametrize(
    ("text", "shapes", "message"),
    [
        ("T(a,c) H(c)", [(2, 16), (12,)], "index c has extent 16 in T but 12 in H"),
        ("T(c) H(c)", [(1,), (3,)], "1 in T but 3 in H"),
        ("T(c) + H(c)", [(2,), (3,)], "2 in T but 3 in H"),
        ("(T(c) + T(c)) H(c)", [(2,), (3,)], "2 in T but 3 in H"),
        ("P(a/b) T(a) H(b)", [(2,), (3,)], "2 in T but 3 in H"),
        ("T(a)", [(2, 2)], "T has 2 dimensions but 1 index"),
        ("W(a) = T(a); E = W(a,b)", [(2,)], "W has 1 dimension but 2 indices"),
    ],
)
def test_mismatches(text, shapes, message):
    with pytest.raises(ShapeError, match=message):
        resolved(text, *shapes)


# "@" marks where the caret must point.
@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("X(a) = T(a,c@ H(c)", "expected ',' or '\\)'"),
        ("T(a,@)", "name of an index"),
        ("T(@0,a)", "name of an index"),
        ("T(a@", "expected ',' or '\\)'"),
        ("X@[a] = T[a]", "indices stand in parentheses"),
        ("T(a) @$ H(a)", "unexpected '\\$'"),
        ("T(a) @– H(a)", "unexpected '–'"),
        ("T(a)@, H(a)", "unexpected ','"),
        ("T(a) +@", "expected a tensor"),
        ("X(a) = T(a) @+\nY(a) = T(a)", "after '\\+'"),
        ("@(T(a) + H(a)", "never closed"),
        ("T(a)@)", "closes nothing"),
        ("X(a) = T(a) Y(a) @= T(a)", "a left side is one tensor"),
        ("X(a,a) = @T(b)", r"lacks index a of the left side X\(a,a\)"),
        ("T(a,b) / @P(a/b) H(a,b)", "cannot follow"),
        ("T(a) / @(1 - 1)", "division by zero"),
        ("1.2@.3 T(a)", "after a number"),
        ("T(a@/b)", "only the permutation operator"),
        ("T(a,b) @P(a/b)", "must stand before"),
        ("@P(a/a) T(a)", "repeated"),
        ("@P(i/jk) T(i,j,k)", "permutes index jk"),
        ("@T(a); X(a) = T(a)", "only the last statement"),
        ("X(a,b) = T(a,b)\n @- 2 H(a,c)", r"'- 2 H\(a,c\)' lacks index b .*line 2"),
        ("X(a,b) = @(T(a,b) + H(a)) s", "lacks index b"),
        ("T(a,b) + @H(a,c)", r"'H\(a,c\)' has the free indices \(a, c\)"),
        ("@(T(a) + H(b)) s", "index a is free in only a part"),
        ("E = T(a) + @1", "plain number"),
    ],
)
def test_syntax_errors_point_at_the_fault(marked, message):
    with pytest.raises(ExpressionError, match=message) as caught:
        parse(marked.replace("@", ""))
    line = next(line for line in marked.split("\n") if "@" in line)
    shown, caret = str(caught.value).split("\n")[-2:]
    assert shown[4:] == line.replace("@", "")
    assert caret[4:] == " " * line.index("@") + "^"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_kind_of_line_break_means_the_same(newline):
    text = "W(i,j) = A(i,k) \\\n B(k,j)  # first\nu(j) W(j,i)".replace("\n", newline)
    assert_allclose(evaluate(text, TENSORS), u @ A @ B)
    with pytest.raises(ExpressionError, match="line 3, column 12"):
        parse(text + "?")


def test_a_huge_line_is_shortened():
    with pytest.raises(ExpressionError) as caught:
        parse("T(a) " * 1000 + "? " + "T(a) " * 1000)
    shown, caret = str(caught.value).split("\n")[-2:]
    assert len(shown) < 150
    assert shown[caret.index("^")] == "?"
