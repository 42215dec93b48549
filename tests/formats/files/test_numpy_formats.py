import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import load

DENSE = np.random.default_rng(0).integers(-1, 2, (4, 6)) * np.float32(1.5)
CSR = {"format": b"csr", "shape": [2, 3], "indptr": [0, 1, 2], "indices": [2, 0], "data": [5, 7]}


@pytest.mark.parametrize("kind", ["coo", "csr", "csc", "bsr", "dia"])
def test_scipy_archives(tmp_path, kind):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.bsr_array(DENSE, blocksize=(2, 3)).asformat(kind)
    sparse.save_npz(tmp_path / "t.npz", matrix, compressed=kind != "csr")
    assert_array_equal(load(tmp_path / "t.npz").todense(), DENSE, strict=True)


def test_pydata_archives(tmp_path):
    sparse = pytest.importorskip("sparse")
    cube = DENSE.reshape(4, 3, 2)
    sparse.save_npz(
        tmp_path / "t.npz",
        sparse.COO(
            np.array(cube.nonzero()), cube[cube != 0], cube.shape, sorted=True, has_duplicates=False
        ),
    )
    assert_array_equal(load(tmp_path / "t.npz").todense(), cube, strict=True)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        (CSR, [[0, 0, 5], [7, 0, 0]]),
        (CSR | {"shape": [3], "indptr": [0, 2]}, [7, 0, 5]),
        ({"shape": [1, 1, 2], "coords": [[0], [0], [1]], "data": [4]}, [[[0, 4]]]),
        (CSR | {"shape": [2, 2, 2], "compressed_axes": [1]}, [[[0, 0], [7, 0]], [[5, 0], [0, 0]]]),
        ({"shape": [2], "indices": [1], "data": [4], "compressed_axes": None}, [0, 4]),
    ],
)
def test_archives_of_other_orders_and_releases(tmp_path, arrays, expected):
    np.savez(tmp_path / "t.npz", **arrays)
    assert load(tmp_path / "t.npz").todense().tolist() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": np.array([5, None])}, "'data' holds pickled objects"),
        ({"data": ["a", "b"]}, "not supported"),
        ({"fill_value": np.nan}, "fill value nan"),
        ({"format": "lil"}, "format 'lil'"),
        ({"coords": np.empty((2**62, 0), "i1")}, "coords"),
        ({"indptr": [0, 2, 1]}, "indptr"),
        ({"indptr": [0, 1, 10**15]}, "indptr"),
        ({"shape": [10**15, 3]}, "indptr"),
        ({"indices": [3, 0]}, "coordinate 3"),
        ({"indices": [0.5, 0]}, "integers"),
        ({"format": "coo"}, "no array 'row'"),
        ({"compressed_axes": [0, 0]}, "compressed_axes"),
        ({"format": "bsr", "data": np.ones((2, 1, 2))}, "do not tile"),
    ],
)
def test_faulty_archives(tmp_path, change, message):
    np.savez(tmp_path / "t.npz", **CSR | change)
    with pytest.raises(FormatError, match=message):
        load(tmp_path / "t.npz")


def test_headers_that_claim_more_than_the_file_holds(written, tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<i8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "t.npz", "w") as archive:
        archive.writestr("shape.npy", header.getvalue())
    for path in (written("t.npy", header.getvalue()), tmp_path / "t.npz"):
        with pytest.raises(FormatError, match=r"announces 8,000,000,000,000,000 bytes .* holds 0"):
            load(path)


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.csf"])
def test_empty_files(written, name):
    with pytest.raises(FormatError, match=name):
        load(written(name, b""), mmap=name == "t.csf")


@pytest.mark.parametrize(("descr", "extent"), [("|V0", -1), ("|S0", 2**62), ("<f8", -1)])
def test_impossible_headers(written, descr, extent):
    stream = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": (extent,)}
    np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(FormatError, match="impossible"):
        load(written("t.npy", stream.getvalue() + bytes(8)))
