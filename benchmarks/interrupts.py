"""The longest time for which Ctrl-C would go unanswered, over whole calls.

A timer sends a signal every 20 ms. Python runs its handler at the moments at which it would raise
KeyboardInterrupt, so the longest gap between two runs is the worst wait. Takes about 6 GB.
"""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from timing import command_line, print_header, print_row

import fiberfuse as ff

_TICK = 0.02
_PROMISE = 1.0


class Gap(NamedTuple):
    seconds: float
    place: str  # the line at which the signal was answered at last


class Work(NamedTuple):
    name: str
    call: Callable[[], Any]
    is_right: Callable[[Any], Any]
    repeats: bool = True  # whether a later call differs from the first


def gaps_in(call: Callable[[], Any], clock: Callable[[], float]) -> tuple[list[Gap], Any]:
    gaps, last = [], clock()

    def answer(_: int, frame: FrameType | None) -> None:
        nonlocal last
        before, last = last, clock()
        place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "the end"
        gaps.append(Gap(last - before, place))

    signal.signal(signal.SIGALRM, answer)
    signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
    try:
        result = call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    answer(0, None)
    return gaps, result


def ones_at_random(shape: tuple[int, ...], nnz: int) -> ff.SparseTensor:
    rng = np.random.default_rng(0)
    return ff.SparseTensor.from_coo([rng.integers(n, size=nnz) for n in shape], 1.0, shape)


def contraction(name: str, total: float, text: str, *operands: Any, **options: Any) -> Work:
    """`total` is the sum of the result's values."""

    def is_right(result: Any) -> Any:
        values = result.data if isinstance(result, ff.SparseTensor) else result
        return np.isclose(values.sum(), total)

    return Work(name, lambda: ff.contract(text, *operands, **options), is_right)


def product_total(a: ff.SparseTensor, b: ff.SparseTensor) -> float:
    return float(a.to_scipy().sum(axis=0) @ b.to_scipy().sum(axis=1))


def building(nnz: int) -> Iterator[Work]:
    rng = np.random.default_rng(0)
    for name, shape in [("from_coo", (10**5,) * 3), ("from_coo, two-word keys", (2**40,) * 2)]:
        coords = [rng.integers(extent, size=nnz) for extent in shape]
        coords[0][::2] = 7  # a hub, which the sort's first pass cannot split
        yield Work(
            name,
            lambda coords=coords, shape=shape: ff.SparseTensor.from_coo(coords, 1.0, shape),
            lambda tensor: tensor.data.sum() == nnz,
            repeats=False,
        )


def tensors(nnz: int) -> Iterator[Work]:
    x = ones_at_random((100_000, 2_000, 100_000), nnz)
    b, c = np.ones((2_000, 16)), np.ones((100_000, 16))
    yield contraction("transposing", nnz, "ijk,j->kji", x, b[:, 0])
    yield contraction("MTTKRP", 16 * nnz, "ijk,jr,kr->ir", x, b, c)
    yield contraction("MTTKRP, last mode", 16 * nnz, "ijk,jr,ir->kr", x, b, c)
    yield contraction("sum", 2 * nnz, "Y(i,j,k) = X(i,j,k) + X(k,j,i)", x)._replace(repeats=False)


def products(nnz: int) -> Iterator[Work]:
    a = ones_at_random((nnz // 100,) * 2, nnz // 10)
    total = product_total(a, a)
    yield contraction("SpGEMM", total, "ij,jk->ik", a, a)
    yield contraction("SpGEMM, transposed", total, "ij,jk->ki", a, a)
    yield contraction("sliced", total, "ij,jk,ik->", a, a, a, memory_limit=4 * nnz)._replace(
        is_right=lambda found: found == (a.to_scipy() @ a.to_scipy()).multiply(a.to_scipy()).sum()
    )


def joins(nnz: int) -> Iterator[Work]:
    a = ones_at_random((nnz // 2,) * 2, nnz // 2)
    yield contraction("join of short fibers", product_total(a, a), "ij,jk->ik", a, a)


def fibers(nnz: int) -> Iterator[Work]:
    """One workspace or fiber takes all the entries."""
    n = nnz // 100
    arrow = ff.SparseTensor.from_coo([[0] * n + [*range(n)], [*range(n)] * 2], 1.0, (n, n))
    b = ones_at_random((n, 2**40), nnz // 2)
    yield contraction("one hash table", nnz, "ij,jk->ik", arrow, b)
    v, weights = ones_at_random((2 * nnz,), nnz), np.ones(2 * nnz)
    yield contraction("one scaled fiber", nnz, "i,i->i", v, weights)
    yield contraction("one summed fiber", nnz, "i,i->", v, weights)


def files(nnz: int) -> Iterator[Work]:
    x = ones_at_random((10_000,) * 2, nnz // 4)

    def is_right(tensor: ff.SparseTensor) -> Any:
        return tensor.data.sum() == nnz // 4

    yield Work("through an array", lambda: x.from_dense(x.todense().T), is_right, repeats=False)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".csf", ".npz", ".tns"):
            path = Path(folder, f"x{suffix}")
            through = partial(saved_and_loaded, path, x)
            yield Work(f"through {suffix}", through, is_right, repeats=False)


def saved_and_loaded(path: Path, tensor: ff.SparseTensor) -> Any:
    ff.save(path, tensor)
    return ff.load(path)


def blocks(nnz: int) -> Iterator[Work]:
    size = int((nnz / 30) ** 0.5)
    members = np.random.default_rng(0).permutation(30 * size).reshape(30, size)
    coords = [np.repeat(members, size, axis=1).ravel(), np.tile(members, size).ravel()]
    a = ff.SparseTensor.from_coo(coords, 1.0, (30 * size,) * 2)
    yield contraction("blocks", 30 * size**3, "ij,jk->ik", a, a)


def dense(nnz: int) -> Iterator[Work]:
    size = int((nnz / 2) ** 0.5)
    a = np.ones((size, size))
    yield contraction("dense product", size**3, "ij,kj->ik", a, a)
    side = int(nnz**0.25)
    t = np.ones((side,) * 4)
    yield contraction("dense, transposing", side**5, "abcd,be->deca", t, t[0, 0])
    size = int((6 * nnz) ** 0.5)
    half = np.ones((size, size), np.float16)
    yield contraction("dense, converting", size**2, "ij,j->i", half, np.ones(size))


def search(_: int) -> Iterator[Work]:
    rng = np.random.default_rng(0)
    terms = [
        "".join(chr(0x4E00 + n) for n in rng.choice(300, 3, replace=False)) for _ in range(600)
    ]
    yield Work(
        "search, 600 tensors",
        lambda: ff.plan(",".join(terms) + "->", *[np.ones((2, 2, 2))] * 600),
        lambda plan: len(plan.path) == 599,
        repeats=False,
    )


KINDS = {
    kind.__name__: kind
    for kind in (building, tensors, products, joins, fibers, blocks, dense, search, files)
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("kinds", nargs="*", help=f"any of {', '.join(KINDS)}; else all")
    parser.add_argument("--nnz", type=int, default=40_000_000, help="of an operand or a result")
    parser.add_argument("--busy", action="store_true", help="count only this thread's own time")
    parser.add_argument("--over", type=float, help="also list each gap of more seconds than this")
    arguments = parser.parse_args()
    clock = time.thread_time if arguments.busy else time.perf_counter
    worst = 0.0
    print_header("Work", "Call", "Longest wait at", "Call, s", "Longest wait, s", labels=3)
    for kind in arguments.kinds or KINDS:
        for work in KINDS[kind](arguments.nnz):
            for call in ("first", "later")[: 1 + work.repeats]:
                gaps, result = gaps_in(work.call, clock)
                if not work.is_right(result):
                    raise SystemExit(f"{work.name} gave a wrong result")
                del result
                longest = max(gaps)
                worst = max(worst, longest.seconds)
                whole = sum(gap.seconds for gap in gaps)
                print_row(work.name, call, longest.place, whole, longest.seconds)
                for gap in gaps:
                    if arguments.over and gap.seconds > arguments.over:
                        print_row("", "", gap.place, "", gap.seconds)
            ff.clear_cache()
    print(f"\nThe longest wait is {worst:.2f} s, and the aim is under {_PROMISE:g} s.")


if __name__ == "__main__":
    main()
