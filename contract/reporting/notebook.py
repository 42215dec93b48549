"""A report's sections as HTML. All text passes through `_tag`, which escapes it."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence

from fiberfuse.reporting.sections import Section

_SIDES = {"<": "text-align:left", ">": "text-align:right"}


def as_html(sections: Sequence[Section]) -> str:
    parts = "\n".join(part for section in sections for part in _parts(section))
    # The classes keep MathJax from reading dollar signs in the text as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{parts}\n</div>'


def _tag(name: str, text: str, side: str = "<") -> str:
    return f'<{name} style="{_SIDES[side]}">{html.escape(text)}</{name}>'


def _parts(section: Section) -> Iterator[str]:
    yield _tag("h4", section.title)
    if (grid := section.grid) is not None:
        yield "<table>"
        for kind, row in [("th", grid.head), *(("td", row) for row in grid.rows)]:
            if row:
                cells = (_tag(kind, *cell) for cell in zip(row, grid.sides, strict=True))
                yield f"<tr>{''.join(cells)}</tr>"
        yield "</table>"
    if section.code:
        yield _tag("pre", "\n".join(section.code))
    yield from (_tag("p", note) for note in section.notes)
