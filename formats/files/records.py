"""The records of a FCIDUMP file, each a value and four indices, as Fortran reads them."""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from fiberfuse.formats.files import entries
from fiberfuse.formats.files.table import Table, read_head
from fiberfuse.formats.keys import Array
from fiberfuse.formats.stretches import assign, stretches

_NUMBER = r"[-+.0-9][^\s,()#%!]*+"
# A bare imaginary part must not look like an index, or a stray field would pass for one.
_RECORD = re.compile(
    rf"""^[ \t]*+
    (?: \(\s*+({_NUMBER})\s*+,\s*+({_NUMBER})\s*+\)[\s,]*+
      | ({_NUMBER})(?:[ \t]++(?=\S*[.eEdD])({_NUMBER}))?[\s,]++ )
    ([0-9]++)[\s,]++([0-9]++)[\s,]++([0-9]++)[\s,]++([0-9]++)
    [ \t,]*+(?:(?<=\s)[#%!].*)?$""",
    re.VERBOSE | re.MULTILINE,
)
_CONTINUATION = re.compile(r"[\s,]*+(?:[0-9]++[\s,]*+){0,4}(?:[#%!].*\n?)?|[^(]*\).*\n?")
_MOST_LINES = 16  # of one record


class _HasComplexValues(Exception):
    """The records so far were real."""


class _Records(Table):
    """A record may run over several lines, and a real one may stand among complex ones."""

    def __init__(self, path: str, after: int, is_complex: bool) -> None:
        self.dtype = entries.COMPLEX if is_complex else entries.REAL
        super().__init__(path, after, entries.value_fields(self.dtype) + [np.dtype(np.int32)] * 4)

    def chunks(self, stream: TextIO) -> Iterator[str]:
        ahead = stream.readline()
        while ahead:
            lines = [ahead, next(super().chunks(stream), "")]
            while (ahead := stream.readline()) and len(lines) < _MOST_LINES:
                if not _CONTINUATION.fullmatch(ahead):
                    break
                lines.append(ahead)
            yield "".join(lines)

    def mended(self, text: str) -> str:
        is_complex = self.dtype == entries.COMPLEX

        def on_one_line(record: re.Match[str]) -> str:
            imaginary = record[2] or record[4]
            if imaginary and not is_complex:
                raise _HasComplexValues
            value = f"{record[1] or record[3]} {(imaginary or '0') if is_complex else ''} "
            return value + " ".join(record.group(5, 6, 7, 8)) + "\n" * record[0].count("\n")

        return _RECORD.sub(on_one_line, text)


def read_records(path: str, after: int) -> tuple[Table, Array, Array]:
    """The table, its four rows of indices, and its values."""
    first, _ = read_head(path, 1, after)
    try:
        table = _Records(path, after, bool(first) and len(first[0].fields) == 6)
    except _HasComplexValues:
        table = _Records(path, after, True)
    values = entries.values_in(table, slice(-4), table.dtype)
    indices = np.empty((4, table.rows), np.int32)
    for row in indices[::-1]:
        assign(row, table.columns.pop())
    table.columns.clear()
    faulty = np.empty(table.rows, bool)
    for part in stretches(table.rows):
        given = indices[:, part] > 0
        faulty[part] = (indices[:, part] < 0).any(axis=0) | (given[2] != given[3])
        faulty[part] |= (given[1:] > given[:-1]).any(axis=0)
    table.refuse(
        faulty, "indices count from 1 and must have the form i j k l, i j 0 0, i 0 0 0 or 0 0 0 0"
    )
    return table, indices, values
