"""The spaces that assigned names keep, so that none is read as a block that it is not.

Sizes cannot tell: two spaces may be equally long, and one may be as long as another's whole axis.
"""

from __future__ import annotations

from fiberfuse.errors import ShapeError
from fiberfuse.expression.flat import FlatFactor, FlatStatement
from fiberfuse.expression.program import Shape
from fiberfuse.expression.spaces import Cuts, Space, Spaces, cuts_and_shape

# The spaces of one mode: none if nothing gave it one, and several if an index without a space
# ran over blocks of each.
Held = tuple[Space, ...]


class Intermediates:
    """Statements are `assign`ed in order, each after its factors were `cut`."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._held: list[tuple[Held, ...]] = []  # by statement and mode
        # By name, mode and extent: the spaces, or None for no space, of values that were replaced.
        self._replaced: dict[str, dict[tuple[int, int], set[Space | None]]] = {}
        self._latest: dict[str, tuple[int, Shape]] = {}

    def cut(self, factor: FlatFactor, shape: Shape) -> tuple[Cuts, Shape]:
        """As `Spaces.cut`, for a factor that reads an assigned name."""
        cuts = []
        for mode, (index, size) in enumerate(zip(factor.indices, shape, strict=True)):
            held, wanted = self._held[~factor.source][mode], self._spaces.of(index)
            if wanted is None or not held:
                cuts.append(self._spaces.cut_mode(index, size, factor.name) if wanted else None)
                if cuts[-1] is None:
                    self._check_not_replaced(factor.name, index, (mode, size), held)
            else:
                cuts.append(self._cut_block(factor.name, index, size, held, wanted))
        return cuts_and_shape(cuts, shape)

    def assign(self, statement: FlatStatement, shape: Shape) -> None:
        found: dict[str, dict[Space, None]] = {index: {} for index in statement.indices}
        factors = [factor for term in statement.terms for factor in term.factors]
        for factor in factors:
            for mode, index in enumerate(factor.indices):
                if index not in found:
                    continue
                # An open slice has no coordinates yet if it has only read blocks of its equals.
                own = self._spaces.of((factor.spaced_as or factor.indices)[mode])
                if own and own.kept is not None:
                    found[index][own] = None
                elif factor.source < 0:
                    found[index].update(dict.fromkeys(self._held[~factor.source][mode]))
        modes = [tuple(spaces) for spaces in found.values()]
        self._held.append((*modes, *[modes[mode] for mode in statement.copies]))
        if statement.name in self._latest:
            number, earlier_shape = self._latest[statement.name]
            if all(factor.source != ~number for factor in factors):
                replaced = self._replaced.setdefault(statement.name, {})
                for place, held in zip(enumerate(earlier_shape), self._held[number], strict=True):
                    replaced.setdefault(place, set()).update(held or [None])
        self._latest[statement.name] = len(self._held) - 1, shape

    def _cut_block(
        self, name: str, index: str, size: int, held: Held, wanted: Space
    ) -> range | None:
        other = next((space for space in held if not space.agrees_with(wanted)), None)
        if other is None:
            return None
        if all(space.agrees_with(other) for space in held):
            assert other.kept is not None
            kept = self._spaces.coordinates(index, size, name)
            # Positions in a block are not coordinates, so on two axes a cut could mean either.
            one_axis = wanted.full_size is not None and wanted.full_size == other.full_size
            if kept == other.kept:
                return None
            if (one_axis or other.kept == range(size)) and _is_within(kept, other.kept):
                return _positions(kept, other.kept)
        raise ShapeError(
            f"{name} was last assigned in {other.label}, so index {index} cannot read it in "
            f"{wanted.label}; give each block a name of its own, or assign {name} whole"
        )

    def _check_not_replaced(
        self, name: str, index: str, place: tuple[int, int], held: Held
    ) -> None:
        """One side has no space, so the read stands, unless it better fits a value that is gone."""
        wanted = self._spaces.of(index)
        earlier = self._replaced.get(name, {}).get(place, ())
        if wanted is None:
            blocks = [space for space in held if not space.is_whole]
            if not blocks or None not in earlier:
                return
            conflict = f"in {blocks[0].label}, but index {index} reads it in no space"
        elif not wanted.is_whole and any(space and space.agrees_with(wanted) for space in earlier):
            conflict = f"in no space, but index {index} reads it in {wanted.label}"
        else:
            return
        raise ShapeError(
            f"{name} was last assigned {conflict}, as an earlier {name} was assigned, which that "
            "replaced; give each block a name of its own"
        )


def _is_within(part: range, block: range) -> bool:
    return all(coordinate in block for coordinate in (*part[:2], *part[-1:]))


def _positions(part: range, block: range) -> range:
    if not part:
        return range(0)
    first = block.index(part[0])
    step = part.step // block.step if len(part) > 1 else 1
    return range(first, max(first + step * len(part), -1), step)
