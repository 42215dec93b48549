"""Which operands of a frozen call are bound, and where a call's arguments go among the others."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fiberfuse.errors import ExpressionError, OperandTypeError, ShapeError
from fiberfuse.expression.messages import counted, listed
from fiberfuse.formats.keys import Array


def _is_mapping(given: Any) -> bool:
    """SciPy's DOK matrices are mappings too, but they have a shape."""
    return not hasattr(given, "shape") and isinstance(given, Mapping)


class BoundValues:
    """`names` has one for each operand. They repeat if each factor was given its own.

    Each of the `groups` names a run of operands whose values may be passed as one tuple.
    """

    def __init__(
        self, names: Sequence[str], groups: Mapping[str, range], fixed: Mapping[int, Array]
    ) -> None:
        self.names, self.groups, self.fixed = names, groups, fixed
        self.free = [position for position in range(len(names)) if position not in fixed]
        self._free_names = [names[position] for position in self.free]
        self._group_at = {members.start: name for name, members in groups.items()}
        positions: dict[str, list[int]] = {name: [*members] for name, members in groups.items()}
        for position, name in enumerate(names):
            positions.setdefault(name, []).append(position)
        # Python normalises keywords, so that `ϕ=` arrives as "φ".
        self._positions = {unicodedata.normalize("NFKC", x): n for x, n in positions.items()}
        self._positions.update(positions)

    def adding(self, more: Mapping[int, Array]) -> BoundValues:
        return BoundValues(self.names, self.groups, {**self.fixed, **more})

    def positions(self, key: Any) -> list[int]:
        """Among all operands, from a name or a number that counts the free ones."""
        if isinstance(key, str):
            if key not in self._positions:
                raise ExpressionError(
                    f"unknown keyword or name {listed([key])}: the free operands are "
                    f"{self._listed_free()}, and may be given by position"
                )
            found = self._positions[key]
        elif (
            isinstance(key, bool) or not hasattr(key, "__index__") or not 0 <= key < len(self.free)
        ):
            raise ShapeError(f"{key!r} is no position of the {len(self.free)} free operands")
        else:
            found = [self.free[key]]
        for position in found:
            if position in self.fixed:
                raise ExpressionError(f"{self.names[position]} is bound already")
        return found

    def placed(self, given: Any, named: Mapping[str, Any]) -> dict[int, Any]:
        """By position among all operands. The keys of `given` are as for `positions`."""
        if not _is_mapping(given):
            raise OperandTypeError("name the operands, as in bind(H=h), or pass {position: values}")
        placed: dict[int, Any] = {}
        for key, values in (*given.items(), *named.items()):
            positions = self.positions(key)
            each = self._members(key, values) if key in self.groups else [values] * len(positions)
            for position, own in zip(positions, each, strict=True):
                if position in placed:
                    raise ExpressionError(f"{self.names[position]} is given twice")
                placed[position] = own
        return placed

    def _members(self, group: str, values: Any) -> Sequence[Any]:
        count = len(self.groups[group])
        if not isinstance(values, tuple | list) or len(values) != count:
            raise ShapeError(f"{group} must be a tuple of {counted(count, 'array')} of values")
        return values

    def merged(self, values: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """The values of all operands, from a call's arguments for the free ones."""
        if len(values) == 1 and _is_mapping(values[0]):
            known = {key: x for key, x in values[0].items() if key in self._positions}
            return self._completed(self.placed({**known, **named}, {}))
        if self.groups:
            values = self._without_groups(values)
        rest = self._free_names[len(values) :]
        if len(values) > len(self.free):
            raise self._count_error(len(values) + len(named))
        if len(named) != len(rest) or named.keys() != {*rest}:
            return self._completed(self.placed(dict(enumerate(values)), named))
        merged = [*values, *[named[name] for name in rest]]
        for position in sorted(self.fixed):
            merged.insert(position, self.fixed[position])
        return merged

    def _without_groups(self, values: Sequence[Any]) -> list[Any]:
        flat: list[Any] = []
        for given in values:
            group = self._group_at.get(self.free[len(flat)]) if len(flat) < len(self.free) else None
            is_group = group is not None and isinstance(given, tuple | list)
            flat += self._members(group, given) if group and is_group else [given]
        return flat

    def _completed(self, placed: dict[int, Any]) -> list[Any]:
        if len(placed) < len(self.free):
            raise self._count_error(len(placed))
        placed.update(self.fixed)
        return [placed[position] for position in range(len(self.names))]

    def _listed_free(self) -> str:
        return listed(self._free_names) or "none"

    def _count_error(self, count: int) -> ShapeError:
        return ShapeError(
            f"expected {counted(len(self.free), 'array')} of values, for the operands that are "
            f"not bound ({self._listed_free()}), but got {count}"
        )
