"""A file's integer that does not fit is refused, however it comes about."""

import numpy as np
import pytest

from fiberfuse.errors import FormatError
from fiberfuse.formats.files import load


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8"])
def test_repeats_fit_exactly_up_to_the_limits(written, dtype):
    limits = np.iinfo(dtype)
    for limit, step in [(limits.max, 1), (limits.min, -1)][: 1 + (limits.min < 0)]:
        path = written("t.tns", f"1 1 {limit - step}\n2 2 5\n1 1 {step}\n")
        assert load(path, dtype=dtype).data.tolist() == [limit, 5]
        for text in (f"1 1 {limit}\n2 2 5\n1 1 {step}\n", f"1 1 {limit + step}\n"):
            with pytest.raises(FormatError, match=f"t.tns: .*fits? ({np.dtype(dtype)}|in 64 bits)"):
                load(written("t.tns", text), dtype=dtype)


def test_only_the_whole_sum_must_fit(written):
    assert load(written("t.tns", "1 100\n1 100\n1 -90\n"), dtype="i1")[0] == 110


BANNER = "%%MatrixMarket matrix "


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.tns", "# dtype: int8\n1 1 100\n1 1 100\n"),
        ("t.tns", "# dtype: uint8\n1 1 -1\n"),
        ("t.tns", "# dtype: float16\n1 1 60000\n1 1 60000\n"),
        ("t.mtx", f"{BANNER}coordinate integer general\n% dtype: int8\n1 1 2\n1 1 99\n1 1 99"),
        ("t.mtx", f"{BANNER}coordinate integer symmetric\n2 2 2\n2 1 {2**62}\n2 1 {2**62}"),
        ("t.mtx", f"{BANNER}coordinate integer skew-symmetric\n2 2 1\n2 1 {-(2**63)}"),
        ("t.mtx", f"{BANNER}coordinate integer skew-symmetric\n2 2 2" + f"\n2 1 {-(2**62)}" * 2),
        ("t.mtx", f"{BANNER}array integer skew-symmetric\n2 2\n{-(2**63)}"),
        ("t.mtx", f"{BANNER}coordinate unsigned-integer general\n1 1 2" + f"\n1 1 {2**63}" * 2),
    ],
)
def test_stated_dtypes_and_mirrored_entries(written, name, text):
    with pytest.raises(FormatError, match=f"{name}: .*(fit|too large)"):
        load(written(name, text))


@pytest.mark.parametrize(
    "arrays",
    [
        {"format": "coo", "row": [0, 0], "col": [1, 1]},
        {"coords": [[0, 0], [1, 1]]},
        {"format": "csr", "indptr": [0, 2, 2], "indices": [1, 1]},
        {"format": "csc", "indptr": [0, 2, 2], "indices": [1, 1]},
        {"compressed_axes": [0], "indptr": [0, 2, 2], "indices": [1, 1]},
        {"format": "bsr", "indptr": [0, 2, 2], "indices": [1, 1], "data": [[[100]], [[100]]]},
        {"format": "dia", "offsets": [0, 0], "data": [[100], [100]]},
    ],
)
def test_repeats_in_archives(tmp_path, arrays):
    data = np.array(arrays.get("data", [100, 100]), "i1")
    np.savez(tmp_path / "t.npz", shape=[2, 2], **arrays | {"data": data})
    with pytest.raises(FormatError, match=r"t\.npz: .*200, which does not fit int8"):
        load(tmp_path / "t.npz")
