"""Packed tensors as bytes and pickles."""

import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from packed_tensors import assert_is, random_packed
from tensor_cases import patched

import fiberfuse as ff
from fiberfuse.errors import FormatError
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.tensor import wrap

from_bytes = ff.SparseTensor.from_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"
LABELS = np.array([0, 1, 0, 0, 1, 0, 0])
ARRAY = np.subtract.outer(2.0 ** np.arange(7), 2.0 ** np.arange(7)) * (LABELS[:, None] == LABELS)


def in_tiles_of_two():
    like = ff.SparseTensor.conserving([LABELS] * 2, "xor", symmetry={(1, 0): -1}).pattern
    pattern = PackedBlocks(like.whole, like.symmetry, 2)
    return wrap(pattern, ARRAY[tuple(pattern.coords)])


# The levels end at 80. Then blocks have their count, and both the side and the generators.
BLOCKS = in_tiles_of_two().to_bytes()
ENTRIES = ff.SparseTensor.from_dense(ARRAY, layout="coo").with_symmetry({(1, 0): -1}).to_bytes()


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(20))
def test_round_trips(seed):
    t, array, _ = random_packed(np.random.default_rng(seed))
    buffers = []
    stream = pickle.dumps(t, 5, buffer_callback=buffers.append)
    views = [pickle.loads(stream, buffers=buffers), from_bytes(t.to_bytes())]
    assert np.shares_memory(views[0].data, t.data) or not t.nnz
    for other in (*views, views[1].copy(), pickle.loads(pickle.dumps(t, 4))):
        assert other.pattern.fingerprint == t.pattern.fingerprint
        assert_is(other, array)
    assert not (2 * views[1]).pattern.borrowed and not views[1].T.pattern.borrowed
    assert pickle.loads(pickle.dumps(t.pattern)).fingerprint == t.pattern.fingerprint


def test_what_was_stored_stays_readable():
    for name, encoded in (("blocks", BLOCKS), ("entries", ENTRIES)):
        assert (FIXTURES / f"version2_packed_{name}.csf").read_bytes() == encoded
        assert_is(from_bytes(encoded), ARRAY)
    tensor, *patterns = pickle.loads((FIXTURES / "version2_packed.pickle").read_bytes())
    assert_is(tensor, ARRAY)
    for pattern, encoded in zip(patterns, (BLOCKS, ENTRIES), strict=True):
        assert_is(wrap(pattern, from_bytes(encoded).data), ARRAY)


def test_the_documented_order_of_values():
    # The sector of five is cut into (0), (2), (3) and (5, 6), and that of two stays (1, 4).
    rows, columns = [0, 0, 0, 0, 1, 2, 2, 2, 3, 3, 5], [2, 3, 5, 6, 4, 3, 5, 6, 5, 6, 6]
    assert BLOCKS.endswith(ARRAY[rows, columns].tobytes())
    assert BLOCKS[80:101] == struct.pack("<QQH3b", 2, 2, 1, -1, 1, 0)


def test_nothing_is_expanded():
    eightfold = {(1, 0, 2, 3): 1, (2, 3, 0, 1): 1}
    tracemalloc.start()
    try:
        t = ff.SparseTensor.conserving([np.arange(70) % 2] * 4, "xor", symmetry=eightfold)
        buffers = []
        stream = pickle.dumps(t, 5, buffer_callback=buffers.append)
        assert pickle.loads(stream, buffers=buffers).nnz == t.nnz
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * t.data.nbytes < 8 * 70**4 / 12


FAULTS = [
    (patched(BLOCKS, 8, "I", 1), "unknown layout 5"),
    (patched(BLOCKS, 88, "Q", 0), "side 0"),
    (patched(BLOCKS, 88, "Q", 2**63), "cannot have the side"),
    (patched(BLOCKS, 96, "H", 0), "0 generators"),
    (patched(BLOCKS, 98, "b", 1), "claims 11 values"),
    (patched(BLOCKS, 98, "b", 2), "must be 1 or -1"),
    (patched(BLOCKS, 99, "2b", 1, 1), "not a permutation"),
    (patched(BLOCKS, 98, "3b", 1, 0, 1), "moves no mode"),
    (patched(BLOCKS, 99, "2b", 0, 1), "contradicts"),
    (patched(BLOCKS, 96, "H6b", 2, 1, 1, 0, -1, 1, 0), "repeats a generator"),
    (patched(BLOCKS, 16, "8s", b"u8"), "sign -1"),
    (patched(BLOCKS, 192, "7q", 0, 2, 3, 4, 6, 1, 5), "sectors differ"),
    (patched(BLOCKS, 384, "4q", 0, 0, 0, 1), "lack some of their images"),
    (patched(ENTRIES, 40, "Q", 8), "extents 8 and 7 differ"),
    (patched(ENTRIES, 80, "Q", 2), "side 2"),
    (patched(ENTRIES, 128 + 8 * 11, "q", 0), "entry 0 is one that the symmetry forces to zero"),
    (patched(ENTRIES, 128 + 8 * 21, "q", 0), "entry 10 is not the least"),
]


@pytest.mark.parametrize(("damaged", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_each_fault_is_named(damaged, message):
    with pytest.raises(FormatError, match=message):
        from_bytes(damaged)


@pytest.mark.usefixtures("small_tiles")
def test_damaged_bytes_are_refused_or_well_formed():
    rng, accepted = np.random.default_rng(0), 0
    seeds = [BLOCKS, ENTRIES, *(random_packed(rng)[0].to_bytes() for _ in range(10))]
    fields = [0, 1, 2, 3, 4, 5, 8, 255, 2**31, 2**40, 2**62, 2**63, 2**64 - 1]
    for number in range(2500):
        buffer = bytearray(seeds[number % len(seeds)])
        for _ in range(rng.integers(1, 3)):
            width = int(rng.choice([1, 1, 2, 8]))
            at = rng.integers(8, min(len(buffer), rng.choice([160, 700])) - 7) // width * width
            buffer[at : at + width] = fields[rng.integers(len(fields))].to_bytes(8, "little")[
                :width
            ]
        try:
            t = from_bytes(buffer)
        except FormatError:
            continue
        accepted += 1
        if accepted % 8 == 0 and t.size < 10**5:
            t = t.with_data(np.arange(1.0, t.nnz + 1))
            whole = t.todense()
            assert_is(t, whole)
            assert all(
                (whole.transpose(a) == s * whole).all() for a, s in (t.symmetry or {}).items()
            )
    assert 200 < accepted < 2000
    for length in range(len(BLOCKS)):
        with pytest.raises(FormatError, match="truncated"):
            from_bytes(BLOCKS[:length])
