"""A report's sections as plain text."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from fiberfuse.reporting.sections import Grid, Section

_WIDTH = 100


def as_text(sections: Sequence[Section]) -> str:
    return "\n\n".join("\n".join(_lines(section)) for section in sections)


def _lines(section: Section) -> Iterator[str]:
    yield section.title
    if section.grid is not None:
        yield from (f"  {row}".rstrip() for row in _aligned(section.grid))
    yield from (f"  {line}" for line in section.code)
    for note in section.notes:
        yield textwrap.fill(
            note, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
        )


def _aligned(grid: Grid) -> Iterator[str]:
    rows = [grid.head, *grid.rows] if grid.head else grid.rows
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for cell, width, side in zip(row, widths, grid.sides, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        yield "  ".join(cells)


def _width(text: str) -> int:
    """In a terminal's columns."""
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)
