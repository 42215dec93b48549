import bz2
import errno
import gzip
import io
import lzma
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fiberfuse.errors import FormatError, MemoryLimitError, OperandTypeError
from fiberfuse.formats import stretches
from fiberfuse.formats.files import load, paths, read_fcidump, save
from fiberfuse.formats.tensor import SparseTensor

SPARSE_SUFFIXES = [".tns", ".tns.gz", ".mtx", ".TTX.gz", ".tns.bz2", ".mtx.XZ", ".npz", ".csf"]
DTYPES = ["?", "i1", "i8", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def hard_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([True, False])
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    info = np.finfo(dtype)
    special = [0.1, 1 / 3, -0.0, 0, np.inf, -np.inf, np.nan, -np.nan]
    return np.array([*special, info.max, info.smallest_subnormal], info.dtype).view(dtype)


def assert_identical(found, tensor):
    assert (found.shape, found.dtype) == (tensor.shape, tensor.dtype)
    assert_array_equal(found.coords, tensor.coords)
    assert found.data.tobytes() == tensor.data.tobytes()


def small(**layout):
    return SparseTensor.from_coo([[0, 1, 1], [2, 0, 1]], [1.5, -2, 3], (2, 3), **layout)


@pytest.mark.parametrize("suffix", SPARSE_SUFFIXES)
def test_every_bit_of_every_dtype_survives(tmp_path, suffix):
    for values in map(hard_values, DTYPES):
        tensor = SparseTensor.from_coo([range(len(values))] * 2, values, (12, 12))
        save(tmp_path / f"t{suffix}", tensor)
        assert_identical(load(tmp_path / f"t{suffix}"), tensor)


@pytest.mark.parametrize("suffix", SPARSE_SUFFIXES)
def test_every_shape_survives(tmp_path, suffix):
    for coords, shape in [
        (np.empty((0, 1), int), ()),
        (np.empty((0, 0), int), ()),
        ([[], []], (0, 3)),
        ([[], [], []], (2, 2, 2)),
        ([[1, 2]], (3,)),
        ([[2**31 - 1], [0]], (2**31, 1)),
        ([[2**63 - 2], [5], [0]], (2**63 - 1, 2**40, 1)),
    ]:
        tensor = SparseTensor.from_coo(coords, np.arange(np.shape(coords)[1]) * 1.0, shape)
        save(tmp_path / f"t{suffix}", tensor)
        assert_identical(load(tmp_path / f"t{suffix}"), tensor)


@pytest.mark.parametrize("suffix", [*SPARSE_SUFFIXES, ".npy"])
def test_any_layout_and_dense_arrays_can_be_saved(tmp_path, suffix):
    dense = small().todense()
    for tensor in (small(layout="csc"), small(layout="coo"), np.asfortranarray(dense, ">f8")):
        save(str(tmp_path / f"t{suffix}"), tensor)
        assert_array_equal(load(tmp_path / f"t{suffix}").todense(), dense, strict=True)


def test_a_tns_states_only_what_its_entries_do_not_imply(tmp_path):
    path = tmp_path / "t.tns"
    save(path, small())
    assert path.read_text() == "1 3 1.5\n2 1 -2.0\n2 2 3.0\n"
    save(path, SparseTensor.from_coo([[0], [1]], [7], (4, 4)))
    assert np.loadtxt(path).tolist() == [1, 2, 7]


@pytest.mark.filterwarnings("ignore:The default value for `spmatrix`:DeprecationWarning")
@pytest.mark.parametrize("dtype", DTYPES)
def test_scipy_reads_what_we_write(tmp_path, dtype):
    mmread, sparse = pytest.importorskip("scipy.io").mmread, pytest.importorskip("scipy.sparse")
    values = hard_values(dtype)
    tensor = SparseTensor.from_coo([range(len(values))] * 2, values, (12, 12))
    save(tmp_path / "t.mtx.gz", tensor)
    assert_array_equal(mmread(tmp_path / "t.mtx.gz").data, values)
    if dtype != "f2":  # SciPy has no float16.
        save(tmp_path / "t.npz", tensor)
        assert_array_equal(sparse.load_npz(tmp_path / "t.npz").data, values, strict=True)


def test_pydata_sparse_reads_what_we_write(tmp_path):
    sparse = pytest.importorskip("sparse")
    save(tmp_path / "t.npz", small(layout="csc"))
    found = sparse.load_npz(tmp_path / "t.npz")
    assert_array_equal(found.coords, small().coords)
    assert_array_equal(found.todense(), small().todense())


def test_a_csf_file_is_the_bytes_and_can_be_mapped(tmp_path):
    path = tmp_path / "t.csf"
    save(path, small())
    assert path.read_bytes() == small().to_bytes()
    assert load(path).data.flags.writeable
    mapped = load(path, mmap=True)
    assert not mapped.data.flags.writeable
    save(path, mapped * 2)
    assert_identical(mapped, small())
    assert_identical(load(path, mmap=True), small() * 2)


@pytest.mark.parametrize("suffix", [".csf", ".npy", ".npz"])
def test_binary_files_do_not_depend_on_the_stretch(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(stretches, "STRETCH", 7)
    path, cube = tmp_path / f"t{suffix}", np.arange(60.0).reshape(3, 4, 5)
    for array in (cube, cube.T, cube.astype(">f8")[::-1, ::2]):
        save(path, array)
        assert_array_equal(load(path).todense(), array)
        if suffix == ".npy":
            assert_array_equal(np.load(path), array, strict=True)


@pytest.mark.parametrize("suffix", [*SPARSE_SUFFIXES, ".npy"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, suffix, fault):
    class Failing(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > 12:
                raise fault
            return super().write(content)

    path = tmp_path / f"t{suffix}"
    save(path, small())
    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(paths, "open", Failing, raising=False)
        save(path, small() * 2)
    assert os.listdir(tmp_path) == [path.name]
    assert_identical(load(path), small())


def test_a_pipe_is_neither_read_nor_replaced(tmp_path):
    path = tmp_path / "t.tns"
    os.mkfifo(path)
    for call in (load, read_fcidump, lambda path: save(path, small())):
        with pytest.raises(FormatError, match="not a regular file"):
            call(path)
    assert path.is_fifo()


def test_saving_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target.tns", tmp_path / "link.tns"
    target.touch(0o600)
    link.symlink_to(target)
    save(link, small())
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert_identical(load(target), small())


@pytest.mark.parametrize("suffix", [".tns", ".mtx.gz", ".npz", ".npy", ".csf"])
def test_a_file_that_is_not_writable_stays(tmp_path, monkeypatch, suffix):
    target, link = tmp_path / f"target{suffix}", tmp_path / f"link{suffix}"
    target.write_text("old")
    link.symlink_to(target)
    target.chmod(0o444)
    for path in (target, link):
        with pytest.raises(PermissionError, match=path.name):
            save(path, small())
    target.chmod(0o644)
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # as if it were another user's
    with pytest.raises(PermissionError):
        save(target, small())
    assert (target.read_text(), len(os.listdir(tmp_path))) == ("old", 2)


def test_a_complex_tns_needs_no_comment_and_the_old_form_is_read(written):
    tensor = SparseTensor.from_coo([[0, 1], [1, 2]], [3 + 5j, 2 - 7j], (2, 3))
    path = written("t.tns", "# dtype: complex128\n1 2 3.0 5.0\n2 3 2.0 -7.0\n")
    assert_identical(load(path), tensor)
    save(path, tensor)
    body = path.read_text().partition("\n")[2]
    assert body == "1 2 (3.0,5.0)\n2 3 (2.0,-7.0)\n"
    assert_identical(load(written("bare.tns", body)), tensor)


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_text_is_what_the_library_packs_and_damage_is_named(tmp_path, suffix, codec):
    path, text = tmp_path / f"t.tns{suffix}", b"1 3 1.5\n2 1 -2.0\n2 2 3.0\n"
    save(path, small())
    packed = path.read_bytes()
    assert codec.decompress(packed) == text
    path.write_bytes(
        codec.compress(text[:10]) + codec.compress(text[10:])
    )  # as parallel packers do
    assert_identical(load(path), small())
    for damaged in (text, packed[:-9], packed[:20] + bytes(9) + packed[29:]):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match=f"t.tns{suffix}: cannot be unpacked"):
            load(path)


def test_what_cannot_be_saved(tmp_path):
    with pytest.raises(FormatError, match="suffix"):
        save(tmp_path / "t.txt", small())
    with pytest.raises(FormatError, match="gzipped"):
        save(tmp_path / "t.npz.gz", small())
    with pytest.raises(OperandTypeError, match="path"):
        save(small(), "t.tns")
    with pytest.raises(FileNotFoundError, match=r"t\.tns"):
        save(tmp_path / "missing" / "t.tns", small())
    with pytest.raises(MemoryLimitError, match="todense"):
        save(tmp_path / "t.npy", SparseTensor.from_coo([[0], [0]], [1.0], (10**5, 10**5)))
    assert not os.listdir(tmp_path)
