"""The header of a tensor's bytes, which says what arrays follow. See docs/tensors.md."""

import struct
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.block_pattern import AnyPattern, BlockPattern
from fiberfuse.formats.limits import MAX_EXTENT, MAX_ORDER
from fiberfuse.formats.packed_blocks import PackedBlocks
from fiberfuse.formats.packing import PackedPattern, StoredPattern, indexed
from fiberfuse.formats.pattern import CoordinatePattern
from fiberfuse.formats.symmetry import Element
from fiberfuse.formats.values import DTYPES

# The high bit and the line ends show up a transfer that took the bytes for text.
MAGIC = b"\x89CSF\r\n\x1a\n"
VERSION = 2
LEVELS, COO, BLOCKS = range(3)
_PACKED = 3  # is added to a layout
# A layout is written in the version that brought it, so that older readers go on reading it.
_FIRST_VERSIONS = {LEVELS: 1, COO: 1, BLOCKS: 2} | dict.fromkeys(range(_PACKED, 2 * _PACKED), 2)

_PREFIX = struct.Struct("<8sI")  # magic, version: the same in every version
_SUMMARY = struct.Struct("<HH8sQ")  # order, layout, dtype, number of values
_LEVEL = struct.Struct("<IHHQQ")  # as LevelRecord
_BLOCK_COUNT = struct.Struct("<Q")  # after the levels, in that layout alone
_PACKING = struct.Struct("<QH")  # the side of tiles, and the number of generators that follow
_SPARE_GENERATORS = 16  # beside exchanges; each at least doubles the cosets
_LEVELS_OFFSET = _PREFIX.size + _SUMMARY.size
_DTYPE_CODES = {f"{k}{n}".encode().ljust(8, b"\0"): dtype for (k, n), dtype in DTYPES.items()}


class LevelRecord(NamedTuple):
    """Widths are in bytes. They and the length of `crd` are 0 in dense levels and in COO.

    For blocks they are those of the sectors' starts and members, and the length counts sectors.
    """

    mode: int
    pos_width: int
    crd_width: int
    extent: int
    crd_length: int


class ArrayRecord(NamedTuple):
    dtype: np.dtype[Any]
    length: int

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


class Header(NamedTuple):
    """A header that agrees with itself. `arrays` lists the index arrays, then the values."""

    layout: int
    levels: list[LevelRecord]
    arrays: list[ArrayRecord]
    nbytes: int
    generators: list[Element]  # none unless the tensor is packed; not checked yet
    side: int


def write_header(pattern: StoredPattern, dtype: np.dtype[Any]) -> bytes:
    plain, packing = indexed(pattern), []
    coo = isinstance(plain, CoordinatePattern)
    layout = BLOCKS if isinstance(plain, BlockPattern) else COO if coo else LEVELS
    if isinstance(pattern, PackedPattern):
        layout, generators = layout + _PACKED, pattern.symmetry.generators
        side = pattern.side if isinstance(pattern, PackedBlocks) else 0
        packing.append(_PACKING.pack(side, len(generators)))
        packing += [_generator(plain.ndim).pack(sign, *axes) for axes, sign in generators]
    code = f"{dtype.kind}{dtype.itemsize}".encode()
    prefix = _PREFIX.pack(MAGIC, _FIRST_VERSIONS[layout])
    summary = _SUMMARY.pack(pattern.ndim, layout, code, pattern.nnz)
    return b"".join([prefix, summary, *_level_records(plain), *packing])


def _generator(order: int) -> struct.Struct:
    return struct.Struct(f"<{order + 1}b")


def _level_records(pattern: AnyPattern) -> list[bytes]:
    parts, coo = [], isinstance(pattern, CoordinatePattern)
    if isinstance(pattern, BlockPattern):
        for mode in pattern.mode_order:
            sectors = pattern.sectors[mode]
            width = 0 if sectors.members is None else 8
            parts.append(_LEVEL.pack(mode, 8, width, sectors.extent, sectors.count))
        return [*parts, _BLOCK_COUNT.pack(pattern.count)]
    for depth, mode in enumerate(pattern.mode_order):
        pos, crd = (None, None) if coo else pattern.levels[depth]
        if pos is None or crd is None:
            record = LevelRecord(mode, 0, 0, pattern.shape[mode], 0)
        else:
            record = LevelRecord(mode, pos.itemsize, crd.itemsize, pattern.shape[mode], len(crd))
        parts.append(_LEVEL.pack(*record))
    return parts


def read_header(buffer: memoryview) -> Header:
    if not MAGIC.startswith(bytes(buffer[: len(MAGIC)])):
        raise FormatError("the bytes are not a fiberfuse tensor: the magic number is wrong")
    _, version = _unpack(_PREFIX, buffer, 0)
    if version > VERSION:
        raise FormatError(
            f"the tensor has format version {version}, newer than version {VERSION} that this "
            "fiberfuse reads; upgrade fiberfuse"
        )
    if version < 1:
        raise FormatError("the tensor has format version 0, which does not exist")
    order, layout, code, nnz = _unpack(_SUMMARY, buffer, _PREFIX.size)
    if order > MAX_ORDER:
        raise FormatError(f"the header claims {order} modes, and the limit is {MAX_ORDER}")
    if _FIRST_VERSIONS.get(layout) != version:
        raise FormatError(f"the header names the unknown layout {layout} for version {version}")
    if code not in _DTYPE_CODES:
        raise FormatError(f"the header names the unknown dtype {code.rstrip(bytes(1))!r}")
    levels = [
        LevelRecord(*_unpack(_LEVEL, buffer, _LEVELS_OFFSET + depth * _LEVEL.size))
        for depth in range(order)
    ]
    is_packed, layout = divmod(layout, _PACKED)
    _check_levels(levels, layout)
    if not order and nnz > 1:
        raise FormatError(f"the header claims {nnz} values for a scalar")
    end = _LEVELS_OFFSET + order * _LEVEL.size
    if layout == BLOCKS:
        (count,), end = _unpack(_BLOCK_COUNT, buffer, end), end + _BLOCK_COUNT.size
        if (count > nnz and not is_packed) or (nnz and not count):
            raise FormatError(f"the header claims {count} blocks for {nnz} values")
        indices = _block_arrays(levels, count)
    elif layout == COO:
        indices = [ArrayRecord(np.dtype(np.int64), order * nnz)]
    else:
        indices = _level_arrays(levels, nnz)
    side, generators = 0, []
    if is_packed:
        (side, count), end = _unpack(_PACKING, buffer, end), end + _PACKING.size
        if not order or not 0 < count <= order + _SPARE_GENERATORS or (side and layout != BLOCKS):
            raise FormatError(f"the header claims {count} generators and tiles of side {side}")
        for _ in range(count):
            (sign, *axes), end = _unpack(_generator(order), buffer, end), end + order + 1
            generators.append((tuple(axes), sign))
    arrays = [*indices, ArrayRecord(_DTYPE_CODES[code], nnz)]
    return Header(layout, levels, arrays, end, generators, side)


def _unpack(fields: struct.Struct, buffer: memoryview, offset: int) -> tuple[Any, ...]:
    if len(buffer) < offset + fields.size:
        raise FormatError(f"the tensor is truncated: its header ends after {len(buffer)} bytes")
    return fields.unpack_from(buffer, offset)


def _check_levels(levels: list[LevelRecord], layout: int) -> None:
    modes = [level.mode for level in levels]
    if sorted(modes) != list(range(len(levels))):
        raise FormatError(f"the header's mode order {modes} does not name each mode once")
    for depth, level in enumerate(levels):
        widths = {level.pos_width, level.crd_width}
        if level.extent > MAX_EXTENT:
            raise FormatError(f"level {depth} has extent {level.extent}, above 2**63 - 1")
        if layout == BLOCKS:
            possible = level.pos_width == 8 and level.crd_width in (0, 8)
        else:
            is_bare = widths == {0} and not level.crd_length
            possible = is_bare or (layout == LEVELS and widths <= {4, 8})
        if not possible:
            raise FormatError(f"level {depth} has impossible index arrays: {level}")


def _block_arrays(levels: list[LevelRecord], count: int) -> list[ArrayRecord]:
    lengths = []
    for level in levels:
        lengths += [level.crd_length + 1, *([level.extent] if level.crd_width else [])]
    return [ArrayRecord(np.dtype(np.int64), n) for n in (*lengths, len(levels) * count)]


def _level_arrays(levels: list[LevelRecord], nnz: int) -> list[ArrayRecord]:
    arrays, size = [], 1
    for level in levels:
        if level.crd_width:
            arrays.append(ArrayRecord(np.dtype(f"i{level.pos_width}"), size + 1))
            arrays.append(ArrayRecord(np.dtype(f"i{level.crd_width}"), level.crd_length))
            size = level.crd_length
        else:
            size *= level.extent
    if levels and size != nnz:
        raise FormatError(f"the header claims {nnz} values, but its levels hold {size}")
    return arrays
