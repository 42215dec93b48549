"""The one reader of text: a few header lines, then a table of numbers through `numpy.loadtxt`."""

import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple, TextIO

import numpy as np

from fiberfuse.errors import FormatError
from fiberfuse.formats.files.paths import open_text
from fiberfuse.formats.growing import GrowingArray
from fiberfuse.formats.keys import Array

# Characters parsed at a time. It bounds the memory for text, and the wait for Ctrl-C.
_CHUNK = 1 << 18
# A mark glued to a field, as in "50%", starts no comment.
_COMMENT = re.compile(r"[#%!](?<!\S.).*")
_SEMICOLON_LINE = re.compile(r"^[ \t]*;.*", re.MULTILINE)  # as MLIR writes its first line
_FORTRAN_EXPONENT = str.maketrans("dD", "ee")
# Fortran drops the letter to make room for a third digit: 1.5-100.
_BARE_EXPONENT = re.compile(r"(\.[0-9]++)([-+][0-9]{3})\b")
_PAIR = re.compile(r"\(([^(),\n]*+),([^(),\n]*+)\)")  # a complex number in Fortran or C++


class Line(NamedTuple):
    number: int
    text: str
    fields: list[str]  # none for a comment

    def error(self, problem: str) -> FormatError:
        shown = self.text if len(self.text) <= 100 else self.text[:97] + "..."
        return FormatError(f"line {self.number}: {problem}: {shown!r}")

    def counts(self, meaning: str) -> tuple[int, ...]:
        """The fields of a header line, which are sizes."""
        if not self.holds_counts():
            raise self.error(f"expected {meaning}, as integers from 0 to 2**63 - 1")
        return tuple(map(int, self.fields))

    def has_pair(self) -> bool:
        """Whether two of the fields are written as a complex number, `(re,im)`."""
        return _PAIR.search(_COMMENT.sub("", self.text)) is not None

    def holds_counts(self) -> bool:
        return all(re.fullmatch(r"\+?[0-9]{1,30}", f) and int(f) < 2**63 for f in self.fields)


def read_lines(path: str, after: int = 0) -> Generator[Line, None, None]:
    """The lines that are not blank, from the one that follows line `after`."""
    with open_text(path) as stream:
        for number, text in enumerate(islice(stream, after, None), after + 1):
            if "\0" in text:
                raise FormatError(f"line {number} has a zero byte: this is not ASCII or UTF-8 text")
            if not text.isspace():
                yield Line(number, text.strip(), _fields(text))


def read_head(path: str, count: int, after: int = 0) -> tuple[list[Line], list[Line]]:
    """Up to `count` lines that have fields, and the comments before and among them."""
    lines: list[Line] = []
    comments: list[Line] = []
    with closing(read_lines(path, after)) as source:
        for line in source:
            (lines if line.fields else comments).append(line)
            if len(lines) == count:
                break
    return lines, comments


class Table:
    """All that follows line `after`, as one array for each of `dtypes`."""

    def __init__(self, path: str, after: int, dtypes: Sequence[np.dtype[Any]]) -> None:
        self._path = path
        self._starts = [(0, after)]  # the rows and the lines before each chunk
        self._record = record = np.dtype([(f"f{n}", dtype) for n, dtype in enumerate(dtypes)])
        columns = {name: GrowingArray(record[name]) for name in record.names or ()}
        self.rows = 0
        with open_text(path) as stream:
            for text in self.chunks(_skipped(stream, after)):
                rows, lines = self._parsed(text, after)
                for name, column in columns.items():
                    column.extend(rows[name])
                self.rows += len(rows)
                after += len(lines) - 1
                self._starts.append((self.rows, after))
        self.columns: list[Array] = [column.array for column in columns.values()]

    def chunks(self, stream: TextIO) -> Iterator[str]:
        """Pieces that cut no row. Each depends only on where it starts, for `line_of`."""
        while text := stream.read(_CHUNK):
            yield text + stream.readline()

    def mended(self, text: str) -> str:
        """A format's chance to respell a chunk that cannot be read. No row may change its line."""
        return text

    def _parsed(self, text: str, after: int) -> tuple[Array, list[str]]:
        lines = _plain(text).split("\n")
        with suppress(ValueError):
            return _parse(lines, self._record), lines
        lines = _plain(self.mended(text)).split("\n")
        with suppress(ValueError):
            return _parse(lines, self._record), lines
        raise _first_fault(text.split("\n"), lines, after, self._record)

    def line_of(self, row: int) -> Line:
        """Only errors need it, so it is found by reading again."""
        rows, after = next(start for start in reversed(self._starts) if start[0] <= row)
        with open_text(self._path) as stream:
            text = next(self.chunks(_skipped(stream, after)))
        lines = self._parsed(text, after)[1]
        at = [number for number, line in enumerate(lines) if line.strip()][row - rows]
        return Line(after + at + 1, text.split("\n")[at].strip(), lines[at].split())

    def refuse(self, faulty: Array, problem: str) -> None:
        """Raise an error for the first row that is `faulty`, if any is."""
        if faulty.any():
            raise self.line_of(int(faulty.argmax())).error(problem)

    def require_rows(self, expected: int, header: Line) -> None:
        if self.rows > expected:
            problem = (
                f"line {header.number} announces {expected} entries, but there are {self.rows}"
            )
            raise self.line_of(expected).error(f"{problem}; this is the first too many")
        if self.rows < expected:
            raise header.error(f"announces {expected} entries, but the file has {self.rows}")


def _skipped(stream: TextIO, lines: int) -> TextIO:
    for _ in islice(stream, lines):
        pass
    return stream


def _plain(text: str) -> str:
    """The same lines without comments and in C's spelling. Most chunks need only the searches."""
    if "#" in text or "%" in text or "!" in text:
        text = _COMMENT.sub("", text)
    if ";" in text:
        text = _SEMICOLON_LINE.sub("", text)
    if "D" in text or "d" in text:
        text = text.translate(_FORTRAN_EXPONENT)
    if "(" in text:
        text = _PAIR.sub(r" \1 \2 ", text)
    return text


def _fields(text: str) -> list[str]:
    return _plain(text).split()


def _parse(lines: Sequence[str], record: np.dtype[Any]) -> Array:
    try:
        return _load(lines, record)
    except ValueError:
        return _parse_rare_spellings(lines, record)


def _parse_rare_spellings(lines: Sequence[str], record: np.dtype[Any]) -> Array:
    """Exponents without a letter, and integers written as floats, as `numpy.savetxt` does."""
    lines = _BARE_EXPONENT.sub(r"\1e\2", "\n".join(lines)).split("\n")
    names = record.names or ()
    floats = _load(lines, np.dtype([(name, np.float64) for name in names]))
    with np.errstate(invalid="ignore"):
        rows = floats.astype(record)
    for field, name in enumerate(names):
        if record[name].kind == "f":
            continue
        if (rows[name] != floats[name]).any() or (abs(floats[name]) >= 2**53).any():
            # Too large to be exact as a float, or no integer at all: only digits will do.
            rows[name] = _load(lines, record[name], field)
    return rows


def _load(lines: Sequence[str], dtype: np.dtype[Any], field: int | None = None) -> Array:
    if not any(map(str.strip, lines)):
        return np.empty(0, dtype)
    with warnings.catch_warnings():
        # Before 2.3, NumPy reads 1.5 as the integer 1 unless its warning is an error.
        warnings.filterwarnings("error", ".*integer via a float", DeprecationWarning)
        return np.loadtxt(lines, dtype, comments=None, usecols=field, ndmin=1)


def _first_fault(
    written: Sequence[str], lines: Sequence[str], after: int, record: np.dtype[Any]
) -> FormatError:
    """Bisect for the shortest start of `lines` that cannot be read, and explain its last line."""
    good, bad = 0, len(lines)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if _parses(lines[:middle], record) else (good, middle)
    line = Line(after + bad, written[good].strip(), lines[good].split())
    expected = len(record.names or ())
    if len(line.fields) != expected:
        return line.error(f"expected {expected} blank-separated fields, found {len(line.fields)}")
    for number, field in enumerate(line.fields):
        dtype = record[number]
        if not _parses([field], np.dtype([("f0", dtype)])):
            wanted = "a number" if dtype.kind == "f" else f"an integer that fits {dtype}"
            return line.error(f"field {number + 1} is not {wanted}")
    return line.error("a column cannot mix decimal points with integers above 2**53")


def _parses(lines: Sequence[str], record: np.dtype[Any]) -> bool:
    try:
        _parse(lines, record)
    except ValueError:
        return False
    return True
