"""The totals at the head of a report and of its picture."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fiberfuse.expression.messages import counted, listed
from fiberfuse.reporting.figures import Blame, Figures, OutputFigures
from fiberfuse.reporting.wording import (
    duration,
    number,
    one_line,
    rough_duration,
    shape,
    size,
    times,
)

MOST_NAMED_FACTORS = 16  # in a tree that anyone could read
_MOST_OUTPUTS = 10


def title_of(figures: Figures) -> str:
    terms, text = figures["terms"], figures["expression"]
    names, factors = listed(x["name"] for x in figures["outputs"]), len(terms[0]["path"]) + 1
    if len(terms) == 1 and len(text) > 90 and factors > MOST_NAMED_FACTORS:
        return f"a product of {factors:,} factors"
    if len(terms) == 1 or ("\n" not in text.strip() and len(text) < 90):
        return one_line(text, 90)
    return f"{one_line(names, 60)}, from {len(terms):,} terms"


def own_names(figures: Figures) -> set[str]:
    """The words of the user's expression."""
    return set(re.findall(r"\w+", figures["expression"]))


def in_one_piece(figures: Figures) -> bool:
    return not (figures["refusal"] or (figures["slices"] and figures["slices"]["indices"]))


def whole_bytes(figures: Figures) -> float:
    slices = figures["slices"]
    return figures["peak_bytes"] if slices is None else slices["whole_peak_bytes"]


def totals(figures: Figures) -> str:
    """In one line."""
    parts = [f"{number(figures['multiplies'])} multiplies"]
    if figures["seconds"]:
        parts.append(_time(figures["seconds"], figures))
    memory = f"{size(whole_bytes(figures))} at the peak"
    if figures["refusal"]:
        memory += f", which would not fit in {size(figures['memory_limit'])}"
    elif not in_one_piece(figures):
        memory += f" in one piece, {size(figures['peak_bytes'])} in slices"
    return ", ".join([*parts, memory])


def summary_rows(figures: Figures) -> Iterator[tuple[str, str]]:
    for output in figures["outputs"][:_MOST_OUTPUTS]:
        yield one_line(output["name"], 30), _output(output, figures["dtype"])
    multiplies, dense = figures["multiplies"], figures["dense_multiplies"]
    yield "multiplies", number(multiplies)
    if figures["seconds"] and figures["first_seconds"]:
        time, first = _time(figures["seconds"], figures), rough_duration(figures["first_seconds"])
        if figures["refusal"]:
            yield "time", f"{time}, if there were memory enough"
        else:
            yield "time", f"{time}; {first} for a first call"
    if profile := figures.get("profile"):
        first, later = duration(profile["first_seconds"]), duration(profile["seconds"])
        yield "measured", f"{later}; {first} for the first run, without planning"
    yield from _memory(figures)
    saving = f", {times(dense / multiplies)} as many" if 0 < 1.05 * multiplies < dense else ""
    yield "if dense", f"{number(dense)} multiplies{saving}"
    if any(step["stage"] != step["number"] for step in figures["steps"]):
        ratio, peak = figures["fusion_speedup"], size(figures["unfused_peak_bytes"])
        longer = f"about {times(ratio) + ' ' if ratio >= 1.05 else ''}as long"
        work = number(figures["unfused_multiplies"])
        yield "if unfused", f"{work} multiplies, {peak} at the peak, {longer}"


def _output(output: OutputFigures, dtype: str) -> str:
    text, nnz = f"{shape(output['shape'])} {dtype}", number(output["nnz"])
    if not output["shape"]:
        return text
    if output["exact"]:
        text += f", {nnz} nonzeros"
    else:
        text += f", about {nnz} nonzeros (at most {number(output['nnz_bound'])})"
    if "bytes" in output:
        text += f" in {size(output['bytes'])}"
    if "measured_nnz" in output:
        text += f"; measured {number(output['measured_nnz'])} nonzeros"
    return text


def _time(seconds: float, figures: Figures) -> str:
    return f"about {rough_duration(seconds)} on {counted(figures['threads'] or 1, 'thread')}"


def _memory(figures: Figures) -> Iterator[tuple[str, str]]:
    whole, limit, memory = whole_bytes(figures), figures["memory_limit"], figures["memory"]
    text = size(whole) + " in one piece" * (not in_one_piece(figures))
    if held := sum(operand.get("bytes", 0) for operand in figures["operands"]):
        text += f", beside {size(held)} of operands"
    too_large = bool(figures["refusal"]) or whole > limit
    yield "peak memory", text + f"; would not fit in {size(limit)}" * too_large
    if memory and too_large:
        yield "largest", _blamed(memory["largest"])
    if tiles := figures.get("tiles"):
        along = f"{number(tiles['count'])} along {one_line(listed(tiles['indices']), 40)}"
        made = one_line(listed(tiles["statements"]), 40) or "the numerator"
        yield "tiles", f"{along}, each with {number(tiles['values'])} values of {made}"
        yield "if untiled", f"{size(tiles['whole_peak_bytes'])}, as in the steps below"
    if (slices := figures["slices"]) and slices["indices"] and not figures["refusal"]:
        along = f"{number(slices['count'])} along {one_line(listed(slices['indices']), 40)}"
        yield "slices", f"{along}; {size(figures['peak_bytes'])} at the peak"
    if memory and too_large and memory["least_bytes"]:
        least, kept = size(memory["least_bytes"]), _blamed(memory["largest_kept"])
        yield "at least", f"{least} however it is sliced, for what must be kept: {kept}"


def _blamed(tensor: Blame) -> str:
    return f"{one_line(tensor['name'], 30)} takes {size(tensor['bytes'])}"
