"""Building, copying, editing and serialising a tensor, each beside a peer. Needs pydata/sparse."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import sparse
from timing import command_line, print_header, print_row, timed

from fiberfuse import SparseTensor

SHAPE = (5000, 4000, 3000)
INSERTS = 100_000


def best_of_three(call: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(3):
        result = None
        seconds, result = timed(call)
        times.append(seconds)
    return min(times), result


def compare(task: str, ours: Callable[[], Any], peer: str, theirs: Callable[[], Any]) -> Any:
    """Print one row of the table, and return both results."""
    (our_time, our_result), (their_time, their_result) = best_of_three(ours), best_of_three(theirs)
    print_row(task, peer, our_time * 1e3, their_time * 1e3, our_time / their_time)
    return our_result, their_result


def assert_same(tensor: SparseTensor, other: Any) -> None:
    assert np.array_equal(tensor.coords, other.coords)
    assert np.allclose(tensor.data, other.data)


def building(coords: np.ndarray, values: np.ndarray) -> SparseTensor:
    tensor, reference = compare(
        f"CSF from {len(values):,} unsorted entries",
        lambda: SparseTensor.from_coo(coords, values, SHAPE),
        "`sparse.COO`",
        lambda: sparse.COO(coords, values, shape=SHAPE),
    )
    assert_same(tensor, reference)
    assert_same(
        *compare(
            "Reverse the modes and sort",
            lambda: tensor.T.with_layout(),
            "`sparse.COO.transpose`",
            reference.transpose,
        )
    )
    return tensor


def copying(tensor: SparseTensor) -> None:
    copied, _ = compare("`copy`", tensor.copy, "`data.copy()`", tensor.data.copy)
    assert_same(copied, tensor)
    memcpy = "`ndarray.copy` of as many bytes", np.ones(tensor.nbytes, np.uint8).copy
    encoded, _ = compare("`to_bytes`", tensor.to_bytes, *memcpy)
    decoded, _ = compare("`from_bytes`", lambda: SparseTensor.from_bytes(encoded), *memcpy)
    assert_same(decoded, tensor)

    def out_of_band() -> SparseTensor:
        buffers: list[pickle.PickleBuffer] = []
        stream = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
        return pickle.loads(stream, buffers=buffers)

    received, _ = compare("Pickle and unpickle out of band", out_of_band, *memcpy)
    assert np.shares_memory(received.data, tensor.data)


def inserting(rng: np.random.Generator, count: int) -> None:
    points = list(map(tuple, rng.integers(0, SHAPE[:2], (count, 2)).tolist()))

    def filled(target: Any) -> Any:
        for point in points:
            target[point] = 1.0
        return target

    ours, theirs = compare(
        f"{count:,} single inserts, then CSR",
        lambda: filled(SparseTensor(SHAPE[:2], layout="csr")).to_scipy(),
        "`scipy.sparse.dok_array`",
        lambda: filled(scipy.sparse.dok_array(SHAPE[:2])).tocsr(),
    )
    assert (ours != theirs).nnz == 0


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("entries", nargs="?", type=int, default=10_000_000)
    count = parser.parse_args().entries
    rng = np.random.default_rng(0)
    coords = np.array([rng.integers(0, extent, count) for extent in SHAPE])
    print_header("Task", "Peer", "fiberfuse, ms", "Peer, ms", "Time ratio", labels=2)
    copying(building(coords, rng.random(count)))
    for inserts in (INSERTS // 10, INSERTS):
        inserting(rng, inserts)


if __name__ == "__main__":
    main()
