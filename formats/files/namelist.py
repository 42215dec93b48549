"""The Fortran namelist at the head of a FCIDUMP file."""

import re
from contextlib import closing

from fiberfuse.errors import FormatError
from fiberfuse.formats.files.table import Line, read_lines

_OPENING = re.compile(r"\A[&$]\s*FCI\w*")
_END = re.compile(r"[&$]\s*END\b|/|[&$]\s*\Z|\AEND\Z")
_NOTE = re.compile(r"'[^']*'|\"[^\"]*\"|[!#].*")  # strings and comments, which may hold a slash
_WORD = re.compile(r"([^\s,=()]++)\s*+(?:\([^()]*+\)\s*+)?(=?)")
_INTEGERS = re.compile(r"(?:([0-9]{1,9})\*)?([-+]?[0-9]{1,30})")  # 3*1 stands for 1,1,1
_TRUTH = re.compile(r"\.?([TF])[A-Z]*\.?|([0-9])")
_REAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[DE][-+]?[0-9]++)?")
# A list of reals may run over several lines, but none of those ends in four bare integers.
_INTEGRAL = re.compile(r"\(?\s*+[-+]?[0-9]*+\.[0-9]\S*+(?:\s++\S++)??(?:\s++[0-9]++){4}\Z")
_ALIASES = {"NORBS": "NORB", "ECORE": "CORE"}
_BARE_NAMES = ("KSYM",)  # Dice's flag, which has no equals sign


class Namelist:
    """Values by upper-case name. `last_line` is the number of the line that ends it."""

    def __init__(self, path: str) -> None:
        self._entries: dict[str, tuple[Line, list[str]]] = {}
        values: list[str] | None = None
        with closing(read_lines(path)) as lines:
            for line in lines:
                if not line.fields:
                    continue
                code, opened = _OPENING.subn("", _NOTE.sub(" ", line.text).upper())
                if opened:
                    values = []
                elif values is None:
                    raise line.error("expected the header to start with &FCI")
                elif _INTEGRAL.match(code):
                    raise line.error("expected the header to end with /, &END or $END before this")
                code, *rest = _END.split(code, maxsplit=1)
                if values and code.lstrip().startswith("="):
                    code = values.pop() + code  # a name ended the line before
                for word, is_name in _WORD.findall(code):
                    if is_name or word in _BARE_NAMES:
                        values = self._entries.setdefault(_ALIASES.get(word, word), (line, []))[1]
                    else:
                        values.append(word)
                if rest:
                    if re.search("[0-9]", rest[0]):
                        raise line.error("integrals must start on the line after the header")
                    self.last_line = line.number
                    return
        raise FormatError("ends before a header from &FCI to /, &END or $END is complete")

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def words(self, name: str) -> list[str]:
        return self._entries[name][1]

    def real(self, name: str) -> float:
        """0.0 if there is none. Of a complex number, this is the real part."""
        if name not in self._entries:
            return 0.0
        line, words = self._entries[name]
        is_pair = len(words) == 2 and "(" in line.text
        if not (len(words) == 1 or is_pair) or not all(map(_REAL.fullmatch, words)):
            raise line.error(f"{name} must be one number")
        return float(words[0].replace("D", "E"))

    def integers(self, name: str, most: int) -> tuple[int, ...]:
        if name not in self._entries:
            return ()
        line, words = self._entries[name]
        numbers: list[int] = []
        for word in words:
            match = _INTEGERS.fullmatch(word)
            if not match:
                raise line.error(f"{name} must be made of integers")
            numbers += [int(match[2])] * min(int(match[1] or 1), most - len(numbers))
        return tuple(numbers)

    def integer(self, name: str, default: int | None = None) -> int:
        numbers = self.integers(name, 2)
        if len(set(numbers)) > 1:
            raise self._entries[name][0].error(f"{name} must be one integer")
        if numbers:
            return numbers[0]
        if default is None:
            raise FormatError(f"the header gives no {name}")
        return default

    def flag(self, name: str) -> bool:
        if name not in self._entries:
            return False
        line, words = self._entries[name]
        match = _TRUTH.fullmatch("".join(words[:1]))
        if not match:
            raise line.error(f"{name} must be .TRUE., .FALSE., 1 or 0")
        return (match[1] or match[2]) not in "F0"
