import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fiberfuse.errors import FormatError, OptionError
from fiberfuse.formats.files import load

MATRIX = [[0, 150, 0], [-2, 0, 0.25]]
BANNER = "%%MatrixMarket matrix coordinate real general\n"

SPELLINGS = {
    "plain.tns": "1 2 150\n2 1 -2\n2 3 .25",
    "unsorted and repeated.tns": "2 3   .25\n1 2 100\n2 1 -2\n1 2 50\n",
    "WINDOWS.TNS": "\ufeff# note\r\n\r\n1\t2\t+150.\r\n \t\r\n2 1 -2 # x\r\n%\r\n2 3 .25\r\n\r\n",
    "latin-1 comment.tns": b"# \xe9\n1 2 150\n2 1 -2\n2 3 .25",
    "fortran.tns": "1 2 1.5D+02\n2 1 -2d0\n2 3 0.25+000\n",
    "savetxt.tns": "1.0e+00 2.0e+00 1.5e+02\n2.0e+00 1.0e+00 -2\n2 3 .25\n",
    "extended.tns": "; extended FROSTT format\n2 3\n2 3\n1 2 150\n2 1 -2\n2 3 .25\n",
    "parti.tns": "2\n2 3\n1 2 150\n2 1 -2\n2 3 .25\n",
    "toolbox.tns": "sptensor\n2\n2 3\n3\n1 2 150\n2 1 -2\n2 3 .25\n",
    "packed.Tns.GZ": "1 2 150\n2 1 -2\n2 3 .25\n",
    "plain.mtx": BANNER + "% note\n\n 2 3 3\n1 2 1.5D+02\n\n2 1 -2\n% note\n2 3 .25\n",
    "loose.mtx.gz": "\ufeff%matrixmarket MATRIX Coordinate double\r\n"
    "2 3 3\r\n1 2 150\r\n2 1 -2\r\n2 3 .25",
    "array.mtx": "%%MatrixMarket matrix array real general\n2 3\n0\n-2\n150\n0\n0\n.25\n",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(written, name):
    tensor = load(written(name, SPELLINGS[name]))
    assert_array_equal(tensor.todense(), np.array(MATRIX), strict=True)
    assert tensor.nnz == 3


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("2 5\n3 4\n1 7\n", {}, [7.0, 5, 4]),
        ("2 5\n3 4\n", {}, [0.0, 5, 4]),
        ("1 1\n3\n2 5\n", {}, [0.0, 5, 0]),
        ("3 0\n1 1 2\n", {}, [[[0.0, 0]]]),
        ("# extended FROSTT\n2 0\n1 2\n", {}, [[0.0, 0]]),
        ("2 0\n1 2\n", {"shape": (1, 2)}, [[0.0, 0]]),
        ("2 0\n1 2\n", {"shape": (2,)}, [2.0, 0]),
        ("2 1\n1 2\n1 2 (1.5,-2)\n", {}, [[0, 1.5 - 2j]]),
        ("0 1 5\n", {"base": 0}, [[0.0, 5]]),
        ("0 1 5\n", {"base": (0, 1)}, [[5.0]]),
        ("1 9007199254740993\n", {"dtype": np.int64}, [2**53 + 1]),
        ("1 1 2\n", {"dtype": complex}, [[2 + 0j]]),
        ("1 2 (3,-1)\n", {}, [[0, 3 - 1j]]),
        ("1 2 3 # at (1,2)\n", {}, [[0, 3.0]]),
        ("2 3 -1\n", {"dtype": "c8", "shape": (2,)}, np.array([0, 3 - 1j], "c8")),
        ("1 0.5\n1 -0.5\n2 0\n", {"dtype": bool}, [True, False]),
        ("# dtype: int64\n1 100\n", {"dtype": "i1"}, np.array([100], "i1")),
        ("", {"shape": (2,)}, [0.0, 0]),
    ],
)
def test_tns_headers_and_options(written, text, options, expected):
    tensor = load(written("t.tns", text), **options)
    assert_array_equal(tensor.todense(), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("# dtype: int64\n1 300\n", "i1", "line 2: .*fits int8"),
        ("# dtype: float32\n1 2.5\n", "i4", "line 2: .*fits int32"),
        ("1 1e99\n", "f4", "line 1: .*too large for float32"),
        ("1 (1,2)\n", "f8", "complex values"),
    ],
)
def test_values_that_do_not_fit_the_dtype_asked_for(written, text, dtype, message):
    with pytest.raises(FormatError, match=message):
        load(written("t.tns", text), dtype=dtype)


def test_a_large_index_stays_exact_beside_a_rare_spelling(written):
    tensor = load(written("t.tns", "9007199254740993 1.5-100\n"))
    assert (tensor.shape, tensor.data[0]) == ((2**53 + 1,), 1.5e-100)


@pytest.mark.parametrize(
    ("banner", "body", "expected"),
    [
        ("matrix coordinate pattern symmetric", "2 2 2\n2 1\n2 2", [[0.0, 1], [1, 1]]),
        ("matrix coordinate integer symmetric", "2 2 1\n1 2 3", [[0, 3], [3, 0]]),
        ("matrix coordinate integer skew-symmetric", "2 2 2\n2 1 3\n2 2 1", [[0, -3], [3, 1]]),
        ("matrix coordinate complex hermitian", "2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("matrix coordinate complex symmetric", "2 2 1\n2 1 1 2", [[0, 1 + 2j], [1 + 2j, 0]]),
        ("matrix coordinate real general", "1 2 0", [[0.0, 0]]),
        ("matrix array integer symmetric", "2 2\n1\n2\n3", [[1, 2], [2, 3]]),
        (
            "matrix array integer skew-symmetric",
            "3 3\n1\n2\n3",
            [[0, -1, -2], [1, 0, -3], [2, 3, 0]],
        ),
        ("matrix array complex hermitian", "2 2\n1 0\n0 1\n0 0", [[1, -1j], [1j, 0]]),
        ("tensor coordinate real general", "1 2 2 1\n1 2 1 5", [[[0.0, 0], [5, 0]]]),
        ("tensor array integer general", "1 2 2\n1\n2\n3\n4", [[[1, 3], [2, 4]]]),
        ("tensor array real general", "2 0", np.zeros((2, 0))),
        ("vector coordinate real general", "3 1\n2 5", [0.0, 5, 0]),
        ("vector coordinate real general", "2\n1 4\n2 5", [4.0, 5]),
    ],
)
def test_matrix_market_kinds(written, banner, body, expected):
    tensor = load(written("t.ttx", f"%%MatrixMarket {banner}\n{body}\n"))
    assert_array_equal(tensor.todense(), np.array(expected), strict=True)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("dense", [False, True])
def test_what_scipy_writes(tmp_path, symmetry, dense):
    io, sparse = pytest.importorskip("scipy.io"), pytest.importorskip("scipy.sparse")
    a = np.random.default_rng(0).integers(-1, 2, (4, 4, 2)) @ [0.5, 1j]
    a += {"general": 0, "symmetric": a.T, "skew-symmetric": -a.T, "hermitian": a.conj().T}[symmetry]
    io.mmwrite(tmp_path / "a.mtx", a if dense else sparse.coo_array(a), symmetry=symmetry)
    assert_array_equal(load(tmp_path / "a.mtx").todense(), a)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.tns", "# c\n1 1 2\n\n1 0 3\n", r"line 4: index 0.*base=0.*base=\(1, 0\)"),
        ("t.tns", "1 1 2\n-1 1 3\n", "line 2: an index is negative"),
        ("t.tns", "1 1 2\n1 1\n", "line 2: expected 3 .*fields, found 2"),
        ("t.tns", "1 1 2\n1 1.5 2\n", "line 2: field 2 is not an integer"),
        ("t.tns", "1 1 2\n1 1 1,5\n", "line 2: field 3 is not a number"),
        ("t.tns", "1 1 2\n1 1 50%\n", "line 2: field 3"),
        ("t.tns", "1 99999999999999999999 2\n", "line 1: field 2"),
        ("t.tns", "# dtype: float16\n1 1e9\n", "line 2: .*too large for float16"),
        ("t.tns", "1,1,2\n", "line 1: .*separated by blanks"),
        ("t.tns", "1 " * 70, "1 to 64 indices"),
        ("t.tns", "3 2\n2 2 2\n1 1 1 1\n", "line 1: announces 2 entries, but the file has 1"),
        ("t.tns", "3 1\n2 2 2\n1 3 1 1\n", "line 3: the index in field 2 lies outside"),
        ("t.tns", "3 1\n2 2 2 2\n", "line 2: line 1 reads as a header"),
        ("t.tns", "2 0\n1 2\n", "either .* shape="),
        ("t.tns", "# nothing\n", "no entries"),
        ("t.tns", "1 1 2\n".encode("utf-16"), "not ASCII or UTF-8"),
        ("t.mtx", "", "is empty"),
        ("t.mtx", "2 2 1\n1 1 1\n", "line 1: expected the banner"),
        ("t.mtx", BANNER.replace("real", "rational"), "not rational"),
        ("t.mtx", BANNER, "ends before"),
        ("t.mtx", BANNER + "2 2\n", "line 2: expected the shape and the number"),
        ("t.mtx", BANNER + "2 2 1\n1 1 1\n%\n2 2 1\n", "line 5: line 2 announces 1 entries"),
        ("t.mtx", BANNER + f"2 2 {10**18}\n1 1 1\n", "line 2: announces"),
        ("t.mtx", BANNER + f"2 {2**63} 0\n", "line 2: expected"),
        ("t.mtx", BANNER + "2 2 1\n0 1 1\n", "line 3: .*base=0"),
        ("t.mtx", f"%%MatrixMarket matrix array real symmetric\n{10**9} {10**9}\n1\n", "announces"),
        ("t.mtx", BANNER.replace("general", "symmetric") + "2 3 0\n", "square"),
        (
            "t.mtx",
            BANNER.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n",
            "line 4: .*both",
        ),
    ],
)
def test_faults_name_the_file_and_the_line(written, name, text, message):
    with pytest.raises(FormatError, match=f"{name}: .*{message}"):
        load(written(name, text))


@pytest.mark.parametrize(("last", "message"), [("1 0 1", "index 0"), ("1 x 1", "field 2")])
def test_line_numbers_hold_deep_in_a_file(written, last, message):
    path = written("t.tns.gz", "1 2 0.5\n\n# comment\n" * 40_000 + last)
    with pytest.raises(FormatError, match=f"line 120001: {message}"):
        load(path)


def test_damaged_gzip(written):
    path = written("t.tns.gz", "1 1 1\n" * 100)
    for content in (path.read_bytes()[:-9], b"1 1 1\n"):
        path.write_bytes(content)
        with pytest.raises(FormatError, match="gzip"):
            load(path)


@pytest.mark.parametrize("options", [{"base": 2}, {"base": (0, 1, 1)}, {"mmap": True}])
def test_options_that_do_not_fit(written, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        load(written("t.tns", "1 1 1\n"), **options)
