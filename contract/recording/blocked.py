"""Stored tensors as blocks: taking them so, viewing parts of them, moving and adding them."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np

from fiberfuse.estimation.grids import lifted, one_block
from fiberfuse.expression.program import Coefficient, Indices
from fiberfuse.formats.block_pattern import BlockPattern
from fiberfuse.formats.inclusions import Inclusion, Views, compact, positions_at
from fiberfuse.formats.keys import Array
from fiberfuse.kernels.index.block_tables import box_rows
from fiberfuse.kernels.tape.spec import Kind
from fiberfuse.recording.recorder import Recorder
from fiberfuse.recording.stored import Blocked, Dense, Sparse, Stored, narrowed
from fiberfuse.recording.tables import record_boxes

S = TypeVar("S", bound=Stored)

_SMALL_SHARE, _FEW_VALUES = 1 / 64, 2**14


def as_blocks(tensor: Stored) -> Blocked | None:
    """Where it lies. None for a sparse tensor of too many entries."""
    if isinstance(tensor, Blocked):
        return tensor
    if isinstance(tensor, Dense):
        whole = one_block(tensor.shape)
        strides = np.array(tensor.strides, np.int64)[:, None].repeat(whole.count, axis=1)
        views = Views(np.full(whole.count, tensor.offset), strides)
        return Blocked(tensor.buffer, tensor.indices, whole, views)
    if (pattern := lifted(tensor.pattern)) is None:
        return None
    offsets = np.arange(tensor.nnz) if tensor.positions is None else tensor.positions
    views = Views(offsets.astype(np.int64), np.ones_like(pattern.grid))
    return Blocked(tensor.buffer, tensor.indices, pattern, views)


def fastest_last(tensor: Blocked) -> list[str]:
    strides = abs(tensor.views.strides).sum(axis=1).tolist()
    return [tensor.indices[m] for m in sorted(range(len(strides)), key=lambda m: -strides[m])]


def part_of(
    recorder: Recorder,
    tensor: Blocked,
    inclusion: Inclusion,
    part: tuple[BlockPattern, Array],
    indices: Indices,
) -> Blocked:
    """`part` is as `Inclusion.whole` gives it. Blocks that are not evenly strided are gathered."""
    pattern, scales = part[0], tensor.scales_of(part[1])
    if (views := inclusion.views(tensor.views, *part)) is not None:
        return Blocked(tensor.buffer, indices, pattern, views, scales)
    origins = narrowed(inclusion.positions(tensor.views, *part))
    buffer = (
        recorder.gathered(tensor.buffer, origins, pattern.nnz) if pattern.nnz else tensor.buffer
    )
    return Blocked(buffer, indices, pattern, compact(pattern), scales)


def move_blocks(
    recorder: Recorder, out: int, to: Views, source: int, origin: Views, sizes: Array, **how: Any
) -> None:
    combine_blocks(recorder, Kind.BOX_MOVE, sizes, (out, to), (source, origin), **how)


def combine_blocks(
    recorder: Recorder,
    kind: Kind,
    sizes: Array,
    *places: tuple[int, Views],
    scales: Array | None = None,
    coefficient: Coefficient = 1,
    **how: Any,
) -> None:
    """Cell by cell. The `places` are those of out, left and perhaps right."""
    table = box_rows(sizes, [views for _, views in places], how.get("accumulate", False))
    buffers = tuple([buffer for buffer, _ in places])
    for scale in [1] if scales is None else np.unique(scales).tolist():
        rows = table if scales is None else table[scales == scale]
        record_boxes(recorder, buffers, rows, kind=kind, coefficient=scale * coefficient, **how)


def record_compact(recorder: Recorder, tensor: Blocked, **how: Any) -> Blocked:
    pattern = tensor.pattern
    if not pattern.count:
        return tensor._replace(buffer=recorder.zeros(0))
    copy = Blocked(recorder.buffer(pattern.nnz), tensor.indices, pattern, compact(pattern))
    move_blocks(
        recorder,
        copy.buffer,
        copy.views,
        tensor.buffer,
        tensor.views,
        pattern.sizes,
        scales=tensor.scales,
        **how,
    )
    return copy


def apart_if_small(recorder: Recorder, tensor: Stored) -> Stored:
    """A copy of a small part lets `bind` drop the large intermediate that it is from."""
    is_small = _SMALL_SHARE * recorder.sizes[tensor.buffer] > max(tensor.nnz, _FEW_VALUES)
    if isinstance(tensor, Blocked) and is_small and tensor.buffer > recorder.one:
        return record_compact(recorder, tensor)
    return tensor


def unscaled(recorder: Recorder, tensor: S) -> S:
    """For readers that take a block's values as they lie."""
    if isinstance(tensor, Blocked) and tensor.scales is not None:
        return cast("S", record_compact(recorder, tensor))
    return tensor


def add_where_stored(
    recorder: Recorder, total: Blocked, tensor: Stored, coefficient: Coefficient = 1
) -> None:
    """Add what the tensor has inside the blocks of `total`, whose modes it shares."""
    how: dict[str, Any] = {"coefficient": coefficient, "accumulate": True}
    if not (tensor.nnz and total.nnz):
        return
    if isinstance(tensor, Sparse):
        inside, places = positions_at(total.pattern, total.views, tensor.pattern.coords)
        if len(inside):
            origins = tensor.located(narrowed(inside))
            recorder.move(
                total.buffer, narrowed(places), tensor.buffer, origins, len(inside), **how
            )
        return
    source = as_blocks(tensor)
    assert source is not None
    sectors = [
        a.meet(b) for a, b in zip(total.pattern.sectors, source.pattern.sectors, strict=True)
    ]
    into, out_of = (Inclusion(x.pattern, sectors) for x in (total, source))
    grid = min(into, out_of, key=Inclusion.most_blocks).whole()[0]
    holders = np.array([into.holders(grid), out_of.holders(grid)])
    common = np.flatnonzero((holders >= 0).all(axis=0))
    if not len(common):
        return
    part, (ours, theirs) = BlockPattern(sectors, grid.grid[:, common]), holders[:, common]
    to, origin = into.views(total.views, part, ours), out_of.views(source.views, part, theirs)
    scales = source.scales_of(theirs)
    if to is not None and origin is not None:
        move_blocks(
            recorder, total.buffer, to, source.buffer, origin, part.sizes, scales=scales, **how
        )
        return
    if scales is not None:
        some = unscaled(recorder, part_of(recorder, source, out_of, (part, theirs), source.indices))
        add_where_stored(recorder, total, some, coefficient)
        return
    places = narrowed(into.positions(total.views, part, ours))
    origins = narrowed(out_of.positions(source.views, part, theirs))
    recorder.move(total.buffer, places, source.buffer, origins, part.nnz, **how)


def zeros_on(recorder: Recorder, pattern: BlockPattern, indices: Indices) -> Blocked:
    return Blocked(recorder.zeros(pattern.nnz), indices, pattern, compact(pattern))
