"""Ctrl-C stops work that would take many minutes, and leaves everything usable."""

import os
import signal
import threading
import time

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads its BLAS before the settings are read)
import threadpoolctl
from forcing import ROUTES, forced_runner
from networks import assert_matches_einsum, operands_for, scattered

import fiberfuse as ff
from fiberfuse.planning.search import rounds

DEADLINE = 5.0  # seconds; far above the promise of one, for machines that are busy


def long_nest(threads):
    """Six-cliques of a dense graph: little memory and nearly endless loops."""
    graph = scattered(np.random.default_rng(0), (400, 400), 100_000)
    expression = ",".join(a + b for a in "abcdef" for b in "abcdef" if a < b) + "->"
    path = [(0, 1)] + [(0, n) for n in range(13, 0, -1)]
    return lambda: ff.contract(expression, *[graph] * 15, threads=threads, optimize=path)


def long_leaf(threads):
    """Rows of a dense workspace, filled again and again."""
    rng = np.random.default_rng(0)
    (a,) = operands_for(rng, "ij", {"i": 1500, "j": 1500}, [0.6], "int64")
    terms = ",".join(map(str.__add__, "abcdefghijklmnopqrstuvwxy", "bcdefghijklmnopqrstuvwxyz"))
    return lambda: forced_runner(terms + "->az", [a] * 25, {"threads": threads}, **ROUTES["nests"])


def long_matrix_product(threads):
    a = np.full((7000, 7000), 1e-4)
    return lambda: ff.contract("ab,bc,cd,de->ae", a, a.T, a, a, threads=threads)


def many_tiles(threads):
    g = ff.SparseTensor.conserving([np.arange(n) % 2 for n in (200, 300, 300)], "xor")
    text = "v(i,a,j,b) = g(Q,i,a) g(Q,j,b); E = v(i,a,j,b) v(i,b,j,a) / (e(i) + e(j) + e(a) + e(b))"
    return lambda: ff.contract(text, g, np.ones(300), threads=threads)


def long_search(_):
    rounds.USUAL = rounds.USUAL._replace(most=1e15, patience=100)
    rng = np.random.default_rng(0)
    terms = [
        "".join(chr(0x4E00 + n) for n in rng.choice(300, 3, replace=False)) for _ in range(600)
    ]
    return lambda: ff.plan(",".join(terms) + "->", *[np.ones((2, 2, 2))] * 600)


def interrupt(name, threads):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    work, sent = globals()[name](threads), []
    settings = threadpoolctl.threadpool_info()

    def press_control_c():
        # Counting this process's own time makes sure that a busy machine, too, is well under way.
        start = time.process_time()
        while time.process_time() - start < 0.6:
            time.sleep(0.02)
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(4 * DEADLINE)
        os.abort()  # prints where each thread is

    threading.Thread(target=press_control_c, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        work()
    waited = time.monotonic() - sent[0]
    assert waited < DEADLINE, f"stopped after {waited:.1f} s"

    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.1, "a thread is still at work"
    assert threadpoolctl.threadpool_info() == settings
    extents = dict.fromkeys("ijk", 150)
    for densities in [(0.3, 0.3), (None, None)]:
        operands = operands_for(np.random.default_rng(1), "ij,jk", extents, densities)
        assert_matches_einsum(ff.contract("ij,jk->ik", *operands, threads=2), "ij,jk->ik", operands)


@pytest.mark.parametrize(
    ("work", "threads"),
    [
        (long_nest, 1),
        (long_nest, 2),
        (long_leaf, 2),
        (long_matrix_product, 2),
        (many_tiles, 2),
        (long_search, 1),
    ],
)
def test_control_c(work, threads, in_fresh_process):
    in_fresh_process(interrupt, work.__name__, threads)
