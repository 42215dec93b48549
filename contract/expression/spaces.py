"""The `spaces` option: which coordinates of a full-sized mode each index runs over."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence, Set
from typing import Any

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError

Cuts = tuple[range | None, ...] | None


class Space:
    """One entry of `spaces`, and what the operands show of its full size."""

    def __init__(self, key: object, value: object) -> None:
        self.label = f"spaces[{key!r}] = {value!r}"
        self.slice = _as_slice(value, self.label)
        self.kept = _closed_range(self.slice)  # None until the full size gives it a meaning
        self.least_full_size = max(self.kept[0], self.kept[-1]) + 1 if self.kept else 0
        if self.least_full_size >= 1 << 63:
            raise OptionError(f"{self.label} needs a mode whose extent does not fit in 64 bits")
        self.full_size: int | None = None
        self.sizes: dict[int, str] = {}  # of the modes that it applies to, each with a tensor

    def shown_full_size(self) -> int | None:
        """The full size, if the modes of this space leave no doubt about it."""
        if self.kept is not None:
            # Only a reversed slice can be as long as the full mode and still change it.
            uncut = (size for size in self.sizes if size != len(self.kept) or self.kept.step < 0)
            return max((size for size in uncut if size >= self.least_full_size), default=None)
        largest = max(self.sizes, default=None)
        if largest is None or len(self.sizes) > 1 or self.length_in(largest) == largest:
            return largest
        return None

    @property
    def is_whole(self) -> bool:
        return self.full_size is not None and self.kept == range(self.full_size)

    def agrees_with(self, other: Space) -> bool:
        return self.slice == other.slice or (self.kept is not None and self.kept == other.kept)

    def length_in(self, full_size: int) -> int:
        return len(range(full_size)[self.slice])


class Spaces:
    """The spaces of one expression. `observe` the tensors first, then `cut` them."""

    def __init__(self, option: Mapping[Any, Any], indices: Set[str]) -> None:
        self._spaces = [Space(key, value) for key, value in option.items()]
        self._of: dict[str, Space] = {}
        for key, space in zip(option, self._spaces, strict=True):
            for index in _key_indices(key, indices):
                if index in indices and self._of.setdefault(index, space).slice != space.slice:
                    raise OptionError(
                        f"index {index} is in both {self._of[index].label} and {space.label}"
                    )
        # A slice that ends where another starts is part of the same axis, which holds them both.
        reach: dict[int, int] = {}
        closed = [(space.kept, space) for space in self._spaces if space.kept]
        for kept, space in sorted(closed, key=lambda pair: -pair[0].start):
            space.least_full_size = max(space.least_full_size, reach.get(kept.stop, 0))
            reach[kept.start] = min(space.least_full_size, reach.get(kept.start, 1 << 63))

    def __contains__(self, index: str) -> bool:
        return index in self._of

    def of(self, index: str) -> Space | None:
        return self._of.get(index)

    def observe(self, name: str, indices: Sequence[str], shape: Sequence[int | None]) -> None:
        """Note a tensor's sizes, which are None where they depend on a space themselves."""
        for index, size in zip(indices, shape, strict=False):
            if size is not None and index in self._of:
                self._of[index].sizes.setdefault(size, name)

    def cut(
        self, name: str, indices: Sequence[str], shape: tuple[int, ...]
    ) -> tuple[Cuts, tuple[int, ...]]:
        """The coordinates to keep in each mode of a tensor, and the shape that is left."""
        cuts = [
            self.cut_mode(index, size, name) if index in self._of else None
            for index, size in zip(indices, shape, strict=True)
        ]
        return cuts_and_shape(cuts, shape)

    def agree(self, first: str, second: str) -> bool:
        """Whether two indices run over the same coordinates."""
        one, other = self._of.get(first), self._of.get(second)
        if one is None or other is None:
            return one is other
        return one.agrees_with(other)

    def coordinates(self, index: str, size: int, name: str) -> range:
        """Those of the index's space. The first mode that asks settles the full size."""
        space = self._of[index]
        if space.full_size is None:
            space.sizes.setdefault(size, name)
            space.full_size = space.shown_full_size()
        if space.kept is None:
            if space.full_size is None:
                space.full_size = self._full_size_from_others(space, index, size, name)
            space.kept = range(space.full_size)[space.slice]
        return space.kept

    def cut_mode(self, index: str, size: int, name: str) -> range | None:
        """The coordinates to keep of a mode whose size alone tells whether it is a block."""
        space, kept = self._of[index], self.coordinates(index, size, name)
        if size == space.full_size:
            return None if kept == range(size) else kept
        if size == len(kept):
            return None
        if space.full_size is None:
            full = f"at least {space.least_full_size}"
        elif space.full_size in space.sizes:
            full = f"{space.full_size}, as in {space.sizes[space.full_size]}"
        else:
            full = str(space.full_size)
        raise ShapeError(
            f"index {index} has extent {size} in {name}, but {space.label} needs the slice's "
            f"size ({len(kept)}) or the full size ({full})"
        )

    def _full_size_from_others(self, space: Space, index: str, size: int, name: str) -> int:
        """All modes of an open slice have one size: are they whole, or already cut?"""
        others = [other for other in self._spaces if other is not space and other.sizes]
        shown = [other.shown_full_size() for other in others]
        if size in shown:
            return size
        for full_size in shown:
            if full_size is not None and space.length_in(full_size) == size:
                return full_size
        # Blocks in another space, or nothing left after cutting, suggest that this is a block too.
        beside_blocks = any(
            full_size is None and other.full_size is None and other.kept is not None
            for other, full_size in zip(others, shown, strict=True)
        )
        if beside_blocks or (size and not space.length_in(size)):
            raise ShapeError(
                f"index {index} has extent {size} in {name}, and nothing shows whether that is "
                f"the full size or already cut to {space.label}; give the slice both its bounds"
            )
        return size


def cuts_and_shape(
    cuts: Sequence[range | None], shape: tuple[int, ...]
) -> tuple[Cuts, tuple[int, ...]]:
    if all(cut is None for cut in cuts):
        return None, shape
    sizes = zip(shape, cuts, strict=True)
    return tuple(cuts), tuple(size if cut is None else len(cut) for size, cut in sizes)


def _key_indices(key: object, indices: Set[str]) -> Sequence[str]:
    if isinstance(key, tuple) and all(isinstance(index, str) for index in key):
        return key
    if not isinstance(key, str):
        raise OperandTypeError(f"a key of spaces must be a str or a tuple of them, not {key!r}")
    if "," in key or " " in key:
        return key.replace(",", " ").split(" ")
    letters = list(key)
    # Nobody lists a letter twice, and a digit or a prime is no index, so such a key is a word.
    if len(set(letters)) < len(letters) or any(c.isascii() and not c.isalpha() for c in letters):
        return [key]
    if key not in indices:
        return letters
    if len(key) > 1 and indices >= set(letters):
        raise OptionError(
            f"the key {key!r} of spaces could be one index or {len(key)}, as the expression "
            f"has both; write {(key,)!r} or {tuple(letters)!r}"
        )
    return [key]


def _as_slice(value: object, label: str) -> slice:
    if not isinstance(value, slice | range):
        raise OperandTypeError(f"{label} must be a slice or a range")
    try:
        start, stop, step = (
            None if bound is None else operator.index(bound)
            for bound in (value.start, value.stop, value.step)
        )
    except TypeError:
        raise OperandTypeError(f"{label} must have integer bounds") from None
    if step == 0:
        raise OptionError(f"{label} has a step of zero")
    if any(bound is not None and abs(bound) >= 1 << 63 for bound in (start, stop, step)):
        raise OptionError(f"{label} has a bound that does not fit in 64 bits")
    if isinstance(value, range):
        if not value:
            return slice(0, 0, 1)
        if min(value[0], value[-1]) < 0:
            raise OptionError(f"{label} holds negative coordinates; a slice counts from the end")
        stop = None if value.stop < 0 else stop
    step = step or 1
    return slice(0 if start is None and step > 0 else start, stop, step)


def _closed_range(cut: slice) -> range | None:
    """The coordinates of a slice whose meaning does not depend on the full size."""
    if cut.start is None or cut.start < 0:
        return None
    if cut.stop is None:
        return range(cut.start, -1, cut.step) if cut.step < 0 else None
    return range(cut.start, cut.stop, cut.step) if cut.stop >= 0 else None
