"""Programs on the command line: @FILE, spaces, several outputs, and the TOML file of specs."""

import json
from pathlib import Path

import numpy as np
import pytest

import fiberfuse as ff
from fiberfuse import cli

DATA = Path(__file__).parents[1] / "examples" / "data"
F = np.arange(25.0).reshape(5, 5)
PROGRAM = "# blocks of F\nX(i,j) = F(i,a) F(a,j)\ntrace = X(i,i)\nY(a,i) = 2 F(a,i)\n"
SPACES = "--space", "ij=0:2", "--space", "a=2:"
ORBITALS = "[orbitals]\nij = [2, 1]\nab = [3, 0, 2]\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ff.save("f.npy", F)
    Path("program.txt").write_text(PROGRAM, "utf-8-sig", newline="\r\n")

    def run(*arguments, status=0):
        assert cli.main(arguments) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def planned(run, expression, toml, *more):
    Path("specs.toml").write_text(toml)
    return json.loads(run("plan", expression, "--specs", "specs.toml", "--json", *more))


@pytest.mark.parametrize(
    "files", [("x.npy", "y.npy"), ("Y=y.npy", "X=x.npy"), ("Y=y.npy", "x.npy")], ids=" ".join
)
def test_several_results_go_to_their_files_and_scalars_are_printed(run, files):
    targets = [word for file in files for word in ("-o", file)]
    printed = run(
        "contract", "@program.txt", "F=f.npy", *SPACES, "--outputs", "X,trace,Y", *targets
    )
    X = F[:2, 2:] @ F[2:, :2]
    assert printed == f"trace = {np.trace(X)}\n"
    np.testing.assert_array_equal(np.load("x.npy"), X)
    np.testing.assert_array_equal(np.load("y.npy"), 2 * F[2:, :2])


def test_plan_takes_spaces_and_outputs(run):
    arguments = "@program.txt", "5x5", *SPACES, "--outputs", "Y,X", "--json"
    outputs = json.loads(run("plan", *arguments))["outputs"]
    assert [(x["name"], x["shape"]) for x in outputs] == [("Y", [3, 2]), ("X", [2, 2])]


@pytest.mark.parametrize("spin", [False, True])
def test_specs_have_the_entries_that_their_labels_allow(run, spin):
    toml = f"""spin = {str(spin).lower()}
        {ORBITALS}
        [tensors]
        g = "pqrs"
        u = {{ indices = "i,a", irrep = 3 }}
        t = {{ indices = "ijab", antisymmetric = ["ij"], symmetry = {{ ijba = 1 }} }}
        r = {{ indices = "ijab", antisymmetric = ["ij"] }}
    """
    figures = planned(run, "r(i,j,a,b) = g(i,j,a,b) + t(i,j,a,b) u(i,a)", toml)
    spins = (1, -1) if spin else (0,)
    occupied, virtual = (
        [(x, s) for s in spins for x in own] for own in ([0, 0, 1], [0, 0, 0, 2, 2])
    )

    def allowed(*modes, total=0):
        irreps, turns = (np.ix_(*[[x[k] for x in mode] for mode in modes]) for k in (0, 1))
        half, irrep = len(modes) // 2, np.bitwise_xor.reduce(np.broadcast_arrays(*irreps))
        return (irrep == total) & (sum(turns[:half]) == sum(turns[half:]))

    i, j, a, b = allowed(occupied, occupied, virtual, virtual).nonzero()
    assert {x["name"]: x["nnz"] for x in figures["operands"]} == {
        "g": allowed(*[occupied + virtual] * 4).sum(),
        "t": np.count_nonzero((i < j) & (a <= b)),
        "u": allowed(occupied, virtual, total=3).sum(),
    }
    assert {x["name"]: x["nnz"] for x in figures["outputs"]} == {"r": np.count_nonzero(i < j)}


def test_an_operand_takes_the_place_of_its_spec(run):
    figures = planned(run, "A(p,q) B(q,r)", ORBITALS + '[tensors]\nA = "pq"\nB = "pq"', "B=8x3:5")
    assert [x["nnz"] for x in figures["operands"]] == [25 + 1 + 4, 5]


def test_the_command_of_the_manual(run):
    files = f"@{DATA / 'ccsd.txt'}", "--specs", str(DATA / "ccsd.toml")
    printed = run("plan", *files, "--outputs", "r1,r2,energy", "--memory-limit", "10TB")
    assert "80x80x800x800" in printed
    assert "i² a⁴" in printed


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[orbitals\n", "line 1"),
        ("spins = true", "spins: no such key"),
        ('spin = "yes"', "spin: must be true or false"),
        ('rule = "and"', "rule: must be"),
        ('dtype = "real"', "dtype: "),
        ("", "orbitals: must be a table, but is missing"),
        ("[orbitals]\nij = [1, -2]", "orbitals.ij: must list"),
        ("[orbitals]\nij = [1.5]", "orbitals.ij: must list"),
        ("[orbitals]\nij = [99999999999]", "orbitals.ij: must list"),
        ("[orbitals]\nij = [1]\njk = [1]", "orbitals.jk: index j is in an earlier space"),
        (ORBITALS, "tensors: must be a table"),
        *[
            (f"{head}\n{ORBITALS}[tensors]\nt = {entry}", f"tensors.t{cause}")
            for head, entry, cause in [
                ("", "4", ".indices: must be a string"),
                ("", '"iia"', ".indices: 'iia' repeats"),
                ("", '"ik"', ".indices: k is in no space"),
                ("", '{ indices = "ij", antisymetric = ["ij"] }', ".antisymetric: no such key"),
                ("", '{ indices = "ij", antisymmetric = "ij" }', ".antisymmetric: must be a list"),
                ("", '{ indices = "ij", antisymmetric = ["ik"] }', ".antisymmetric: k is not"),
                ("", '{ indices = "ia", antisymmetric = ["ia"] }', ".antisymmetric: i and a are"),
                ("", '{ indices = "ij", symmetry = { j = 1 } }', ".symmetry: 'j' must have all"),
                ("", '{ indices = "ij", symmetry = { ji = 2 } }', ".symmetry: the sign of"),
                ("", '{ indices = "ij", antisymmetric = ["ij"], symmetry = { ji = 1 } }', ": one"),
                ("", '{ indices = "ij", signs = [1] }', ".signs: must have"),
                ("", '{ indices = "ij", irrep = "B1" }', ".irrep: must be an integer"),
                ("spin = true", '"ija"', ".signs: a tensor of odd order"),
                (
                    "spin = true",
                    '{ indices = "ijab", antisymmetric = ["ij"], signs = [1, -1, 1, -1] }',
                    ": the labels break",
                ),
            ]
        ],
    ],
)
def test_a_fault_in_the_specs_names_its_key(run, toml, cause):
    Path("specs.toml").write_text(toml)
    (line,) = run("plan", "t(i,j)", "--specs", "specs.toml", status=1).splitlines()
    assert line.startswith("fiberfuse: error: specs.toml: ")
    assert cause in line


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["plan", "@missing.txt", "3x3"], 1, "missing.txt: No such file"),
        (["plan", "@f.npy", "3x3"], 1, "f.npy: 'utf-8' codec"),
        (["plan", "@program.txt", "5x5", "--space", "ij=0-2"], 2, "like ijk=0:80"),
        (["plan", "@program.txt", "5x5", *SPACES, "--space", "ij=0:3"], 2, "twice"),
        (["plan", "@program.txt", "5x5", "--outputs", "Z"], 1, "assigns only X, trace, Y"),
        (["plan", "r(i,j) = P(i,j) F(i,j)", "F=5x5"], 1, "operator is P(i/j)"),
        (["contract", "@program.txt", "f.npy", "--outputs", "X,Y", "-o", "x.npy"], 2, "Y is not"),
        (["contract", "@program.txt", "f.npy", "-o", "x.npy", "-o", "y.npy"], 2, "more files"),
        (["contract", "@program.txt", "f.npy", "--outputs", "X,Y", "-o", "Z=z.npy"], 2, "result Z"),
        (["contract", "@program.txt", "f.npy", "--outputs", "X,Y", *["-o", "x.npy"] * 2], 2, "one"),
    ],
)
def test_errors_name_their_cause(run, arguments, status, cause):
    (line,) = run(*arguments, status=status).splitlines()
    assert cause in line


def test_a_fault_in_a_file_of_equations_names_its_line(run):
    Path("bad.txt").write_text("X(i) = F(i,i)\nY(i) = X(i) )\n")
    printed = run("plan", "@bad.txt", "5x5", status=1)
    assert "bad.txt: " in printed
    assert "line 2, column 13" in printed
