"""Reading and writing files, each beside a peer in the same run."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from timing import command_line, print_header, print_row, timed

from fiberfuse import SparseTensor, load, read_fcidump, save


def compare(task: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> None:
    turns = [(timed(ours)[0], timed(theirs)[0]) for _ in range(3)]
    our_time, their_time = map(min, zip(*turns, strict=True))
    print_row(task, peer, our_time * 1e3, their_time * 1e3, our_time / their_time)


def random_tensor(shape: tuple[int, ...], nnz: int) -> SparseTensor:
    rng = np.random.default_rng(0)
    coords = [rng.integers(extent, size=nnz) for extent in shape]
    return SparseTensor.from_coo(coords, rng.standard_normal(nnz), shape)


def check(path: Path, tensor: SparseTensor) -> None:
    found = load(path, shape=tensor.shape) if ".tns" in path.name else load(path)
    np.testing.assert_array_equal(found.coords, tensor.coords)
    np.testing.assert_array_equal(found.data, tensor.data)


def frostt(folder: Path, nnz: int) -> None:
    tensor = random_tensor((5000, 200, 5000), nnz)
    rows = np.column_stack([tensor.coords.T + 1, tensor.data])
    plain, packed, shuffled, fortran = (
        folder / name for name in ("a.tns", "a.tns.gz", "b.tns", "c.tns")
    )
    savetxt = partial(np.savetxt, folder / "peer.tns", rows, "%d %d %d %.17g")
    compare("save .tns", partial(save, plain, tensor), "numpy.savetxt", savetxt)
    save(packed, tensor)
    np.savetxt(shuffled, np.random.default_rng(1).permutation(rows), "%d %d %d %.16E")
    fortran.write_text(shuffled.read_text().replace("E", "D"))
    for task, path, peer_path in [
        ("load .tns", plain, plain),
        ("load .tns.gz", packed, packed),
        ("load .tns, unsorted", shuffled, shuffled),
        ("load .tns, unsorted, D exponents", fortran, shuffled),
    ]:
        check(path, tensor)
        compare(task, partial(load, path), "numpy.loadtxt", partial(np.loadtxt, peer_path))


def matrix_market(folder: Path, nnz: int) -> None:
    tensor, path = random_tensor((100_000, 100_000), nnz), folder / "a.mtx"
    save(path, tensor)
    check(path, tensor)
    loadtxt = partial(np.loadtxt, path, skiprows=2)
    compare("load .mtx", partial(load, path), "numpy.loadtxt", loadtxt)
    compare("load .mtx", partial(load, path), "scipy.io.mmread", partial(scipy.io.mmread, path))


def fcidump(folder: Path, nnz: int) -> None:
    norb = round((8 * nnz) ** 0.25)
    pairs = np.transpose(np.tril_indices(norb)) + 1
    left, right = np.tril_indices(len(pairs))
    values = np.random.default_rng(0).standard_normal(len(left))
    path = folder / "FCIDUMP"
    header, footer = f"&FCI NORB={norb},NELEC=2 /", "1.0 1 1 0 0\n1.0 0 0 0 0"
    rows = np.column_stack([values, pairs[left], pairs[right]])
    np.savetxt(path, rows, "%.17g %4d %4d %4d %4d", header=header, footer=footer, comments="")
    eri = read_fcidump(path).eri.todense()
    np.testing.assert_array_equal(eri[*(pairs[right] - 1).T, *(pairs[left] - 1).T[::-1]], values)
    loadtxt = partial(np.loadtxt, path, skiprows=1)
    compare("FCIDUMP, expanded eightfold", partial(read_fcidump, path), "numpy.loadtxt", loadtxt)


def binary(folder: Path, nnz: int) -> None:
    tensor, path = random_tensor((5000, 200, 5000), nnz), folder / "a.csf"
    save(path, tensor)
    check(path, tensor)
    compare("load .csf", partial(load, path), "reading its bytes", path.read_bytes)
    compare(
        "load .csf, mapped", partial(load, path, mmap=True), "reading its bytes", path.read_bytes
    )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("entries", nargs="?", type=int, default=1_000_000)
    nnz = parser.parse_args().entries
    print_header("Task", "Peer", "fiberfuse, ms", "Peer, ms", "Time ratio", labels=2)
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in (frostt, matrix_market, fcidump, binary):
            benchmark(Path(folder), nnz)


if __name__ == "__main__":
    main()
