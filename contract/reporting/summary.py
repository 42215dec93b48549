"""The totals at the head of a report and of its picture."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fiberfuse.expression.messages import counted, listed
from fiberfuse.reporting.figures import Blame, Figures, OutputFigures, Slices, Tiles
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
    # A permutation operator has a term for each image of its part, which the user did not write.
    written = sum(not re.fullmatch(r"part\d+\([^()]*\)", term["tree"]) for term in terms)
    return f"{one_line(names, 60)}, from {counted(written, 'term')}"


def own_names(figures: Figures) -> set[str]:
    """The words of the user's expression."""
    return set(re.findall(r"\w+", figures["expression"]))


def merged_terms(figures: Figures) -> dict[int, int]:
    """The terms that pay for the last step of others too, with the number of those."""
    return {group["terms"][0]: len(group["terms"]) - 1 for group in figures["factored"]}


def in_one_piece(figures: Figures) -> bool:
    is_sliced = figures["slices"] and figures["slices"]["indices"]
    return not (figures["refusal"] or is_sliced or "tiles" in figures)


def whole_bytes(figures: Figures) -> float:
    parts = figures.get("tiles") or figures["slices"]
    return figures["peak_bytes"] if parts is None else parts["whole_peak_bytes"]


def totals(figures: Figures) -> str:
    """In one line."""
    parts = [f"{number(figures['multiplies'])} multiplies"]
    if figures["seconds"]:
        parts.append(_time(figures["seconds"], figures))
    memory = f"{size(whole_bytes(figures))} at the peak"
    if figures["refusal"] or figures["peak_bytes"] > figures["memory_limit"]:
        memory += f", which would not fit in {size(figures['memory_limit'])}"
    elif not in_one_piece(figures):
        memory += f" in one piece, {size(figures['peak_bytes'])} in "
        memory += "tiles" if "tiles" in figures else "slices"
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
    unfolded = sum(step["unfolded_multiplies"] for step in figures["steps"])
    if unfolded >= 1.05 * multiplies > 0:
        ratio = unfolded / multiplies
        yield (
            "symmetry",
            f"{number(unfolded)} multiplies without permutations, {times(ratio)} as many",
        )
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
    """The peak of the call as it would run comes first."""
    peak, whole, limit = figures["peak_bytes"], whole_bytes(figures), figures["memory_limit"]
    tiles, slices, memory = figures.get("tiles"), figures["slices"], figures["memory"]
    is_sliced = slices and slices["indices"] and not figures["refusal"]
    text = size(peak) + (" in tiles" if tiles else " in slices" if is_sliced else "")
    is_open = slices is not None and not slices["count"]
    text += " in one piece" * bool(figures["refusal"] or is_open)
    if held := sum(operand.get("bytes", 0) for operand in figures["operands"]):
        text += f", beside {size(held)} of operands"
    fits = peak <= limit and not figures["refusal"]
    yield "peak memory", text if fits else f"{text}; would not fit in {size(limit)}"
    if tiles:
        made = one_line(listed(tiles["statements"]), 40) or "the numerator"
        yield "tiles", f"{_along(tiles)}, each with {number(tiles['values'])} values of {made}"
    elif slices and is_sliced:
        yield "slices", _along(slices)
    elif is_open:
        yield "slices", "needed, but not worked out for so long a program; the time is without them"
    if tiles or is_sliced:
        yield "in one piece", size(whole) + f", beyond the limit of {size(limit)}" * (whole > limit)
    if memory and (whole > limit or not fits):
        yield "largest", _blamed(memory["largest"])
        if memory["least_bytes"] and not tiles:
            least, kept = size(memory["least_bytes"]), _blamed(memory["largest_kept"])
            yield "at least", f"{least} however it is sliced, for what must be kept: {kept}"


def _along(parts: Slices | Tiles) -> str:
    return f"{number(parts['count'])} along {one_line(listed(parts['indices']), 40)}"


def _blamed(tensor: Blame) -> str:
    return f"{one_line(tensor['name'], 30)} takes {size(tensor['bytes'])}"
