"""The one cost model: nanoseconds on one core, for trees, methods, loop orders and workspaces.

`benchmarks/calibrate.py` measures each constant of the first group under its name. Only their
ratios matter, and those vary by a factor of two or more with the machine's load.
"""

from __future__ import annotations

LIST_MULTIPLY = 1.4
MOVE = 0.8  # one value through an index table
STRIDED_MULTIPLY = 1.0
BLAS_MULTIPLY = 0.05
ROW_MULTIPLY = 0.2  # in the leaves that run over contiguous rows
SCATTER_MULTIPLY = 1.1
OCTET = 1.2  # eight multiplies, some of them with padding
GATHER_MULTIPLY = 0.8
PROBE = 0.8
SPREAD_PROBE = 0.4  # a multiply by a fiber that is spread out, or by a zero between its entries
GENERAL_MULTIPLY = 8.0
LEAF_FIBER = 10.0  # one turn of a leaf's outer loop, to a fiber of unforeseen length
ROW_TURN = 4.0  # one such turn to a row, in a leaf with a top loop
TOP_TURN = 14.0
FLAGGED_ENTRY = 2.5  # draining one key of a workspace
LISTED_ENTRY = 7.0
HASHED_ENTRY = 30.0
FAR_HASHED_ENTRY = 250.0  # extra, in a table that has outgrown the caches
NOTED_ENTRY = 3.0  # draining a key that the first run has noted
NOTED_HIT = 1.4  # a multiply of two fibers whose meeting it has noted

# Not measured apart: set by comparing planned with measured times of whole nests.
LANE_MULTIPLY = 0.25  # of a list that runs on many rows side by side
PANEL_MULTIPLY = 0.07
LEAF_CALL = 25.0
MEETING = 2.0  # a multiply where the fibers of an interpreted loop meet, beside its turn
LOOP_TURN = 6.0
LOOP_CALL = 8.0
TABLE_PROBE = 2.0
SEARCH_PROBE = 7.0
WORKSPACE_CALL = 30.0
ORDERED_ENTRY = 3.0
HASHED_UPDATE = 8.0
SEALED_ENTRY = 1.5
FLAG_SCAN = 0.12
CACHE_MISS = 3.0  # extra, for a random access to more than CACHE_BYTES
CACHE_BYTES = 2**20
STREAM = 0.25  # one value written or read in order
STORE = 1.0  # one value written to fresh memory
DENSE_ENTRY = STORE / 2  # read or written by a product of arrays
BLAS_CALL = 150.0
BLAS_HOLD = 20_000.0  # keeping it to one thread, for products that it would share out itself
BOX = 60.0  # arranging the loops over one block
BOX_ROW = 5.0  # one turn of a box's inner loop
BOX_VALUE = 0.5
OPERATION = 15.0
NEST_CALL = 20_000.0

# Index work is done once for each set of patterns, so it counts with this weight against a run.
SETUP_SHARE = 0.1
PATTERN_SETUP = 40.0  # for each entry of a nest's result
SORT_SETUP = 25.0
BLOCK_SETUP = 60.0
LIST_SETUP = 45.0  # for each multiply, and for each entry of the result
UNNOTICED_SETUP = 3e7  # planning a call that is worth a choice takes as long

# Work for each value read or written, below which gathering blocks for BLAS cannot pay.
BLAS_INTENSITY = 2.5
# What slicing costs, read off profiles of `benchmarks/scale.py`.
SLICE_FACTOR = 1e6  # planning one factor of one slice
SLICE_ENTRY = 12.0  # counting, and often reordering, a sparse factor's entry for one slice
SKIPPED_ENTRY = 6.0  # passing over an entry for a cut below the first level
MERGED_ENTRY = 60.0

# What planning itself costs.
JOIN_ESTIMATE = 10_000.0
SAMPLED_ESTIMATE = 1_000_000.0
SAMPLED_ROW = 60.0
SAMPLED_ENTRY = 20.0  # of a pattern that a sample must read whole
LOOP_ORDER = 60_000.0


def reordering(nnz: float) -> float:
    return nnz * (2 * MOVE + STORE + SETUP_SHARE * SORT_SETUP)


def hashing(entries: float, updates: float, flushes: float, cell_bytes: float) -> float:
    """Filling and draining a hash table `flushes` times."""
    table_bytes = entries / max(flushes, 1.0) * (cell_bytes + 40)
    far = table_bytes / (table_bytes + 4 * CACHE_BYTES)
    each = HASHED_UPDATE + far * 4 * CACHE_MISS
    return entries * (HASHED_ENTRY + far * FAR_HASHED_ENTRY) + updates * each


def octets(multiplies: float, nnz: float, fill: float) -> float:
    """Scattering from a factor whose values are first padded to octets of `fill` entries."""
    padded = 8 * nnz / fill
    each = OCTET if 8 * padded < CACHE_BYTES / 2 else OCTET + 4 * STREAM
    return multiplies / fill * each + nnz * (MOVE + SETUP_SHARE * SORT_SETUP / 2) + padded * STREAM


def blas_multiply(rows: float, columns: float, depth: float) -> float:
    """Thin products spend their time on memory rather than on multiplies."""
    return BLAS_MULTIPLY + 2 * STREAM * (1 / rows + 1 / columns) + STREAM / depth


def panels(rows: float, columns: float, depth: float) -> float:
    return OPERATION + rows * (columns * depth * PANEL_MULTIPLY + (depth + columns) * 2 * STREAM)


def dense_step(multiplies: float, entries: float) -> float:
    """`entries` are all that are read or written."""
    return OPERATION + multiplies * BLAS_MULTIPLY + entries * DENSE_ENTRY


def block_product(padded: float, cells: float, entries: float, blocks: float) -> float:
    """Gathering `entries` into `blocks` products with `cells` values and `padded` multiplies."""
    return padded * BLAS_MULTIPLY + cells * 2 * STREAM + entries * MOVE + blocks * BLAS_CALL


def block_step(multiplies: float, pairs: float, entries: float) -> float:
    """Of stored blocks, whichever are packed. `entries` are all that are read or written."""
    return OPERATION + multiplies * BLAS_MULTIPLY + pairs * OPERATION + entries * BOX_VALUE
