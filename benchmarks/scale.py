"""Peak memory under a limit, and the speed-up from a second Ray worker.

Usage: python benchmarks/scale.py [memory] [ray] [--data FOLDER] [--degree N]

Needs Linux. The Ray cluster runs in a network namespace of its own, with only loopback.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np
from timing import command_line, print_header, print_row, timed

import fiberfuse as ff

SUPPORT = Path(__file__).resolve().parents[1] / "tests" / "scale"
sys.path.append(str(SUPPORT))

import loopback  # noqa: E402

MB = 10**6
FIVE_CYCLES = "ij,jk,kl,lm,mi->"
# The expression, its operands, the limit in MB, other options, and whether it is taken in blocks.
UNDER_LIMITS = [
    ("ij,jk,kl,li->", "AAAA", 64, {}, False),
    ("ij,jk,kl,li->", "AAAA", 16, {}, False),
    ("ij,jk->ik", "AA", 600, {}, False),
    ("ij,jk->ik", "AA", 64, {"drop_tol": 5}, False),
    ("ij,jk->ik", "AA", 64, {}, True),
    ("Kuv,ui,vm->Kim", "ICP", 192, {}, False),
    ("Kuv,ui,vm,Ki->Kim", "ICPL", 40, {}, False),
    ("pqrs,pa,qb,rc,sd->abcd", "Gcccc", 64, {}, False),
]


def saved_operands(data: Path | None, folder: Path) -> dict[str, str]:
    sparse = [datasets.email_graph(data), *datasets.local_integrals(data)]
    paths = {name: str(folder / f"{name}.csf") for name in "AICPL"}
    for path, x in zip(paths.values(), sparse, strict=True):
        ff.save(path, ff.SparseTensor.from_coo(x.coords, x.data, x.shape))
    for name, order in (("G", 4), ("c", 2)):
        paths[name] = str(folder / f"dense{order}.npy")
        np.save(paths[name], np.random.default_rng(order).random((48,) * order))
    return paths


def peak(*request: object) -> tuple[float, float, float]:
    """The growth in bytes, the sum of the result, and the seconds, in a process of its own."""
    command = [sys.executable, SUPPORT / "peaks.py", json.dumps(request)]
    return tuple(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def memory(data: Path | None) -> None:
    print(f"\nGrowth of resident memory, on {datasets.describe(data)}")
    titles = "Threads", "Limit, MB", "Growth, MB", "Of limit", "Unlimited, MB", "Slow-down"
    print_header("Expression", "Options", *titles, labels=2)
    with tempfile.TemporaryDirectory() as folder:
        paths = saved_operands(data, Path(folder))
        for expression, names, limit, options, streamed in UNDER_LIMITS:
            files = [paths[name] for name in names]
            label = ", ".join(
                [*(f"{k}={v}" for k, v in options.items()), *["in pieces"] * streamed]
            )
            for threads in (1, 2):
                free = options | {"threads": threads}
                whole, expected, seconds = peak(expression, files, free, False)
                limited = free | {"memory_limit": limit * MB}
                growth, found, slower = peak(expression, files, limited, streamed)
                assert np.isclose(found, expected, rtol=1e-9), (expression, found, expected)
                sizes = growth / MB, growth / MB / limit, whole / MB
                print_row(f"`{expression}`", label, threads, limit, *sizes, slower / seconds)


def loopback_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[0]) for line in lines if "lo:" in line)


def on_cluster(degree: int) -> None:
    """The head has no CPU, so every operand and result crosses from one node to another."""
    rng, vertices = np.random.default_rng(0), 20_000
    ends = rng.integers(vertices, size=(2, vertices * degree))
    a = ff.SparseTensor.from_coo(ends, 1.0, (vertices, vertices))
    operands = [a] * 5
    local, expected = timed(lambda: ff.contract(FIVE_CYCLES, *operands, threads=1))
    print(f"\n`{FIVE_CYCLES}` on {a.nnz:,} entries ({a.nbytes / MB:.1f} MB)")
    print_header("Where", "Seconds", "Speed-up over one worker", "Stored, MB", "Moved, MB")
    with loopback.cluster(num_cpus=0, object_store_memory=1000 * MB) as nodes:
        import ray

        stored, put, times = [], ray.put, []
        ray.put = lambda part: stored.append(part.nbytes) or put(part)
        for workers in (1, 2):
            nodes.add_node(num_cpus=1, object_store_memory=500 * MB)
            nodes.wait_for_nodes()
            # Starts the workers, and has them import the library.
            ff.contract("X(i) = " + " + ".join(["v(i)"] * 200), np.ones(2), executor="ray")
            ff.clear_cache()
            stored.clear()
            before = loopback_bytes()
            seconds, found = timed(lambda: ff.contract(FIVE_CYCLES, *operands, executor="ray"))
            moved = loopback_bytes() - before
            assert found == expected, (found, expected)
            times.append(seconds)
            name = f"Ray, {workers} × 1 CPU"
            print_row(name, seconds, times[0] / seconds, sum(stored) / MB, moved / MB)
    print_row("no executor, one thread", local, times[0] / local, "", "")


def main() -> None:
    parser = command_line(__doc__, data=True)
    parser.add_argument("parts", nargs="*", default=["memory", "ray"], help="memory, ray or both")
    parser.add_argument("--degree", type=int, default=60, help="Ray's job grows as its cube")
    arguments = parser.parse_args()
    if arguments.parts == ["inside"]:
        on_cluster(arguments.degree)
        return
    if "memory" in arguments.parts:
        memory(arguments.data)
    if "ray" in arguments.parts:
        reason = loopback.why_not() if importlib.util.find_spec("ray") else "it is not installed"
        if reason:
            print(f"\nRay is left out: {reason}")
        else:
            loopback.run_inside(__file__, "inside", f"--degree={arguments.degree}", check=True)


if __name__ == "__main__":
    main()
