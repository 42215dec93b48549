"""Long text past a limit is refused after little of it was read, and no other text is."""

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse.errors import ExpressionError
from fiberfuse.expression import flattening, grammar, named, screening, tokens

SUM = "X(i) = " + "A(i) + " * 100_000
RUNAWAYS = {
    "late name": SUM + "A" * 201 + "(i)",
    "late index": SUM + f"A(i, {'μ' * 201})",
    "late order": SUM + f"A ({','.join('i' * 65)})",
    "late digits": SUM + f"{'9' * 200}.{'9' * 200} A(i)",
    "late exponent": SUM + "2.5e-401 A(i)",
    "late nesting": SUM + "(" * 101 + "A(i)" + ")" * 101,
    "free indices": " ".join(f"A(i{n})" for n in range(50_000)),
    "one product": "E = " + "(A(i) + B(j)) " * 50_000,
    "an inner product": "E = s + 2 (s + P(i/j) " + "(A(i) + B(j)) " * 50_000 + ")",
    "factors": "E = " + "(A(i) + B(j)) " * 12 + "s " * 300_000,
    "one sum": "E = " + " + ".join(["(A(i) + B(j)) " * 17] * 3000),
    "first statement": "E = " + "(A(i) + B(j)) " * 17 + ";" + SUM + "A(i)",
    "many products": "E = " + "(A(i) + B(j)) C(i,j) + " * 100_001 + "s",
    "many statements": "X(i,j) = P(i/j) A(i,j)\n" * 50_001,
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_a_runaway_is_refused_within_its_first_tokens(monkeypatch, kind):
    cut, scan = [], tokens._scan
    monkeypatch.setattr(tokens, "_scan", lambda *args: (cut.append(t) or t for t in scan(*args)))
    with pytest.raises(ExpressionError, match=r"limit.*column"):
        named.NamedExpression(RUNAWAYS[kind], 2)
    assert len(cut) < 1100


TWENTY = ",".join("abcdefghijklmnopqrst")
FORTY, OTHERS = (",".join(f"{letter}{n}" for n in range(40)) for letter in "ab")
LONG_RUNAWAYS = {
    "late coefficient": SUM + "1e400 " * 8 + "A(i)",
    "late terms": SUM + "(A(i) + B(j)) " * 17,
    "late factors": "X(i) += A(i) B(i) - 1e-3 C(i)\n" * 20_000
    + "E = "
    + "(A(i) + B(j)) " * 12
    + "s " * 300,
    "spread indices": "E = " + f"s (A({TWENTY})) + " * 50_100 + "s",
    "late divisor": SUM + f"A(i,{FORTY}) B({OTHERS}) / (C({FORTY}) + C({OTHERS}))",
    "late multiplied out": SUM + "(1e400 A(i) + B(j)) " * 8,
    "under many names": "E = "
    + "".join(f"{n}.5 (A{n}(i) + B(j)) (A(i) + B(j)) C(i,j) + " for n in range(26_000))
    + "s",
    "spread terms": "E = " + "s (A(i) + B(j)) C(i,j) + " * 60_000 + "s",
}


@pytest.mark.parametrize("kind", LONG_RUNAWAYS)
def test_the_products_that_fill_a_long_text_are_read_first(monkeypatch, kind):
    cut, scan = [], tokens._scan
    monkeypatch.setattr(tokens, "_scan", lambda *args: (cut.append(t) or t for t in scan(*args)))
    with pytest.raises(ExpressionError, match=r"limit.*column"):
        named.NamedExpression("X(i) = A(i)\n" + LONG_RUNAWAYS[kind], 2)
    assert len(cut) < 2000


def test_text_at_the_limits_passes_the_searches(monkeypatch):
    monkeypatch.setattr(grammar, "_TRIALS", (0,))
    free = [f"A(i{n})" for n in range(64)]
    for text in [
        f"{'A' * 200}({'μ' * 200}) x1e999 {'9' * 400} 1e-400 1.{'0' * 390}e1 # {'(' * 200}",
        f"E = A({','.join('i' * 64)}) ({'s ' * 200})",
        "(" * 100 + "A(i)" + ")" * 100,
        " ".join([*free, *[f"1.e1(s{n}) 2conj(t{n}) 2A(k{n}) A(k{n})" for n in range(70)]]),
        " ".join([*free, "B(k)", "; E = s"]).replace("A(i0)", "Y(k) = A(i0)", 1),
    ]:
        assert named.NamedExpression(text, 2).names


def test_a_sum_with_more_indices_than_a_tensor_can_have_is_multiplied_out():
    A, B, C = np.random.default_rng(0).random((3, 2, 3, *[1] * 38))
    text = f"E = (A({FORTY}) B({OTHERS}) + B({FORTY}) B({OTHERS})) C({FORTY}) A({OTHERS})"
    assert np.isclose(ff.contract(text, A, B, C), ((A + B) * C).sum() * (B * A).sum())


def test_products_share_a_form_only_if_they_differ_in_names_and_numbers():
    pieces = ["2 Ab(i) P(i/j)", "0.75 μν(i) P(i/j)", "2 conj(i)", "2 t1(i)", "2 Ab(j)", "21(i)"]
    ends = np.cumsum([len(piece) + 1 for piece in pieces])
    forms = screening._forms("+".join(pieces), np.r_[0, ends[:-1]], ends - 1)
    assert forms == ["1 A(i) P(i/j)", "1 A(i) P(i/j)", "1 conj(i)", "1 A(i)", "1 A(j)", "1(i)"]


def random_sum(rng, depth):
    def item():
        choice = rng.integers(7 if depth else 4)
        if choice < 4:
            return ["A(i)", "B(j,k)", "2 C(i,j)", rng.choice(["s", "P(i/j) C(i,j)"])][choice]
        return rng.choice(["(", "(", "conj(", "s * -("], p=[0.4, 0.4, 0.18, 0.02]) + (
            random_sum(rng, depth - 1) + ")"
        )

    products = (" * ".join(item() for _ in range(rng.integers(1, 4))) for _ in range(3))
    return " + ".join(list(products)[: rng.integers(1, 4)])


def test_no_trial_or_search_counts_more_than_the_whole_makes(monkeypatch):
    monkeypatch.setattr(grammar, "_TRIALS", range(0, 10_000, 5))
    monkeypatch.setattr(grammar, "_LONG_TEXT", 0)
    rng = np.random.default_rng(0)
    for number in range(100):
        repeated = f"\nF = {random_sum(rng, 1)}\nF -= 1e-3 s" * (1 + number % 3)
        text = f"E = {random_sum(rng, 2)};{repeated}" + "\nF (s + s)" * (number % 2)
        whole = flattening.Flattener(text)
        for statement in grammar.Reader(text, lambda *_: None).statements():
            whole.add(statement)
        assert screening.least_expanded_terms(text) <= whole._expanded_terms
        with monkeypatch.context() as patch:
            patch.setattr(flattening, "MAX_EXPANDED_TERMS", whole._expanded_terms)
            patch.setattr(flattening, "MAX_EXPANDED_FACTORS", whole._expanded_factors)
            assert named.NamedExpression(text, 2).names
