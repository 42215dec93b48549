"""Measure the constants of the cost model, and print them beside those in planning/costs.py.

Each probe is a contraction on one thread whose time goes almost wholly to one kind of work. The
cost model is overridden so that the probe takes the method, leaf or workspace that it measures.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from timing import best_time, command_line, print_header, print_row

import fiberfuse as ff
from fiberfuse.estimation import costs

rng = np.random.default_rng(0)


def matrix(rows: int, columns: int, per_row: int, step: int = 1) -> ff.SparseTensor:
    """Rows of about equal length, with entries only in every `step`th column."""
    row = np.repeat(np.arange(rows), per_row)
    column = rng.integers(0, columns // step, len(row)) * step
    return ff.SparseTensor.from_coo([row, column], rng.random(len(row)), (rows, columns))


def nanoseconds(expression: str, *operands: Any, **overrides: Any) -> float:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from forcing import forced_runner

    runner = forced_runner(expression, operands, {"threads": 1}, **overrides)[0]
    return best_time(lambda: runner.run(operands), budget=0.3) * 1e9


def nest(expression: str, *operands: Any, **overrides: Any) -> float:
    """Without the notes of a first run, unless `replayed` asks for them."""
    policy = {"pairwise": False, "blas": False, "replayed": False}
    return nanoseconds(expression, *operands, **policy | overrides)


def pairs(left: ff.SparseTensor, right: ff.SparseTensor) -> int:
    return int(np.bincount(right.coords[0], minlength=right.shape[0])[left.coords[1]].sum())


def measure() -> dict[str, float]:
    found = {}
    small, square = matrix(300, 300, 20), rng.random((600, 600))
    found["LIST_MULTIPLY"] = nanoseconds(
        "ij,jk->ik", small, small, list_limit=2**22, blas=False
    ) / pairs(small, small)
    wide = matrix(1000, 4000, 200)
    found["MOVE"] = nanoseconds("ij->ji", wide) / wide.nnz
    bits, gate = rng.random((2,) * 16), rng.random((2, 2, 2))
    found["STRIDED_MULTIPLY"] = (
        nanoseconds("abcdefghijklmnop,cnp->abcdefghijklmop", bits, gate) / 2**16
    )
    found["BLAS_MULTIPLY"] = nanoseconds("ij,jk->ik", square, square) / 600**3

    long_rows = matrix(1000, 400, 300)
    found["ROW_MULTIPLY"] = nest("ij,jr->ir", long_rows, rng.random((400, 64))) / long_rows.nnz / 64
    vector = rng.random(4000)
    found["GATHER_MULTIPLY"] = nest("ij,j->i", wide, vector) / wide.nnz
    found["GENERAL_MULTIPLY"] = nest("ij,j->i", wide, vector, general_leaves=True) / wide.nnz
    found["PROBE"] = (
        nest("ij,j->i", wide, ff.SparseTensor.from_dense(vector * (vector < 0.02))) / wide.nnz
    )
    halved = ff.SparseTensor.from_dense(vector * (vector < 0.5))
    hits = np.count_nonzero(vector[wide.coords[1]] < 0.5)
    found["NOTED_HIT"] = nest("ij,j->i", wide, halved, replayed=True) / hits
    left, spread = matrix(200, 400, 300), matrix(400, 2400, 100, step=8)
    found["SCATTER_MULTIPLY"] = nest("ij,jk->ik", left, spread) / pairs(left, spread)
    found["OCTET"] = nest("ij,jk->ik", left, spread, always_octets=True) / pairs(left, spread)

    short_rows = ff.SparseTensor.from_coo(
        rng.integers(0, [[50_000], [4000]], (2, 150_000)), rng.random(150_000), (50_000, 4000)
    )
    fibers = nest("ij,j->", short_rows, vector) - short_rows.nnz * found["GATHER_MULTIPLY"]
    found["LEAF_FIBER"] = fibers / len(np.unique(short_rows.coords[0]))
    rows = vector.reshape(1000, 4)
    few, many = matrix(20_000, 1000, 1), matrix(1000, 1000, 40)
    found["ROW_TURN"] = nest("ij,jr->ir", many, rows) / many.nnz - 4 * found["ROW_MULTIPLY"]
    found["TOP_TURN"] = (
        (nest("ij,jr->ir", few, rows) / few.nnz) - found["ROW_TURN"] - 4 * costs.STORE
    )

    # Each product is an entry of its own here, so the time is that of draining it.
    left, right = matrix(5000, 2000, 8), matrix(2000, 2000, 12)
    for workspace in ("flagged", "listed", "hashed"):
        each = nest("ij,jk->ik", left, right, workspace=workspace) / pairs(left, right)
        update = costs.HASHED_UPDATE if workspace == "hashed" else found["SCATTER_MULTIPLY"]
        if workspace == "flagged":
            each -= costs.FLAG_SCAN * left.shape[0] * right.shape[1] / pairs(left, right)
        found[f"{workspace.upper()}_ENTRY"] = each - update - costs.STORE
    each = nest("ij,jk->ik", left, right, workspace="listed", replayed=True) / pairs(left, right)
    found["NOTED_ENTRY"] = each - found["SCATTER_MULTIPLY"] - costs.STORE
    # The rows share no column, so one table takes all the entries.
    apart = matrix(1000, 2**30, 2000)
    each = nest("ij,i->j", apart, vector[:1000], workspace="hashed") / apart.nnz
    found["FAR_HASHED_ENTRY"] = each - found["HASHED_ENTRY"] - found["GENERAL_MULTIPLY"]
    return found


def main() -> None:
    command_line(__doc__).parse_args()
    print_header("Constant", "Measured, ns", "In use, ns", "Ratio")
    for name, value in measure().items():
        print_row(name, value, getattr(costs, name), value / getattr(costs, name))


if __name__ == "__main__":
    main()
