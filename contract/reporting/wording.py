"""Numbers and names in the form in which a reader takes them in."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fiberfuse.expression.messages import printable, shortened
from fiberfuse.reporting.figures import StepFigures
from fiberfuse.reporting.labels import written


def number(value: float) -> str:
    return f"{value:,.0f}" if value < 1e10 else f"{value:.2e}".replace("e+", "e")


def size(nbytes: float) -> str:
    for power, unit in enumerate(("B", "kB", "MB", "GB", "TB", "PB")):
        if nbytes < 999.5 * 1000**power:
            return f"{nbytes / 1000**power:.3g} {unit}"
    return f"{number(nbytes)} B"


def duration(seconds: float) -> str:
    for unit, length in (("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:,.2f} s"


def times(ratio: float) -> str:
    return f"{ratio:.2g} times" if ratio < 10 else f"{number(ratio)} times"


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
