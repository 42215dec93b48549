"""Straight-line work on flat buffers of values: what `tape.Tape` is built from.

Every index was worked out beforehand, so running a tape only moves and multiplies values.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

from numpy.typing import NDArray

# Offset number i along an axis is axis[i], or i * axis for an integer.
Axis = int | NDArray[Any]

# `Kind.PANELS` takes sums of up to so many terms, for so many bytes of its inner axis at a time.
DEEPEST_PANEL, PANEL_BYTES = 256, 128
PAIR_BATCH = 8  # matrices that `Congruences` takes together


class Kind(IntEnum):
    """With i < outer_count, j < inner_count and k < sum_count:"""

    ZERO = 0  # out[j] = 0
    LIST = 1  # out[out_inner[j]] += c * left[left_inner[j]] * right[right_inner[j]]; int32 tables
    MOVE = 2  # out[out_outer[i] + out_inner[j]] (+)= c * left[left_outer[i] + left_inner[j]]
    # out[i * inner_count + j] = the sum over k of left[...] * right[...], each at its outer[i] +
    # inner[j] + sum[k]. The two inner axes are both int32 tables or both integers.
    STRIDED = 3
    # A row-major matrix product for each row of `blocks`: m, n, k, then the offsets and then the
    # leading dimensions of left, right and out, then whether left and right are transposed, and
    # whether the product is added.
    MATRICES = 4
    FIND_NAN = 5  # in out[j]; a run that finds one says so
    # For each row of `blocks`, nested loops over a box of values. A row is 1 + `modes` groups of
    # four: whether it adds and its offsets in out, left and right, then each loop's length and its
    # three strides. A loop that does not move in out is summed.
    BOX_MOVE = 6  # out (+)= c * left
    BOX_PRODUCT = 7  # out (+)= left * right
    BOX_QUOTIENT = 8  # out = left / right, for floating point alone
    # For n < column_count, out[(i * column_count + n) * inner_count + j] = the sum over k of
    # left[outer[i] + inner[j] + sum[k]] * right[outer[i] + column[n] + sum[k]].
    PANELS = 9


class Operation(NamedTuple):
    """`out`, `left` and `right` number buffers; those that the kind does not use are -1."""

    kind: Kind
    out: int
    left: int = -1
    right: int = -1
    inner_count: int = 0
    outer_count: int = 1
    sum_count: int = 1
    out_inner: Axis = 1
    left_inner: Axis = 1
    right_inner: Axis = 1
    out_outer: Axis = 0
    left_outer: Axis = 0
    right_outer: Axis = 0
    left_sum: Axis = 0
    right_sum: Axis = 0
    column_count: int = 1
    right_column: Axis = 0
    coefficient: complex = 1
    accumulate: bool = False
    collides: bool = False  # a MOVE that adds to one place twice, so threads cannot share it
    fetches_ahead: bool = False  # a LIST or boxes whose values are unlikely to be in a cache
    in_runs: bool = False  # a LIST whose neighbours mostly add to the same place
    conjugate: bool = False
    modes: int = 0
    blocks: NDArray[Any] | None = None
    # The rows of `blocks` from groups[g] to groups[g + 1] write where no others do.
    groups: NDArray[Any] | None = None
    group_costs: NDArray[Any] | None = None


class TapeSpec(NamedTuple):
    """Buffers are numbered: the inputs, the results, and then those in the scratch space."""

    operations: tuple[Operation, ...]
    input_count: int
    result_sizes: tuple[int, ...]
    scratch_offsets: tuple[int, ...]
    scratch_size: int
