"""How a pattern is stored: the order of its modes and the kind of each level."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fiberfuse.errors import CoordinateError, OperandTypeError, OptionError, ShapeError
from fiberfuse.formats.block_pattern import AnyPattern, BlockPattern
from fiberfuse.formats.limits import integers
from fiberfuse.formats.pattern import CoordinatePattern

# "coo", "csr", "csc", "csf", "blocks", or "dense" or "compressed" for each level.
LayoutLike: TypeAlias = str | Sequence[str]

_MATRIX_ORDERS = {"csr": (0, 1), "csc": (1, 0)}


class Layout(NamedTuple):
    mode_order: tuple[int, ...]
    dense: tuple[bool, ...]
    coo: bool = False
    blocks: bool = False
    pads: bool = False  # whether zeros may fill blocks out, as where a user asks for blocks

    @property
    def description(self) -> str | tuple[str, ...]:
        """The `layout` argument that gives this layout, together with its mode order."""
        if self.blocks:
            return "blocks"
        if self.coo:
            return "coo"
        if not any(self.dense):
            return "csf"
        if self.dense == (True, False):
            return "csr" if self.mode_order == (0, 1) else "csc"
        return tuple("dense" if dense else "compressed" for dense in self.dense)

    def of_modes(self, modes: Sequence[int]) -> "Layout":
        """For a tensor of only these modes: the same order of storage, and no dense level."""
        order = tuple(modes.index(mode) for mode in self.mode_order if mode in modes)
        return Layout(order, (False,) * len(order), self.coo, self.blocks)


def natural_layout(ndim: int) -> Layout:
    return Layout(tuple(range(ndim)), (False,) * ndim)


def layout_of(pattern: AnyPattern) -> Layout:
    if isinstance(pattern, BlockPattern):
        return Layout(pattern.mode_order, (False,) * pattern.ndim, blocks=True)
    return Layout(pattern.mode_order, pattern.dense, isinstance(pattern, CoordinatePattern))


def checked_mode(axis: int, ndim: int) -> int:
    """Counted from the start."""
    modes = checked_modes(axis, ndim)
    if len(modes) != 1:
        raise OperandTypeError(f"axis must be one integer, not {axis!r}")
    return modes[0]


def checked_modes(axes: int | Sequence[int], ndim: int) -> tuple[int, ...]:
    given = integers(axes, "axis")
    for axis in given:
        if not -ndim <= axis < ndim:
            raise CoordinateError(f"axis {axis} is outside a tensor of {ndim} modes")
    modes = tuple(axis % ndim for axis in given)
    if len(set(modes)) < len(modes):
        raise ShapeError(f"axis {given} names a mode twice")
    return modes


def checked_permutation(given: Sequence[int], ndim: int, what: str) -> tuple[int, ...]:
    modes = integers(given, what)
    order = tuple(mode + ndim if mode < 0 else mode for mode in modes)
    if sorted(order) != list(range(ndim)):
        raise ShapeError(f"{what} must name each of the {ndim} modes once, not {modes}")
    return order


def checked_layout(layout: LayoutLike, mode_order: Sequence[int] | None, ndim: int) -> Layout:
    """The layout that a user's arguments ask for."""
    order = tuple(range(ndim))
    if mode_order is not None:
        order = checked_permutation(mode_order, ndim, "mode_order")
    if isinstance(layout, str):
        if layout in ("csf", "coo", "blocks"):
            blocks = layout == "blocks"
            return Layout(order, (False,) * ndim, layout == "coo", blocks, pads=blocks)
        if layout in _MATRIX_ORDERS:
            if ndim != 2:
                raise ShapeError(f"layout {layout!r} is for 2 modes, not {ndim}; use 'csf'")
            if mode_order is not None and order != _MATRIX_ORDERS[layout]:
                raise OptionError(f"layout {layout!r} cannot have mode_order {order}")
            return Layout(_MATRIX_ORDERS[layout], (True, False))
    elif isinstance(layout, Sequence) and all(kind in ("dense", "compressed") for kind in layout):
        if len(layout) != ndim:
            raise ShapeError(f"layout names {len(layout)} levels for {ndim} modes")
        return Layout(order, tuple(kind == "dense" for kind in layout))
    raise OptionError(
        "layout must be 'csf', 'coo', 'csr', 'csc', 'blocks', or a sequence with 'dense' or "
        f"'compressed' for each level, not {layout!r}"
    )
