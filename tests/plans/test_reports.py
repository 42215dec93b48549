"""A report's figures against counts made with NumPy, and the forms in which it is shown."""

import json
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import opt_einsum
import pytest
from forcing import overriding
from networks import presence, random_network, random_tensor

import fiberfuse as ff
from fiberfuse.expression import parse
from fiberfuse.reporting import tracing

Spec = ff.TensorSpec
INTEGRALS = "X(K,i,m) = I(K,u,v) C(u,i) P(v,m)"


def sparse(seed, shape, density):
    rng = np.random.default_rng(seed)
    return ff.SparseTensor.from_dense(
        rng.integers(1, 5, shape) * (rng.random(shape) < density) * 1.0
    )


def ones(x):
    return presence(x).astype(int)


def test_counts_of_a_small_product_are_exact():
    a, b = sparse(0, (30, 40), 0.1), sparse(1, (40, 20), 0.1)
    report = ff.plan("ij,jk->ik", a, b).report
    pairs = ones(a) @ ones(b)
    assert (report.multiplies, report.output_nnz) == (pairs.sum(), np.count_nonzero(pairs))
    assert report.to_dict()["dense_multiplies"] == 30 * 40 * 20


@pytest.mark.parametrize("seed", range(150))
def test_reports_of_random_networks(seed):
    expression, operands = random_network(np.random.default_rng(seed))
    p = ff.plan(expression, *operands)
    figures = p.report.to_dict()
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures
    result = p(*operands)
    truth = result.nnz if isinstance(result, ff.SparseTensor) else result.size
    assert truth <= figures["output_nnz_bound"]
    assert truth / 1.5 <= figures["output_nnz"] <= truth * 1.5 + 1
    assert figures["multiplies"] == sum(step["multiplies"] for step in figures["steps"])
    profile = p.profile(*operands)
    assert profile.to_dict()["outputs"][0]["measured_nnz"] == truth
    for step in profile.to_dict()["steps"]:
        assert step.get("measured_nnz", 0) <= step["nnz_bound"]
    assert str(profile).startswith("Plan for")


def test_specs_predict_random_tensors():
    t, h = sparse(0, (24, 24), 0.1), sparse(1, (24,) * 4, 0.01)
    text = "X(a,b,e,f) = T(a,c) T(b,d) H(c,d,e,f)"
    guessed = ff.plan(text, Spec(t.shape, t.nnz), Spec(h.shape, h.nnz)).report
    assert guessed.output_nnz == pytest.approx(ff.contract(text, t, h).nnz, rel=0.25)


def test_dense_multiplies_are_those_of_the_best_dense_tree():
    shapes = [(10, 300), (300, 5), (5, 200), (200, 40)]
    best = opt_einsum.contract_path("ij,jk,kl,lm->im", *shapes, shapes=True, optimize="optimal")[1]
    report = ff.plan("ij,jk,kl,lm->im", *[Spec(shape, 20) for shape in shapes]).report
    assert report.to_dict()["dense_multiplies"] == best.opt_cost / 2


@pytest.mark.parametrize(
    ("text", "specs"),
    [
        (INTEGRALS, [Spec((10**7, 10**6, 10**6), 1e13), *[Spec((10**6, 10**6), 1e8)] * 2]),
        ("ij,jk->ik", [Spec((10**9, 10**9))] * 2),
        ("abcdefgh,ijklmnop,qrstuvwx", [Spec((2**62,) * 8)] * 3),
        ("abcdefgh,efghijkl", [Spec((2**62,) * 8, 1e100)] * 2),
    ],
)
def test_shapes_that_no_machine_could_hold(text, specs):
    report = ff.plan(text, *specs, memory_limit="1GB").report
    figures = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert figures["peak_bytes"] >= 8 * figures["output_nnz"] > 1e9
    assert figures["refusal"]
    assert "would not fit in 1 GB" in str(report)


def test_slices_show_when_memory_or_an_executor_calls_for_them():
    specs = [Spec((4000, 4000))] * 4
    text = "s() = A(i,j) B(j,k) C(k,l) D(l,i)"
    whole = ff.plan(text, *specs, memory_limit="100GB").report
    assert whole.to_dict()["slices"] is None
    sliced = ff.plan(text, *specs, memory_limit="40MB").report
    slices = sliced.to_dict()["slices"]
    assert slices["count"] > 1
    assert sliced.peak_bytes <= 40e6 < slices["whole_peak_bytes"]
    assert f"{slices['count']} along {slices['indices'][0]}" in str(sliced)
    with ThreadPoolExecutor(2) as pool:
        assert ff.plan(text, *specs, executor=pool).report.to_dict()["slices"]["count"] > 1


def test_fusion_saves_the_intermediate():
    specs = Spec((20_000, 20_000), 200_000), Spec((20_000, 32)), Spec((20_000, 32))
    report = ff.plan("X(i,j) = A(i,j) U(i,r) V(j,r)", *specs).report
    figures = report.to_dict()
    assert figures["peak_bytes"] < figures["unfused_peak_bytes"]
    assert figures["fusion_speedup"] > 1
    assert 200_000 * 32 <= report.multiplies <= 2 * 200_000 * 32
    assert re.search(r"for r in range\(32\):", str(report))


def test_the_advised_mode_order_avoids_the_reordering():
    def reorderings(order):
        cube = Spec((10**4, 10**4, 10**4), 10**7, mode_order=order)
        p = ff.plan("X(i,j,l) = T(i,j,k) S(k,l)", cube, Spec((10**4, 10**4), 10**5))
        return p.report.to_dict()["reorderings"], str(p.report)

    (reordering,), text = reorderings((1, 2, 0))
    assert (reordering["name"], reordering["stored"]) == ("T", ["j", "k", "i"])
    assert f"mode_order={tuple(reordering['mode_order'])} would avoid it" in text
    assert reorderings(reordering["mode_order"])[0] == []


def run_loops(lines, arrays, extents, result):
    """Run printed loops as Python, over all coordinates, on dense arrays."""
    code = []
    for line in lines:
        line = re.sub(r"for (\w+) in .*:", r"for \1 in range(extents['\1']):", line)
        line = re.sub(r"(tmp\d+)(\(.*?\))? = 0", r"\1 = defaultdict(float)", line)
        line = re.sub(r"(tmp\d+)\b(?!\(| = )", r"\1()", line)
        code.append(re.sub(r"\b(op\d+|tmp\d+|result)\(([\w,]*)\)", r"\1[(\2)]", line))

    exec(
        "\n".join(code), {"extents": extents, "defaultdict": defaultdict, "result": result} | arrays
    )


@pytest.mark.parametrize(
    "expression",
    ["kuv,ui,vm->kim", "ijk,jr,kr->ir", "ij,jk,ik->", "ij,jk,kl,lm->im", "kuv,ui,vm,ki->kim"],
)
@pytest.mark.parametrize("seed", range(4))
def test_the_printed_loops_compute_the_result(expression, seed):
    rng = np.random.default_rng(seed)
    terms = expression.partition("->")[0].split(",")
    extents = {index: int(rng.integers(3, 6)) for term in terms for index in term}
    operands = [random_tensor(rng, tuple(map(extents.get, term)), density=0.4) for term in terms]
    with overriding(pairwise=False, fusion="always"):
        steps = ff.plan(expression, *operands).report.to_dict()["steps"]
    arrays = {f"op{n}": x.todense() for n, x in enumerate(operands)}
    expected = np.einsum(expression, *arrays.values())
    result = np.zeros(expected.shape)
    for step in steps:
        if "loops" in step:
            arrays[step["name"]] = (
                result if step is steps[-1] else np.zeros([*map(extents.get, step["indices"])])
            )
            run_loops(step["loops"], arrays, extents, result)
    np.testing.assert_array_equal(result, expected)


def test_terms_and_what_they_share():
    a, b = sparse(0, (30, 30), 0.1), sparse(1, (30, 30), 0.1)
    u, v = sparse(2, (30, 30), 0.9), sparse(3, (30, 30), 0.9)
    text = "X(i,l) = A(i,j) B(j,k) U(k,l) + V(i,m) A(m,n) B(n,l)"
    report = ff.plan(text, a, b, u, v).report
    figures = report.to_dict()
    (shared,) = figures["shared"]
    assert {x["name"] for x in figures["steps"][shared["step"] - 1]["factors"]} == {"A", "B"}
    pairs = ones(a) @ ones(b)
    expected = [pairs.sum() + ((pairs > 0) @ ones(u)).sum(), (ones(v) @ (pairs > 0)).sum()]
    assert [term["multiplies"] for term in figures["terms"]] == expected
    assert "is computed once and used 2 times" in str(report)


TERMS = [
    *("A(i,k)", "B(k,i)", "A(i,j) B(j,k)", "conj(A(i,j)) C(j,k)", "A(i,j) C(j,k)", "Y(i,i) B(i,k)"),
    *("Y(i,j) Y(j,k)", "A(i,j) B(j,l) C(l,k)", "P(i/k) A(i,j) B(j,k)", "(A(i,j) - Y(j,i)) C(j,k)"),
    *("Y(i,m) B(m,k)", "A(i,j) B(j,l) Y(l,k)", "C(j,j) Y(i,k)"),
]


@pytest.mark.parametrize("seed", range(60))
def test_reports_of_random_programs(seed, monkeypatch):
    if seed % 2:  # as for a program too large to follow exactly
        monkeypatch.setattr(tracing, "_MOST_WORK", -1)
    rng = np.random.default_rng(seed)
    terms = [rng.choice(["+ ", "- ", "+ 2 "]) + term for term in rng.choice(TERMS, 1 + seed % 5)]
    text = "Y(k,i) = A(i,j) B(j,k) - C(i,k); X(i,k) = " + " ".join(terms)
    given = {name: random_tensor(rng, (6, 6), "complex128") for name in "ABC"}
    given["C"] = given["C"].todense() if seed % 4 == 0 else given["C"]
    options = {"outputs": ("X", "Y"), "spaces": {"m": slice(1, 4)} if "m" in text else None}
    options["onto"] = (given["A"], None) if seed % 3 == 0 else None
    specs = {name: Spec(x.shape, getattr(x, "nnz", None)) for name, x in given.items()}
    results = ff.contract(text, given, **options)
    for operands in (specs, given):
        p = ff.plan(text, operands, **options)
        for report in (p.report, p.profile(given)):
            figures = json.loads(json.dumps(report.to_dict(), allow_nan=False))
            assert "X" in str(report)
            for output, result in zip(figures["outputs"], results, strict=True):
                assert result.nnz <= output["nnz_bound"]
                assert output["nnz"] == result.nnz or not output["exact"]


def test_a_common_factor_is_reported():
    report = ff.plan("X(i,k) = G(i,j) A(j,k) - G(i,j) B(j,k)", *[Spec((90, 90))] * 3).report
    assert report.to_dict()["factored"] == [{"factor": "G", "terms": [1, 2]}]
    assert "G is factored out of terms 1, 2" in str(report)
    assert report.multiplies < 1.1 * 90**3


def test_symmetry_shows_through_intermediates():
    labels = np.arange(32) % 4
    a = ff.SparseTensor.from_dense(1.0 * (labels[:, None] == labels))
    text = "Y(i,k) = A(i,j) A(j,k) + A(i,k); X(i,k) = Y(i,j) Y(j,k)"
    assert ff.plan(text, a).report.output_nnz == a.nnz


def test_symmetry_bounds_the_sums_of_a_program_too_large_to_follow(monkeypatch):
    monkeypatch.setattr(tracing, "_MOST_WORK", -1)
    labels, rng = np.arange(64) % 8, np.random.default_rng(0)
    allowed = labels[:, None] == labels
    a, b = (ff.SparseTensor.from_dense(allowed * (rng.random((64, 64)) < 0.9) * 1.0) for _ in "ab")
    text = (
        "Y(i,k) = A(i,j) B(j,k) + B(k,i) + A(i,k); X(i,k) = Y(i,j) A(j,k) + Y(k,i) + B(i,j) Y(j,k)"
    )
    figures = ff.plan(text, a, b).report.to_dict()
    assert figures["output_nnz"] == figures["output_nnz_bound"] == allowed.sum()
    assert ff.contract(text, a, b).nnz == allowed.sum()


def test_factors_appear_as_they_were_written():
    g = sparse(0, (6, 6, 6), 0.5).astype(complex)
    text = "Y(b,a) = conj(g(a,i,i)) tmp1(b); X(a) = Y(b,a) tmp1(b) Y(b,a)"
    printed = str(ff.plan(text, g, np.ones(4), spaces={"i": slice(1, 4)}).report)
    assert "tmp_1(a) = conj g(a,i,i)" in printed
    assert "Y(b,a) = " in printed


def test_a_long_program_prints_briefly():
    terms = " + ".join(f"A{n}(i,j) B{n % 70}(j,k) C{n}(k,l)" for n in range(300))
    names = parse(terms).names
    report = ff.plan(terms, dict.fromkeys(names, Spec((50, 50), 200))).report
    assert len(report.to_dict()["terms"]) == 300
    lines = str(report).splitlines()
    assert len(lines) < 100
    assert max(map(len, lines)) <= 120
    assert "280 cheaper products" in str(report)


def test_a_profile_puts_measurements_beside_estimates():
    a, b, c = (sparse(seed, (40, 40), 0.08) for seed in range(3))
    p = ff.plan("ij,jk,kl->il", *[Spec((40, 40), 120)] * 3, optimize=[(0, 1), (0, 1)])
    profile = p.profile(a, b, c)
    figures = profile.to_dict()
    counts = [np.count_nonzero(x) for x in (ones(a) @ ones(b), ones(a) @ ones(b) @ ones(c))]
    assert [step["measured_nnz"] for step in figures["steps"]] == counts
    assert 0 < sum(step["seconds"] for step in figures["steps"]) <= figures["profile"]["seconds"]
    assert "measured" in str(profile)
    assert "measured" not in str(p.report)


def test_a_profile_survives_nan_in_blocks():
    a = sparse(0, (120, 120), 0.9)
    a.data[0] = np.nan
    assert ff.plan("ij,jk", a, a).profile(a, a).to_dict()["outputs"][0]["measured_nnz"] == 120**2


MARKUP = "X(i,k) = A_b(i,j) B(j,k)  # <script>alert(1)</script> $\\nonsense{$ \x1b[2J"


def test_user_text_stays_text_in_the_notebook_and_the_terminal():
    class Reader(HTMLParser):
        tags, text = (), ""

        def handle_starttag(self, tag, attributes):
            self.tags += (tag,)

        def handle_data(self, data):
            self.text += data

    report = ff.plan(MARKUP, Spec((4, 4), 3), Spec((4, 4), 3)).report
    reader = Reader()
    reader.feed(report._repr_html_())
    assert set(reader.tags) <= {"div", "h4", "table", "tr", "th", "td", "p", "pre"}
    assert "<script>alert(1)</script>" in reader.text
    assert "\x1b" not in str(report)


def test_invisible_labels_are_shown_as_escapes():
    big = Spec((10**4, 10**4), 10**6, mode_order=(1, 0))
    report = ff.plan("\u202e\u2028,\u2028\ud800,\ud800k", big, big, Spec((10**4, 32))).report
    for shown in (str(report), report._repr_html_()):
        assert shown.replace("\n", "").isprintable()
        assert r"op0(\u202e,\u2028)" in shown
        assert r"for \u2028 in " in shown


def test_user_text_stays_text_in_the_picture(tmp_path):
    pytest.importorskip("matplotlib")
    figure = ff.plan(MARKUP, Spec((4, 4), 3), Spec((4, 4), 3)).report.plot(tmp_path / "plan.png")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    assert "$\\nonsense{$" in figure.get_suptitle()
    network, tree = ({text.get_text() for text in axes.texts} for axes in figure.axes)
    assert network == {"A_b", "B", "i", "j", "k"}
    assert {"A_b(i,j)\n3", "B(j,k)\n3"} < tree


@pytest.mark.parametrize(
    "text",
    [
        "X(j,i) = A(i,j)",
        "A(i,i)",
        "A(i,j) A(k,l)",
        "X(i,k) = A(i,j) A(j,k) - A(k,i)",
        "A(i,j) A(j,k) A(k,l) A(l,m)",
        " ".join(f"A(n{k},n{k + 1})" for k in range(210)),
    ],
    ids=lambda text: text[:30],
)
def test_pictures_of_odd_networks(text, tmp_path):
    pytest.importorskip("matplotlib")
    ff.plan(text, Spec((9, 9), 12)).report.plot(tmp_path / "plan.svg")
    assert "<svg" in (tmp_path / "plan.svg").read_text()


def test_a_picture_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        ff.plan("ij,jk", Spec((4, 4)), Spec((4, 4))).report.plot()


@pytest.mark.parametrize("fusion", ["cheapest", "never"])
def test_the_peak_covers_every_stored_step(fusion):
    rng = np.random.default_rng(0)
    tensor = ff.SparseTensor.from_coo(rng.integers(1000, size=(5, 100_000)), 1.0, (1000,) * 5)
    operands = [tensor, *(rng.random((1000, 16)) for _ in range(4))]
    with overriding(fusion=fusion):
        figures = ff.plan("abcde,bz,cz,dz,ez->az", *operands).report.to_dict()
    stored = [step for step in figures["steps"] if step["method"] not in ("fused", "joined")]
    assert figures["peak_bytes"] >= 8 * max(step["nnz"] for step in stored)
