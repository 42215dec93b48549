"""What a report says, whether it is printed or shown in a notebook. Long lists are cut short."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from fiberfuse.expression.messages import counted, listed, printable
from fiberfuse.reporting.figures import Figures, Reordering, StepFigures
from fiberfuse.reporting.labels import written
from fiberfuse.reporting.wording import (
    duration,
    formula,
    number,
    one_line,
    shape,
    size,
    times,
)

T = TypeVar("T")
Row = Sequence[str]

_MOST_STEPS = 30
_MOST_TERMS = 20
_MOST_ROWS = 10
_MOST_NESTS = 4


class Grid(NamedTuple):
    head: Row
    sides: str  # "<" or ">" for each column
    rows: Sequence[Row]


class Section(NamedTuple):
    title: str
    grid: Grid | None = None
    code: Sequence[str] = ()
    notes: Sequence[str] = ()


def sections_of(figures: Figures) -> list[Section]:
    parts = _summary, _operands, _terms, _steps, _unplanned, _sharing, _nests, _reorderings
    return [section for part in parts for section in part(figures)]


def _largest(items: Sequence[T], most: int, weight: Callable[[T], float]) -> list[T]:
    """The `most` heaviest, in their own order."""
    heaviest = sorted(range(len(items)), key=lambda n: -weight(items[n]))[:most]
    return [items[n] for n in sorted(heaviest)]


def _omitted(shown: Sequence[T], items: Sequence[T], noun: str) -> list[str]:
    rest = len(items) - len(shown)
    return [f"... and {counted(rest, noun)}, listed in to_dict()"] if rest else []


def title_of(figures: Figures) -> str:
    terms = figures["terms"]
    if len(terms) == 1 or ("\n" not in figures["expression"] and len(figures["expression"]) < 90):
        return one_line(figures["expression"], 90)
    names = listed(output["name"] for output in figures["outputs"])
    return f"{one_line(names, 60)}, from {len(terms):,} terms"


def _summary(figures: Figures) -> Iterator[Section]:
    rows = []
    for output in figures["outputs"][:_MOST_ROWS]:
        text, nnz = f"{shape(output['shape'])} {figures['dtype']}", number(output["nnz"])
        if not output["exact"]:
            text += f", about {nnz} nonzeros, at most {number(output['nnz_bound'])}"
        elif output["shape"]:
            text += f", {nnz} nonzeros"
        if "measured_nnz" in output and output["shape"]:
            text += f"; measured {number(output['measured_nnz'])}"
        rows.append((one_line(output["name"], 30), text))
    multiplies, dense = figures["multiplies"], figures["dense_multiplies"]
    rows.append(("multiplies", number(multiplies)))
    memory = size(figures["peak_bytes"])
    if figures["refusal"] or figures["peak_bytes"] > figures["memory_limit"]:
        memory += f"; would not fit in {size(figures['memory_limit'])}"
    rows.append(("peak memory", memory))
    if (slices := figures["slices"]) and slices["indices"] and not figures["refusal"]:
        along = f"{number(slices['count'])} along {one_line(listed(slices['indices']), 40)}"
        rows.append(("slices", f"{along}; in one piece, {size(slices['whole_peak_bytes'])}"))
    saving = f", {times(dense / multiplies)} as many" if 0 < 1.05 * multiplies < dense else ""
    rows.append(("if dense", f"{number(dense)} multiplies{saving}"))
    unfused = "the same, since no step gains by fusion"
    if any(step["stage"] != step["number"] for step in figures["steps"]):
        ratio = figures["fusion_speedup"]
        unfused = (
            f"{number(figures['unfused_multiplies'])} multiplies, "
            f"{size(figures['unfused_peak_bytes'])} at the peak, "
            f"about {times(ratio) + ' ' if ratio >= 1.05 else ''}as long"
        )
    rows.append(("if unfused", unfused))
    if profile := figures.get("profile"):
        first, later = duration(profile["first_seconds"]), duration(profile["seconds"])
        rows.append(("measured", f"{first} for the first run, {later} for a later one"))
    notes = [f"A call would be refused: {figures['refusal']}"] if figures["refusal"] else []
    yield Section(f"Plan for {title_of(figures)}", Grid((), "<<", rows), notes=notes)


def _operands(figures: Figures) -> Iterator[Section]:
    alike: dict[tuple[str, float, bool], dict[str, None]] = {}
    for x in figures["operands"]:
        alike.setdefault((shape(x["shape"]), x["nnz"], x["dense"]), {})[x["name"]] = None
    kinds = list(alike.items())
    shown = _largest(kinds, _MOST_ROWS, lambda kind: kind[0][1])
    rows = [
        (one_line(listed(names), 40), extents, "dense" if dense else number(nnz))
        for (extents, nnz, dense), names in shown
    ]
    grid = Grid(("name", "shape", "nonzeros"), "<<>", rows)
    yield Section("Operands", grid, notes=_omitted(shown, kinds, "smaller kind"))


def _terms(figures: Figures) -> Iterator[Section]:
    terms = figures["terms"]
    if len(terms) == 1:
        yield Section("Tree", notes=[one_line(terms[0]["tree"], 1000)])
        return
    products = [term for term in terms if term["multiplies"] or term["path"] != [[0]]]
    shown = _largest(products, _MOST_TERMS, lambda term: term["multiplies"])
    total = max(figures["multiplies"], 1)
    rows = [
        (
            str(term["number"]),
            one_line(term["statement"], 12),
            one_line(term["tree"], 56),
            number(term["multiplies"]),
            f"{term['multiplies'] / total:.0%}",
        )
        for term in shown
    ]
    if rows:
        grid = Grid(("term", "of", "tree", "multiplies", "share"), "><<>>", rows)
        notes = _omitted(shown, products, "cheaper product")
        if sums := sum(step["multiplies"] for step in figures["steps"] if step["term"] is None):
            notes.append(f"adding up the terms takes {number(sums)}, or {sums / total:.0%}")
        yield Section("Terms", grid, notes=notes)


def _steps(figures: Figures) -> Iterator[Section]:
    steps = figures["steps"]
    shown = _largest(steps, _MOST_STEPS, lambda step: step["multiplies"])
    columns: dict[str, Callable[[StepFigures], str]] = {
        "step": lambda step: str(step["number"]),
        "term": lambda step: str(step["term"] or ""),
        "computes": lambda step: one_line(formula(step), 52),
        "method": _method,
        "nonzeros": lambda step: number(step["nnz"]),
        "measured": lambda step: number(step["measured_nnz"]) if "measured_nnz" in step else "",
        "multiplies": lambda step: number(step["multiplies"]),
        "bytes": lambda step: size(step["bytes"]),
        "time": lambda step: duration(step["seconds"]) if "seconds" in step else "",
    }
    if "profile" not in figures:
        del columns["measured"], columns["time"]
    if len(figures["terms"]) == 1:
        del columns["term"]
    if steps:
        sides = "".join("<" if name in ("computes", "method") else ">" for name in columns)
        rows = [[cell(step) for cell in columns.values()] for step in shown]
        grid = Grid(list(columns), sides, rows)
        yield Section("Steps", grid, notes=_omitted(shown, steps, "cheaper step"))


def _method(step: StepFigures) -> str:
    stored = step["stage"] == step["number"]
    return step["method"] if stored else f"{step['method']} in {step['stage']}"


def _unplanned(figures: Figures) -> Iterator[Section]:
    stages = figures["profile"]["unplanned"] if "profile" in figures else []
    shown = _largest(stages, _MOST_ROWS, lambda stage: stage["seconds"])
    rows = [
        (
            one_line(written("", stage["indices"]), 40),
            stage["method"],
            number(stage["nnz"]),
            number(stage["measured_nnz"]),
            duration(stage["seconds"]),
        )
        for stage in shown
    ]
    if rows:
        yield Section(
            "Steps planned anew during the run, after a result was far from its estimate",
            Grid(("indices", "method", "nonzeros", "measured", "time"), "<<>>>", rows),
            notes=_omitted(shown, stages, "quicker step"),
        )


def _sharing(figures: Figures) -> Iterator[Section]:
    steps, shared, factored = figures["steps"], figures["shared"], figures["factored"]
    shown = _largest(shared, _MOST_ROWS, lambda s: s["uses"] * steps[s["step"] - 1]["multiplies"])
    notes = [
        f"{one_line(formula(steps[item['step'] - 1]), 60)} is computed once and used "
        f"{item['uses']} times"
        for item in shown
    ]
    notes += _omitted(shown, shared, "more shared step")
    groups = _largest(factored, _MOST_ROWS, lambda group: len(group["terms"]))
    notes += [
        f"{one_line(group['factor'], 40)} is factored out of terms {listed(group['terms'])}"
        for group in groups
    ]
    notes += _omitted(groups, factored, "more common factor")
    if notes:
        yield Section("Shared", notes=notes)


def _nests(figures: Figures) -> Iterator[Section]:
    work: dict[int, float] = {}
    for step in figures["steps"]:
        work[step["stage"]] = work.get(step["stage"], 0) + step["multiplies"]
    nests = [step for step in figures["steps"] if "loops" in step]
    shown = _largest(nests, _MOST_NESTS, lambda step: work[step["number"]])
    for step in shown:
        loops = [printable(line) for line in step["loops"]]
        notes = _omitted(shown, nests, "cheaper nest") if step is shown[-1] else []
        yield Section(f"Loops of step {step['number']}", code=loops, notes=notes)


def _reorderings(figures: Figures) -> Iterator[Section]:
    reorderings = figures["reorderings"]
    shown = _largest(reorderings, _MOST_ROWS, lambda reordering: reordering["nnz"])
    notes = [*map(_advice, shown), *_omitted(shown, reorderings, "smaller reordering")]
    if notes:
        yield Section("Reordering", notes=notes)


def _advice(reordering: Reordering) -> str:
    name, order = reordering["name"], reordering["mode_order"]
    stored, needed = (printable(written("", reordering[side])) for side in ("stored", "needed"))
    text = f"step {reordering['step']} sorts {number(reordering['nnz'])} entries of {name} "
    text += f"from {stored} to {needed}"
    return text if order is None else f"{text}; mode_order={tuple(order)} would avoid it"
