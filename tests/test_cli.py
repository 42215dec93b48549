"""The command line, in this process and as a program."""

import json
import subprocess
import sys

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse import cli

AMPLITUDES = "T(a,c)T(b,d)H(c,d,e,f)"
A = np.array([[1.0, 0, 2], [0, 0, 3], [4, 0, 5]])
B = np.array([[0.0, 1, 0], [7, 0, 0], [0, 2, 6]])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command that must succeed, or fail with `status`, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    ff.save("a.tns", A)
    ff.save("b.npz", B)
    (tmp_path / "zero.tns").write_text("0 0 1.5\n1 2 2.5\n")
    (tmp_path / "bad.tns").write_text("1 1 1.0\n2 x 2.0\n")

    def run(*arguments, status=0):
        assert cli.main(arguments) == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        return err if status else out

    return run


def test_plan_prints_the_report(run):
    specs = ff.TensorSpec((16, 16), 25), ff.TensorSpec((16,) * 4, 500)
    report = ff.plan(AMPLITUDES, *specs, memory_limit="1GB").report
    arguments = "plan", AMPLITUDES, "H=16x16x16x16:500", "--memory-limit", "1GB", "T=16x16:25"
    assert run(*arguments) == f"{report}\n"
    figures = json.loads(run(*arguments, "--json"))
    assert figures == report.to_dict()
    assert {"multiplies", "output_nnz", "peak_bytes"} < figures.keys()


def test_plan_mixes_files_and_specs_by_position(run):
    figures = json.loads(
        run("plan", "ij,jk,kl->il", "a.tns", "3x1000000:1e3", "1000000x4", "--json")
    )
    operands = [(x["shape"], x["nnz"], x["dense"]) for x in figures["operands"]]
    assert operands == [([3, 3], 5, False), ([3, 10**6], 1000, False), ([10**6, 4], 4e6, True)]


def test_plan_draws(run, tmp_path):
    pytest.importorskip("matplotlib")
    json.loads(run("plan", "ij,jk", "a.tns", "b.npz", "--plot", "plan.png", "--json"))
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    assert "xyz" in run("plan", "ij,jk", "a.tns", "b.npz", "--plot", "plan.xyz", status=1)


@pytest.mark.parametrize(
    "arguments",
    [
        ["X(i,k) = A(i,j) B(j,k)", "B=b.npz", "A=a.tns"],
        ["A'(i,j) B†(j,k)", "B†=b.npz", "A'=a.tns"],
        ["out(i,j) threads(j,k)", "out=a.tns", "threads=b.npz", "--threads", "2"],
        ["ij,jk->ik", "a.tns", "b.npz", "--memory-limit", "100MB", "--optimize", "greedy"],
    ],
)
@pytest.mark.parametrize("output", ["x.tns", "x.npz"])
def test_contract_writes_the_result(run, arguments, output):
    assert run("contract", *arguments, "-o", output) == ""
    np.testing.assert_array_equal(ff.load(output).todense(), A @ B)


def test_contract_prints_or_saves_a_scalar(run):
    assert float(run("contract", "ij,ji", "a.tns", "b.npz")) == np.trace(A @ B)
    run("contract", "ij,ji", "a.tns", "b.npz", "-o", "x.npy")
    assert np.load("x.npy") == np.trace(A @ B)


def test_base_applies_to_text_files(run):
    assert float(run("contract", "ij,jk->", "zero.tns", "b.npz", "--base", "0")) == 1.5 + 2.5 * 8


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    asked = []
    monkeypatch.setattr(cli, "contract", lambda *_, progress, **__: asked.append(progress))
    run("contract", "ii", "a.tns")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run("contract", "ii", "a.tns")
    assert asked == [False, True]


def test_a_file_name_cannot_steer_the_terminal(run):
    ff.save("\x1b[2J.tns", A)
    assert run("info", "\x1b[2J.tns").startswith("\\x1b[2J.tns\n")
    assert "\\x1b[1J.tns" in run("info", "\x1b[1J.tns", status=1)


def test_info(run):
    first, second = run("info", "a.tns", "b.npz").split("b.npz\n")
    rows = dict(line.split(maxsplit=1) for line in first.splitlines()[1:])
    assert (rows["shape"], rows["nonzeros"], rows["dtype"]) == ("3x3", "5", "float64")
    assert float(rows["norm"]) == pytest.approx(np.linalg.norm(A))
    assert "nonzeros  4" in second


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "COMMAND"),
        (["multiply"], 2, "invalid choice"),
        (["plan", "ij"], 2, "required"),
        (["plan", "ij", "3x3", "--fast"], 2, "--fast"),
        (["plan", "ij", "3x3", "--threads", "many"], 2, "--threads"),
        (["plan", "A(i,j)", "A=3x3", "A=3x3"], 2, "twice"),
        (["contract", "ij,jk", "a.tns", "b.npz"], 2, "-o FILE"),
        (["plan", "A(i,j B(j,k)", "A=3x3", "B=3x3"], 1, "column"),
        (["plan", "A(i,j) B(j,k)", "A=3x3"], 1, "no operand is given for B"),
        (["plan", "A(i,j)", "A=3x3", "Z=3x3"], 1, "no tensor Z"),
        (["plan", "ij", "A=3x3"], 1, "by position"),
        (["plan", "ij,jk", "3x4:2", "5x6:2"], 1, "extent 4"),
        (["plan", "ij,jk", "a.tns", "5x6:2"], 1, "'# shape: "),
        (["plan", "ij", "3x3:10"], 1, "from 0 to 9"),
        (["plan", "ij", "3x3:1e999"], 1, "from 0 to 9"),
        (["plan", "ij", "3x:2"], 1, "SHAPE:NNZ"),
        (["plan", "ij", "3x3", "--memory-limit", "lots"], 1, "lots"),
        (["plan", "ij", "3x3", "--threads", "0"], 1, "threads"),
        (["contract", "ii", "3x3:2"], 1, "no values"),
        (["contract", "ij", "a.tns", "-o", "x.doc"], 1, "suffix"),
        (["contract", "ij", "a.tns", "-o", "nowhere/x.tns"], 1, "no folder"),
        (["info", "missing.tns"], 1, "missing.tns: No such file"),
        (["info", "bad.tns"], 1, "line 2"),
        (["info", "zero.tns"], 1, "base"),
    ],
)
def test_errors_are_one_line(run, arguments, status, cause):
    (line,) = run(*arguments, status=status).splitlines()
    assert line.startswith("fiberfuse: error: ")
    assert cause in line


def test_as_a_program():
    command = [sys.executable, "-m", "fiberfuse", "plan", "ij,jk", "4x4"]
    done = subprocess.run([*command, "4x4", "--json"], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["multiplies"]) == (0, 64)
    failed = subprocess.run(command, capture_output=True, text=True)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)
