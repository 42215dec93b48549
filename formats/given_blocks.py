"""A user's sectors and dense blocks, checked and copied."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import CoordinateError, OperandTypeError, ShapeError
from fiberfuse.formats.block_pattern import BlockContent, BlockPattern
from fiberfuse.formats.foreign import without_torch
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import checked_shape, integers, require_memory
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.stretches import assign
from fiberfuse.formats.values import checked_dtype, numeric_array, plain_array


class _Mode(NamedTuple):
    """Beside our sectors, three lists in the user's numbering of them."""

    sectors: Sectors
    sizes: Sequence[int]
    numbers: Sequence[int]  # ours, unless the sector is empty
    orders: Sequence[Array | None]  # which sort the sector's coordinates, unless they rise


def from_blocks(blocks: Mapping[Any, ArrayLike], sectors: Sequence[Any]) -> BlockContent:
    if not isinstance(blocks, Mapping):
        raise OperandTypeError(
            f"blocks must map the numbers of sectors to arrays, not be a {type(blocks).__name__}"
        )
    modes = [_checked_mode(given, m) for m, given in enumerate(listed(sectors, "sectors"))]
    checked_shape([mode.sectors.extent for mode in modes])
    checked = dict(_checked_block(key, block, modes) for key, block in blocks.items())
    if len(checked) < len(blocks):
        raise CoordinateError("two keys name the same block")
    dtypes = {block.dtype for block in checked.values()}
    dtype = checked_dtype(np.result_type(*dtypes) if dtypes else np.float64)
    keys = [key for key, block in checked.items() if block.size]
    rows = [[mode.numbers[key[m]] for key in keys] for m, mode in enumerate(modes)]
    grid = np.array(rows, np.int64).reshape(len(modes), len(keys))
    pattern, order = BlockPattern.of_blocks([mode.sectors for mode in modes], grid)
    require_memory(sum(checked[key].size for key in keys) * dtype.itemsize, "these blocks")
    values = np.empty(pattern.nnz, dtype)
    for number, view in enumerate(pattern.views(values)):
        key = keys[number if order is None else order[number]]
        block = checked[key] != 0 if dtype.kind == "b" else checked[key]
        for axis, (mode, sector) in enumerate(zip(modes, key, strict=True)):
            if (rising := mode.orders[sector]) is not None:
                block = block.take(rising, axis)
        assign(view, block)
    return pattern, values


def listed(given: Any, what: str) -> list[Any]:
    try:
        return list(given)
    except TypeError:
        raise OperandTypeError(f"{what} must be a sequence, not {given!r}") from None


def _checked_mode(given: Any, mode: int) -> _Mode:
    parts = listed(given, f"the sectors of mode {mode}")
    if any(np.iterable(part) for part in parts):
        return _of_coordinates(parts, mode)
    sizes = integers(parts, f"the sizes of the sectors of mode {mode}")
    if min(sizes, default=0) < 0 or sum(sizes) >= 2**63:
        raise ShapeError(
            f"the sectors of mode {mode} have sizes {sizes}, which must not be negative, and must "
            "add up to less than 2**63"
        )
    numbers = np.cumsum(np.array(sizes, np.int64) > 0) - 1
    return _Mode(Sectors.of_sizes(sizes), sizes, numbers.tolist(), [None] * len(sizes))


def _of_coordinates(parts: list[Any], mode: int) -> _Mode:
    lists = [plain_array(part, f"a sector of mode {mode}") for part in parts]
    sizes = [part.size for part in lists]
    labels = np.full(sum(sizes), -1)
    for number, part in enumerate(lists):
        if part.ndim != 1 or (part.size and part.dtype.kind not in "iu"):
            raise OperandTypeError(
                f"sector {number} of mode {mode} must be a list of coordinates, not {part!r}"
            )
    distinct, counts = np.unique(
        np.concatenate(lists, dtype=np.int64, casting="unsafe"), return_counts=True
    )
    if (counts > 1).any():
        raise CoordinateError(
            f"the sectors of mode {mode} overlap: coordinate {distinct[counts > 1][0]} comes twice"
        )
    if len(missing := np.setdiff1d(np.arange(len(labels)), distinct)):
        raise CoordinateError(
            f"the sectors of mode {mode} must hold the coordinates 0 to {len(labels) - 1}, but "
            f"none has {missing[0]}"
        )
    lists = [part.astype(np.int64) for part in lists]
    for number, part in enumerate(lists):
        labels[part] = number
    sectors = Sectors.of_labels(labels)
    numbers = np.zeros(len(lists), np.int64)
    numbers[labels.take(sectors.firsts)] = np.arange(sectors.count)
    orders = [None if (part[1:] > part[:-1]).all() else np.argsort(part) for part in lists]
    return _Mode(sectors, sizes, numbers.tolist(), orders)


def _checked_block(given: Any, block: Any, modes: list[_Mode]) -> tuple[tuple[int, ...], Array]:
    key = integers(given, "the key of a block")
    array = numeric_array(without_torch(block), f"block {key}")
    if not len(key) == array.ndim == len(modes):
        raise ShapeError(
            f"block {key} has shape {array.shape}, but its key and shape need an item for each "
            f"of the {len(modes)} modes"
        )
    for m, (mode, sector, extent) in enumerate(zip(modes, key, array.shape, strict=True)):
        if not 0 <= sector < len(mode.sizes):
            raise CoordinateError(
                f"block {key} names sector {sector} of mode {m}, which has {len(mode.sizes)}"
            )
        if extent != mode.sizes[sector]:
            raise ShapeError(
                f"block {key} has extent {extent} in mode {m}, where sector {sector} has size "
                f"{mode.sizes[sector]}"
            )
    return key, array
