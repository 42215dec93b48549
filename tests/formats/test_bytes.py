import itertools
import mmap
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensor_cases import (
    DTYPES,
    assert_canonical,
    assert_holds,
    assert_identical,
    patched,
    random_pairs,
)

from fiberfuse.errors import FormatError, OperandTypeError
from fiberfuse.formats.encoding import encode
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.kernels.index.levels import find_bad_fiber

from_bytes, to_bytes = SparseTensor.from_bytes, SparseTensor.to_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = {
    "version1_levels.csf": SparseTensor.from_coo(
        [[0, 2, 2], [2**35, 1, 7], [0, 1, 0]],
        [1.5, -2j, 3],
        (3, 2**40, 2),
        layout=("dense", "compressed", "dense"),
    ),
    "version1_coo.csf": SparseTensor.from_coo(
        [[0, 2, 1], [3, 0, 3]], np.array([7, -8, 9], "i2"), (3, 4), layout="coo", mode_order=(1, 0)
    ),
}
# The header is 80 bytes. Then pos is at 128, crd at 192 and the values at 256.
CSR = SparseTensor.from_dense(np.array([[1, 0, 1], [0, 1, 0]], bool), layout="csr").to_bytes()
COO = from_bytes(CSR).with_layout("coo").to_bytes()


def stored_arrays(tensor):
    return [*tensor.pattern.arrays, tensor.data]


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trips(dtype):
    for _, array, tensor in random_pairs(DTYPES.index(dtype), 12, dtype):
        encoded = to_bytes(tensor)
        unaligned = memoryview(b"x" + encoded)[1:]
        copies = [from_bytes(encoded), from_bytes(unaligned)]
        copies += [pickle.loads(pickle.dumps(tensor, protocol)) for protocol in (2, 4, 5)]
        for other in copies:
            assert_identical(other, tensor)
            assert_holds(other, array)
        assert all(other.data.flags.writeable for other in copies[2:])


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_files_stay_readable(name):
    stored = (FIXTURES / name).read_bytes()
    assert_identical(from_bytes(stored), VERSION_1[name])
    assert VERSION_1[name].to_bytes() == stored


def test_version_1_pickles_stay_readable():
    tensor = pickle.loads((FIXTURES / "version1.pickle").read_bytes())
    assert_identical(tensor, VERSION_1["version1_levels.csf"])


def test_the_documented_layout():
    header = b"\x89CSF\r\n\x1a\n" + struct.pack("<IHH8sQ", 1, 2, 0, b"b1", 3)
    header += struct.pack("<IHHQQ", 0, 0, 0, 2, 0) + struct.pack("<IHHQQ", 1, 4, 4, 3, 3)
    pos, crd = (struct.pack("<3i", *row).ljust(64, b"\0") for row in ([0, 2, 3], [0, 2, 1]))
    assert header.ljust(128, b"\0") + pos + crd + b"\1\1\1" == CSR


def test_needlessly_wide_indices_are_narrowed():
    wide = patched(patched(CSR, 60, "HH", 8, 8), 128, "3q", 0, 2, 3)
    assert_identical(from_bytes(patched(wide, 192, "3q", 0, 2, 1)), from_bytes(CSR))


@pytest.mark.parametrize("layout", ["csf", "coo"])
def test_reading_copies_and_allocates_nothing(layout):
    encoded = SparseTensor.from_dense(np.ones((100_000, 2), bool), layout=layout).to_bytes()
    tracemalloc.start()
    try:
        tensor = from_bytes(encoded)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 90_000 and tensor.pattern.borrowed and not tensor.data.flags.writeable
    assert all(np.shares_memory(a, np.frombuffer(encoded, "u1")) for a in stored_arrays(tensor))


@pytest.mark.parametrize("encoded", [CSR, COO])
def test_a_copy_outlives_a_mapped_file(encoded, tmp_path):
    path = tmp_path / "tensor.csf"
    path.write_bytes(encoded)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        tensor = from_bytes(mapped).copy()
    assert not tensor.pattern.borrowed
    assert_identical(tensor, from_bytes(encoded))


@pytest.mark.parametrize("layout", ["csf", "coo"])
def test_pickle_sends_every_array_out_of_band(layout):
    tensor, buffers = SparseTensor.from_dense(np.ones((50, 50)), layout=layout), []
    stream = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    assert len(stream) < 250
    other = pickle.loads(stream, buffers=buffers)
    assert other.pattern.borrowed
    assert all(map(np.shares_memory, stored_arrays(tensor), stored_arrays(other)))
    received = [bytes(buffer) for buffer in buffers]
    assert_identical(pickle.loads(stream, buffers=received), tensor)
    with pytest.raises(FormatError, match="needs buffers"):
        pickle.loads(stream, buffers=[*received[:-1], b"short"])
    with pytest.raises(FormatError):
        pickle.loads(stream, buffers=[b"\xff" * len(received[0]), *received[1:]])


def test_every_truncation_is_refused():
    for length in range(len(CSR)):
        with pytest.raises(FormatError, match="truncated"):
            from_bytes(CSR[:length])


FAULTS = [
    (b"PK\x03\x04" + CSR, "magic"),
    (CSR + b"\0", "followed by"),
    (patched(CSR, 8, "I", 3), "version 3, newer"),
    (patched(CSR, 8, "I", 0), "version 0"),
    (patched(CSR, 12, "H", 65), "65 modes"),
    (patched(CSR, 12, "H", 0), "scalar"),
    (patched(CSR, 14, "H", 2), "layout"),
    (patched(CSR, 16, "8s", b"O8"), "dtype"),
    (patched(CSR, 24, "Q", 4), "claims 4 values"),
    (patched(CSR, 32, "I", 1), "mode order"),
    (patched(CSR, 40, "Q", 2**63), "extent"),
    (patched(CSR, 40, "Q", 2**62), "truncated"),
    (patched(COO, 24, "Q", 2**64 - 1), "truncated"),
    (patched(CSR, 60, "H", 2), "impossible"),
    (patched(CSR, 128, "3i", 1, 2, 3), "run from 1"),
    (patched(CSR, 128, "3i", 0, 9, 3), "out of order"),
    (patched(CSR, 128, "3i", 0, -1, 3), "out of order"),
    (patched(CSR, 192, "3i", 2, 2, 1), "fiber 0 of level 1"),
    (patched(CSR, 192, "3i", 0, 2, 3), "fiber 1 of level 1"),
    (patched(CSR, 192, "3i", 0, 2, -1), "fiber 1 of level 1"),
    (patched(CSR, 256, "B", 2), "boolean"),
    (patched(COO, 128, "q", -1), "mode 0"),
    (patched(COO, 128, "6q", 0, 0, 1, 2, 2, 1), "entry 1"),
]


@pytest.mark.parametrize(("damaged", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_each_fault_is_named(damaged, message):
    with pytest.raises(FormatError, match=message):
        from_bytes(damaged)


@pytest.mark.parametrize("given", ["text", None, memoryview(CSR)[::2]])
def test_only_contiguous_buffers_are_read(given):
    with pytest.raises(OperandTypeError, match="contiguous buffer"):
        from_bytes(given)


SEEDS = [CSR, COO, *(tensor.to_bytes() for _, _, tensor in random_pairs(0, 12))]
FIELDS = st.sampled_from([0, 1, 2, 3, 4, 8, 64, 2**31 - 1, 2**31, 2**62, 2**63, 2**64 - 1])
PATCHES = st.binary(min_size=1, max_size=4) | st.builds(
    lambda value, width: value.to_bytes(8, "little")[:width], FIELDS, st.sampled_from([2, 4, 8])
)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(4, 250), PATCHES), max_size=3))
def test_damaged_bytes_are_refused_or_well_formed(seed, patches):
    buffer = bytearray(seed)
    for place, patch in patches:
        offset = 2 * place % len(buffer)
        buffer[offset : offset + len(patch)] = patch
    try:
        tensor = from_bytes(buffer)
    except FormatError:
        return
    # The walk in Python would visit every node of a huge dense level above an empty one.
    if 0 not in tensor.shape:
        assert_canonical(tensor)
    assert_identical(from_bytes(tensor.to_bytes()), tensor)


def test_the_scan_of_a_level_finds_the_first_bad_fiber():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        crd = rng.integers(-1, 12, rng.integers(5)).astype(rng.choice(["i4", "i8"]))
        pos = np.array([0, *np.sort(rng.integers(0, len(crd) + 1, 3)), len(crd)])
        fibers = [crd[start:end].tolist() for start, end in itertools.pairwise(pos)]
        bad = [fiber != sorted(set(fiber) & set(range(11))) for fiber in fibers]
        assert find_bad_fiber(pos, crd, 11) == (bad.index(True) if any(bad) else -1)


def test_a_tensor_of_several_huge_pages():
    tensor = SparseTensor.from_dense(np.arange(1.0, 600_000))
    assert to_bytes(tensor) == b"".join(encode(tensor.pattern, tensor.data))
