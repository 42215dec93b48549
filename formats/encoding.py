"""A tensor as a header and arrays: in one aligned buffer, or in separate ones for a pickle."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiberfuse.errors import FormatError, OperandTypeError
from fiberfuse.formats.block_pattern import BlockPattern, checked_blocks
from fiberfuse.formats.header import BLOCKS, COO, ArrayRecord, Header, read_header, write_header
from fiberfuse.formats.keys import Array
from fiberfuse.formats.packed_blocks import PackedBlocks, checked_tiles
from fiberfuse.formats.packed_entries import checked_entries
from fiberfuse.formats.packing import StoredContent, StoredPattern, indexed
from fiberfuse.formats.pattern import DENSE, CoordinatePattern, Level, Pattern, compressed
from fiberfuse.kernels.index.levels import find_bad_fiber, find_unsorted_entry

ALIGNMENT = 64


def encode_parts(pattern: StoredPattern, data: Array) -> tuple[bytes, list[memoryview]]:
    """The header, and views of the little-endian bytes of each array."""
    arrays = (
        a.astype(a.dtype.newbyteorder("<"), copy=False) for a in (*indexed(pattern).arrays, data)
    )
    return write_header(pattern, data.dtype), [array.view(np.uint8).data for array in arrays]


def encode(pattern: StoredPattern, data: Array) -> list[memoryview | bytes]:
    """Buffers that, end to end, are the tensor's bytes."""
    header, parts = encode_parts(pattern, data)
    pieces: list[memoryview | bytes] = [header]
    written = len(header)
    for part in parts:
        padding = bytes(-written % ALIGNMENT)
        pieces += padding, part
        written += len(padding) + len(part)
    return pieces


def decode(buffer: Any) -> StoredContent:
    """Checked views of the arrays in `buffer`."""
    view = _byte_view(buffer)
    header = read_header(view)
    parts, end = [], header.nbytes
    for record in header.arrays:
        start = end + -end % ALIGNMENT
        end = start + record.nbytes
        parts.append(view[start:end])
    if end != len(view):
        fault = "is truncated" if end > len(view) else "is followed by other bytes"
        raise FormatError(
            f"the tensor {fault}: its header describes {end} bytes, and there are {len(view)}"
        )
    return _build(header, parts, borrowed=True)


def decode_parts(header_bytes: bytes, buffers: Sequence[Any]) -> StoredContent:
    """The inverse of `encode_parts`, checked like `decode`."""
    header = read_header(_byte_view(header_bytes))
    parts = [_byte_view(buffer) for buffer in buffers]
    expected, found = [record.nbytes for record in header.arrays], [len(part) for part in parts]
    if expected != found:
        raise FormatError(f"the pickled tensor needs buffers of {expected} bytes, but has {found}")
    # Index arrays that came in band are immutable and belong to nobody else.
    return _build(header, parts, borrowed=any(type(b) is not bytes for b in buffers[:-1]))


def _byte_view(buffer: Any) -> memoryview:
    try:
        view = memoryview(buffer)
        return view.cast("B") if view.nbytes else memoryview(bytearray())
    except (TypeError, ValueError):
        raise OperandTypeError(
            f"a tensor's bytes must be in a contiguous buffer, and this {type(buffer).__name__} "
            "is none"
        ) from None


def _array(part: memoryview, record: ArrayRecord) -> Array:
    array = np.frombuffer(part, record.dtype.newbyteorder("<"))
    if array.flags.aligned and array.dtype.isnative:
        return array.view(record.dtype)
    return array.astype(record.dtype)


def _build(header: Header, parts: list[memoryview], borrowed: bool) -> StoredContent:
    *indices, data = map(_array, parts, header.arrays)
    if data.dtype == np.bool_ and data.view(np.uint8).max(initial=0) > 1:
        raise FormatError("a boolean value is neither 0 nor 1")
    shape = tuple(level.extent for level in sorted(header.levels))
    if data.dtype.kind in "bu" and any(sign < 0 for _, sign in header.generators):
        raise FormatError(f"values of {data.dtype} cannot have a symmetry with the sign -1")
    if header.layout == BLOCKS:
        return _checked_blocks(header, indices, shape, len(data)), data
    pattern = _checked_pattern(header, indices, shape, len(data), borrowed)
    return checked_entries(pattern, header.generators) if header.generators else pattern, data


def _checked_pattern(
    header: Header, indices: list[Array], shape: tuple[int, ...], nnz: int, borrowed: bool
) -> Pattern:
    mode_order = tuple(level.mode for level in header.levels)
    if header.layout == COO:
        coords = indices[0].reshape(len(shape), nnz)
        _check_coords(coords, shape, mode_order)
        return CoordinatePattern(shape, mode_order, coords, borrowed)
    arrays = iter(indices)
    levels = tuple(
        _checked_level(next(arrays), next(arrays), level.extent, depth)
        if level.crd_width
        else DENSE
        for depth, level in enumerate(header.levels)
    )
    return Pattern(shape, mode_order, levels, nnz, borrowed)


def _checked_blocks(
    header: Header, indices: list[Array], shape: tuple[int, ...], nnz: int
) -> BlockPattern | PackedBlocks:
    arrays = iter(indices)
    parts = {
        level.mode: (next(arrays), next(arrays) if level.crd_width else None)
        for level in header.levels
    }
    grid = next(arrays)
    grid = grid.reshape(len(shape), len(grid) // len(shape) if shape else nnz)
    blocks = checked_blocks([parts[mode] for mode in sorted(parts)], grid, tuple(parts))
    pattern = checked_tiles(blocks, header.generators, header.side) if header.generators else blocks
    if (pattern.shape, pattern.nnz) != (shape, nnz):
        raise FormatError(
            f"the header claims {nnz} values and shape {shape}, but the blocks hold {pattern.nnz} "
            f"and their sectors give {pattern.shape}"
        )
    return pattern


def _checked_level(pos: Array, crd: Array, extent: int, depth: int) -> Level:
    if pos[0] != 0 or pos[-1] != len(crd):
        raise FormatError(
            f"the positions of level {depth} run from {pos[0]} to {pos[-1]}, not 0 to {len(crd)}"
        )
    fiber = find_bad_fiber(pos, crd, extent)
    if fiber < 0:
        return compressed(pos, crd)
    if not pos[fiber] <= pos[fiber + 1] <= len(crd):
        raise FormatError(f"the positions of level {depth} are out of order at fiber {fiber}")
    raise FormatError(
        f"the coordinates in fiber {fiber} of level {depth} do not rise strictly within the "
        f"extent {extent}"
    )


def _check_coords(coords: Array, shape: tuple[int, ...], mode_order: tuple[int, ...]) -> None:
    for mode, row in enumerate(coords):
        # Read without a sign, a negative coordinate is above every extent.
        if len(row) and int(row.view(np.uint64).max()) >= shape[mode]:
            raise FormatError(f"a coordinate of mode {mode} is outside the extent {shape[mode]}")
    entry = find_unsorted_entry(coords, mode_order)
    if entry >= 0:
        raise FormatError(f"entry {entry} is out of order, or repeats the one before it")
