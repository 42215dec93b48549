"""Random trees against their multiplied-out meaning, random text, and the limits."""

import itertools
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from expression.program_oracle import evaluate, resolved
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fiberfuse.errors import ExpressionError, FiberfuseError, OptionError
from fiberfuse.expression import parse
from fiberfuse.expression.sublists import from_sublists

rng = np.random.default_rng(3)
TENSORS = {f"T{n}": rng.standard_normal((2,) * n) * (1 + 0.5j) + 1 for n in range(4)}


class Reciprocal(np.ndarray):
    """Of a divisor, whose indices count as no occurrence."""

    def __new__(cls, values):
        return np.asarray(values).view(cls)


def random_sum(choose, depth):
    """Text, and its multiplied-out terms as (coefficient, [(array, indices), ...])."""
    text, terms = "", []
    for _ in range(choose.randint(1, 3)):
        part, products = random_product(choose, depth)
        sign = choose.choice([1, -1])
        text += f" {'+' if sign > 0 else '-'} {part}"
        terms += [(sign * coefficient, factors) for coefficient, factors in products]
    return text, terms


def random_product(choose, depth):
    indices = "".join(choose.choices("ijk", k=choose.randint(0, 3)))
    text = f"T{len(indices)}({','.join(indices)})"
    terms = [(1, [(TENSORS[f"T{len(indices)}"], indices)])]
    for _ in range(choose.randint(0, 3)):
        kind = choose.choice(["number", "P", "/", "group", "conj"][: 5 if depth else 3])
        if kind == "number":
            text, terms = f"2j * {text}", [(2j * c, factors) for c, factors in terms]
        elif kind == "/":
            along = choose.choice(indices or [""])
            text = f"(({text}) / (T{len(along)}({along}) + 3))"
            terms = [
                (c, [*fs, (Reciprocal(1 / (TENSORS[f"T{len(along)}"] + 3)), along)])
                for c, fs in terms
            ]
        elif kind == "P":
            a, b = choose.sample("ijk", 2)
            swap = str.maketrans(a + b, b + a)
            text = f"P({a}/{b}) {text}"
            terms += [(-c, [(x, i.translate(swap)) for x, i in factors]) for c, factors in terms]
        else:
            inner, left = random_sum(choose, depth - 1)
            if kind == "conj":
                left = [(np.conj(c), [(np.conj(x), i) for x, i in fs]) for c, fs in left]
            text = f"{'conj' * (kind == 'conj')}({inner}) * {text}"
            terms = [(c * d, fs + gs) for (c, fs), (d, gs) in itertools.product(left, terms)]
    return text, terms


def lacks_an_index(terms):
    return any(
        {index for _, i in fs for index in i}
        != {index for x, i in fs if type(x) is not Reciprocal for index in i}
        for _, fs in terms
    )


def test_random_trees_mean_their_multiplied_out_form():
    outcomes = Counter()
    for seed in range(1200):
        choose = random.Random(seed)
        text, terms = random_sum(choose, 1 + (seed % 4 == 0))
        if len(terms) > 150:
            continue
        counts = [
            Counter("".join(i for x, i in fs if type(x) is not Reciprocal)) for _, fs in terms
        ]
        output = choose.choice(["", "i", "ji", None])
        if output is None:
            free = {"".join(sorted(i for i in count if count[i] == 1)) for count in counts}
            valid, output, text = len(free) == 1, min(free), f"1 * ({text})"
        else:
            valid = all(count[index] for count in counts for index in output)
            text = f"X({','.join(output)}) = {text}"
        try:
            found = evaluate(text, TENSORS)
        except ExpressionError as error:
            assert not valid or "permutes index" in str(error) or lacks_an_index(terms), text
            outcomes["refused"] += 1
            continue
        assert valid, text
        expected = sum(
            c * np.einsum(",".join(i for _, i in fs) + "->" + output, *(x for x, _ in fs))
            for c, fs in terms
        )
        assert_allclose(found, expected, atol=1e-7, err_msg=text)
        outcomes["right"] += 1
    assert min(outcomes["right"], outcomes["refused"]) > 200


PIECES = [
    *"()=+-*/,;#.\n\r\t −'ijP2\\\0",
    *[
        "A(i,j)",
        "B(j)",
        "X(i) =",
        "+=",
        "P(i/j)",
        "conj(",
        "/ B(j)",
        "1e9",
        "1e",
        "2j",
        "0",
        "->",
        "...",
    ],
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=12).map("".join))
def test_any_text_gives_a_program_or_one_of_our_errors(text):
    try:
        shapes = [{"A": (3, 3), "B": (3,)}.get(name, ()) for name in parse(text).names]
        program = resolved(text, *shapes or [(3,)], spaces={"ij": slice(0, 2)})
    except FiberfuseError as error:
        assert 0 < len(str(error)) < 1000
        assert str(error).replace("\n", "").isprintable()
    else:
        assert all(term.factors for statement in program.statements for term in statement.terms)


def words(letter, count):
    return ",".join(f"{letter}{n}" for n in range(count))


PAST_A_LIMIT = {
    "length": "A(i) " * 1_000_000,
    "parentheses": "(" * 10_000 + "A(i)" + ")" * 10_000,
    "operators": "P(i/j) s " * 10_000 + "A(i,j)",
    "tensor name": "A" * 201 + "(i)",
    "index name": f"A(i, {'μ' * 201})",
    "order": f"A({words('i', 65)})",
    "result order": f"A({words('i', 40)}) B({words('j', 40)})",
    "permutations": f"P({words('i', 30)}/{words('j', 30)}) A({words('i', 30)}) B({words('j', 30)})",
    "repeated permutations": "P(i/j) " * 60 + "A(i,j)",
    "distribution": "E = " + "(A(i) + B(j)) " * 1000,
    "factors": "E = " + "(A(i) + B(j)) " * 16 + "s " * 1000,
    "exponent": "1e999999999 A(i)",
    "digits": "9" * 10_000 + " A(i)",
    "product of numbers": "1e300 " * 1000 + "A(i)",
    "sum of numbers": f"({'+'.join(f'1/{10**300 + n}' for n in range(10))}) A(i)",
    "distributed numbers": "E = " + "(1e-300 A(i) + B(j)) " * 9,
    "bracketed indices": "(" * 99
    + " + ".join(f"A({words(f'i{n}_', 60)})" for n in range(200))
    + ")" * 99,
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_limits(kind):
    with pytest.raises(ExpressionError, match="limit") as caught:
        parse(PAST_A_LIMIT[kind])
    assert "column" in str(caught.value) or kind == "length"


def test_what_follows_a_fault_is_not_read():
    text = "(" * 3_000_000
    tracemalloc.start()
    try:
        with pytest.raises(ExpressionError, match="nesting"):
            parse(text)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(text)
    finally:
        tracemalloc.stop()


def test_an_endless_sublist_is_refused():
    with pytest.raises(ExpressionError, match="limit of 64"):
        from_sublists([0, itertools.count()])
    assert len(from_sublists([0, [..., *range(64)]])[0]) == 67


def test_a_space_beyond_any_extent_is_refused():
    with pytest.raises(OptionError, match="64 bits"):
        resolved("A(i)", (2,), spaces={"i": slice(2**63 - 1, None, -1)})


def test_a_coefficient_beyond_floating_point_is_refused():
    with pytest.raises(ExpressionError, match=r"1e350 A.* too large"):
        resolved("1e350 A(i)", (2,))


def test_large_real_expressions_are_within_the_limits():
    assert parse(f"{'A' * 200}({'i' * 200},{'j' * 200})").names == ("A" * 200,)
    nested = "A(i) * (A(i) + " * 99 + "A(i)" + ")" * 99
    assert_allclose(evaluate(f"X(i) = {nested}", np.ones(2)), [100, 100])
    text = "R(i,j,a,b) = " + "\n".join(["- 1/2 P(i/j) g(k,l,c,d) t(i,k,d,c) t(l,j,a,b)"] * 3000)
    assert len(resolved(text, (4,) * 4, (4,) * 4).statements[0].terms) == 3000
