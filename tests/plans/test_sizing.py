"""What a report says of time, of scaling and of memory that is short."""

import re

import pytest

import fiberfuse as ff
from fiberfuse.errors import MemoryLimitError
from fiberfuse.reporting import timing, wording
from fiberfuse.reporting.speed import Speed
from fiberfuse.slicing import statements

Spec = ff.TensorSpec
RING = """
    W(m,b,e,j) = g(m,b,e,j) + t(j,n,f,b) g(m,n,e,f)
    r(i,j,a,b) = g(a,b,e,f) t(i,j,e,f) + P(i/j) t(i,m,a,e) W(m,b,e,j)
    energy = g(i,j,a,b) t(i,j,a,b)
"""


def ring(occupied=8, virtual=64, **options):
    """In four irreps of equal size."""
    o, v = ([n % 4 for n in range(count)] for count in (occupied, virtual))
    g, t = Spec.conserving([o + v] * 4, "xor"), Spec.conserving([o, o, v, v], "xor")
    spaces = {"mnij": slice(0, occupied), "abef": slice(occupied, occupied + virtual)}
    return ff.plan(RING, g=g, t=t, spaces=spaces, outputs=("r", "energy"), **options)


@pytest.fixture
def speed(monkeypatch):
    """Sets how many times slower than a usual machine this one is."""

    def slowed(times):
        usual = Speed(5e-11 * times, 1e-9 * times, 1e-9 * times)
        monkeypatch.setattr(timing, "machine_speed", lambda: usual)

    monkeypatch.setattr(timing, "core_count", lambda: 4)
    slowed(1)
    return slowed


def test_the_machine_bears_on_the_time_alone(speed):
    quick = ring(memory_limit="1GB")
    figures = quick.report.to_dict()
    speed(8)
    slow = ring(memory_limit="1GB")
    assert slow.path == quick.path
    times = {key: 8 * figures[key] for key in ("seconds", "first_seconds")}
    assert slow.report.to_dict() == figures | times
    assert slow.report.seconds < slow.report.first_seconds


def test_a_large_product_takes_its_multiplies_at_the_speed_of_blas_on_the_cores(speed):
    def seconds(threads, dtype=float):
        return ff.plan(
            "ij,jk", *[Spec((10**4,) * 2, None, dtype)] * 2, threads=threads
        ).report.seconds

    assert seconds(1) == pytest.approx(1e12 * 5e-11, rel=0.02)
    assert seconds(1) / 2 < seconds(2) < seconds(1) / 1.5
    assert seconds(64) == seconds(4)
    assert seconds(1, complex) == pytest.approx(4 * seconds(1), rel=0.02)


@pytest.mark.parametrize("occupied", [8, 64])
def test_terms_show_their_scaling_share_and_saving(speed, occupied):
    report = ring(occupied, memory_limit="100GB").report
    figures = report.to_dict()
    products = {x["text"]: x for x in figures["terms"] if x["multiplies"]}
    powers = [sorted(x["scaling"].split()) for x in products.values()]
    assert sorted(powers) == [["a²", "i²"], ["a³", "i³"], ["a³", "i³"], ["a⁴", "i²"]]
    assert figures["spaces"] == {"i": occupied, "a": 64}
    assert products["g(a,b,e,f) t(i,j,e,f)"]["sparsity_saving"] == 16
    assert {x["owner"] for x in products.values()} == {"W", "r", "energy"}
    sums = sum(step["share"] for step in figures["steps"] if step["term"] is None)
    assert sum(term["share"] for term in figures["terms"]) + sums == pytest.approx(1)
    assert max(step["held_bytes"] for step in figures["steps"]) == pytest.approx(report.peak_bytes)
    assert "16x" in str(report)


def test_permutations_save_multiplies_and_bytes():
    irreps, pairs = [n % 4 for n in range(64)], {(1, 0, 2, 3): -1, (0, 1, 3, 2): -1}
    text = "Y(i,j,a,b) = A(i,j,e,f) B(a,b,e,f); X(i,j,a,b) = Y(i,j,e,f) B(a,b,e,f)"
    specs = [Spec.conserving([irreps] * 4, "xor", symmetry=own) for own in (None, pairs)]
    plain, packed = (ff.plan(text, x, x, onto=x).report.to_dict() for x in specs)
    assert [x["symmetry_saving"] for x in plain["terms"] + packed["terms"]] == [1, 1, 8, 8]
    assert packed["multiplies"] == plain["multiplies"] / 8
    assert packed["steps"][0]["bytes"] < plain["steps"][0]["bytes"] / 2
    assert packed["outputs"][0]["bytes"] == packed["operands"][0]["bytes"] == 8 * specs[1].nnz


def test_without_spaces_equal_extents_scale_together():
    specs = Spec((5, 70, 9)), Spec((70, 70)), Spec((70, 5))
    figures = ff.plan("iaz,ab,bj->ij", *specs, optimize=[(0, 1), (0, 1)]).report.to_dict()
    assert (figures["terms"][0]["scaling"], figures["spaces"]) == ("i a²", {"i": 5, "a": 70})


def test_a_refused_job_shows_what_it_needs_and_what_is_to_blame():
    report = ring(memory_limit="100kB").report
    figures, result = report.to_dict(), 8 * 8**2 * 64**2 // 4
    memory = figures["memory"]
    assert memory["largest_kept"] == {"name": "r", "bytes": result}
    assert memory["least_bytes"] == result + 8
    assert report.peak_bytes == memory["whole_bytes"] == ring().report.peak_bytes
    assert figures["slices"] is None
    assert "'r'" in figures["refusal"]
    assert "r takes 524 kB" in str(report)


def test_a_long_program_of_long_terms_is_not_searched_for_slices(monkeypatch):
    monkeypatch.delattr(statements, "cut_to_fit")
    text = "s() = " + " + ".join(f"A{n}(i,j) B(j,k) C(k,i)" for n in range(90))
    specs = dict.fromkeys(["B", "C", *(f"A{n}" for n in range(90))], Spec((10**5, 10**5)))
    report = ff.plan(text, specs, memory_limit="1GB").report
    assert report.to_dict()["slices"]["count"] == 0
    assert "needed, but not worked out" in str(report)


def test_the_least_memory_parts_what_is_refused_from_what_runs():
    u = ff.SparseTensor.conserving([[0, 1] * 300], "xor") + 0
    text, given = "A(i,j) = u(i) u(j); B(i,j) = A(i,j) + A(j,i); X(i,j) = 2 B(i,j) u(j)", {"u": u}
    memory = ff.plan(text, given).report.to_dict()["memory"]
    assert memory["whole_bytes"] > 2 * memory["least_bytes"]
    with pytest.raises(MemoryLimitError):
        ff.contract(text, given, memory_limit=0.99 * memory["least_bytes"])
    assert ff.contract(text, given, memory_limit=1.4 * memory["least_bytes"]).nnz == 300**2


def test_the_picture_of_a_sliced_program_agrees_with_its_title(tmp_path):
    pytest.importorskip("matplotlib")
    report = ring(memory_limit="5MB").report
    whole = wording.size(report.to_dict()["slices"]["whole_peak_bytes"])
    figure = report.plot(tmp_path / "plan.png")
    assert f"{whole} at the peak in one piece" in figure.get_suptitle()
    terms, memory = figure.axes
    assert {f"peak: {whole}", "W", "r"} <= {text.get_text() for text in memory.texts}
    assert terms.get_yticklabels()[0].get_text() == "r:  g(a,b,e,f) t(i,j,e,f)"
    drawn = [
        text.get_text() for axes in figure.axes for text in axes.texts + axes.get_yticklabels()
    ]
    assert not re.search("tmp|part", " ".join(drawn))


def test_made_up_names_are_explained_and_the_users_own_are_not(tmp_path):
    pytest.importorskip("matplotlib")
    report = ff.plan("ij,jk,kl", *[Spec((4, 4))] * 3).report
    assert "op0 is the first operand" in report.plot(tmp_path / "plan.png").get_supxlabel()
    assert "tmpN is the result of step N" in str(report)
    assert "first operand" not in str(ff.plan("op0(i,j) B(j,k)", *[Spec((4, 4))] * 2).report)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(2.34e-5, "23 us"), (0.5678, "570 ms"), (99, "99 s"), (400, "6.7 min"), (4e9, "130 years")],
)
def test_estimated_times_have_two_digits(seconds, text):
    assert wording.rough_duration(seconds) == text
