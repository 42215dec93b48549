"""Numbers and names in the form in which a reader takes them in."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping, Sequence

from fiberfuse.expression.messages import printable, shortened
from fiberfuse.reporting.figures import StepFigures
from fiberfuse.reporting.labels import written

_MADE_UP = {
    r"\bop\d+\b": "op0 is the first operand, op1 the second, and so on",
    r"\btmp_*\d+\b": "tmpN is the result of step N",
    r"\bpart\d+\b": "partN is a sum in parentheses, or all that stands under one P(...)",
    r"\bonto\b": "onto is the pattern that the result is wanted on",
    r"\.\.\.\[-\d": "...[-1] is the last mode under the ellipsis",
    r"'\d": "i'N is a mode of size 1 in opN, which broadcasts along i",
}
_YEAR = 365.25 * 86_400
_LONG_UNITS = ("s", 1, 120), ("min", 60, 120), ("h", 3600, 72), ("days", 86_400, 730)


def number(value: float) -> str:
    return f"{value:,.0f}" if value < 1e9 else re.sub(r"e\+0?", "e", f"{value:.2e}")


def size(nbytes: float) -> str:
    for power, unit in enumerate(("B", "kB", "MB", "GB", "TB", "PB", "EB")):
        if nbytes < 999.5 * 1000**power:
            return f"{nbytes / 1000**power:.3g} {unit}"
    return f"{number(nbytes)} B"


def duration(seconds: float) -> str:
    for unit, length in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * length:
            return f"{seconds / length:.3g} {unit}"
    for unit, length, longest in _LONG_UNITS:
        if seconds < longest * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds / _YEAR:.3g} years"


def rough_duration(seconds: float) -> str:
    """An estimate deserves two digits."""
    amount, unit = duration(seconds).split()
    rounded = float(f"{float(amount):.2g}")
    return f"{number(rounded) if rounded >= 10 else f'{rounded:g}'} {unit}"


def share(part: float) -> str:
    return "<1%" if 0 < part < 0.005 else f"{part:.0%}"


def times(ratio: float) -> str:
    return f"{ratio:.2g} times" if ratio < 10 else f"{number(ratio)} times"


def saving(ratio: float) -> str:
    return times(ratio).replace(" times", "x") if ratio >= 1.05 else ""


def shape(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents)) or "scalar"


def one_line(text: str, length: int) -> str:
    return shortened(printable(re.sub(r"[ \t\r\n]+", " ", text).strip(" ")), length)


def formula(step: StepFigures) -> str:
    factors = [written(factor["name"], factor["indices"]) for factor in step["factors"]]
    right = " ".join(factors)
    if "coefficients" in step:
        scales = ({"1": "", "-1": "-"}.get(c, f"{c} ") for c in step["coefficients"])
        right = " + ".join(map(str.__add__, scales, factors)).replace(" + -", " - ")
    elif step["method"] == "divide":
        right = f"{factors[0]} / divisor of {', '.join(factors[1:])}"
    return f"{written(step['name'], step['indices'])} = {right}"


def extents(spaces: Mapping[str, int]) -> str:
    return one_line(", ".join(f"{index} = {extent:,}" for index, extent in spaces.items()), 80)


def glossary(texts: Iterable[str], named: Container[str]) -> list[str]:
    """What the names mean that occur in some texts, and that the user has not `named`."""
    joined = " ".join(texts)
    return [
        meaning
        for pattern, meaning in _MADE_UP.items()
        if any(found not in named for found in re.findall(pattern, joined))
    ]
