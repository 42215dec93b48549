"""What a report says, whether it is printed or shown in a notebook. Long lists are cut short."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from fiberfuse.expression.messages import counted, listed, printable
from fiberfuse.reporting.figures import Figures, Reordering, StepFigures, TermFigures
from fiberfuse.reporting.labels import written
from fiberfuse.reporting.summary import (
    in_one_piece,
    merged_terms,
    own_names,
    summary_rows,
    title_of,
)
from fiberfuse.reporting.wording import (
    duration,
    extents,
    formula,
    glossary,
    number,
    one_line,
    saving,
    shape,
    share,
    size,
)

T = TypeVar("T")
Row = Sequence[str]

_MOST_STEPS = 30
_MOST_TERMS = 20
_MOST_ROWS = 10
_MOST_NESTS = 4
_ON_BLOCKS = "blocks", "dense", "sum", "divide"
_LEFT_ALIGNED = "of", "tree", "scaling", "computes", "method"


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


def _grid(columns: dict[str, Callable[[T], str]], items: Sequence[T]) -> Grid:
    """Without the columns that are blank."""
    cells = {name: [*map(cell, items)] for name, cell in columns.items()}
    cells = {name: column for name, column in cells.items() if any(column)}
    sides = "".join("<" if name in _LEFT_ALIGNED else ">" for name in cells)
    return Grid(list(cells), sides, list(zip(*cells.values(), strict=True)))


def _summary(figures: Figures) -> Iterator[Section]:
    notes = [f"A call would be refused: {figures['refusal']}"] if figures["refusal"] else []
    grid = Grid((), "<<", list(summary_rows(figures)))
    yield Section(f"Plan for {title_of(figures)}", grid, notes=notes)


def _operands(figures: Figures) -> Iterator[Section]:
    alike: dict[tuple[str, float, bool, float | None], dict[str, None]] = {}
    for x in figures["operands"]:
        kind = shape(x["shape"]), x["nnz"], x["dense"], x.get("bytes")
        alike.setdefault(kind, {})[x["name"]] = None
    kinds = list(alike.items())
    shown = _largest(kinds, _MOST_ROWS, lambda kind: kind[0][1])
    rows = [
        (
            one_line(listed(names), 40),
            lengths,
            "dense" if dense else number(nnz),
            "" if nbytes is None else size(nbytes),
        )
        for (lengths, nnz, dense, nbytes), names in shown
    ]
    grid = Grid(("name", "shape", "nonzeros", "bytes"), "<<>>", rows)
    yield Section("Operands", grid, notes=_omitted(shown, kinds, "smaller kind"))


def _terms(figures: Figures) -> Iterator[Section]:
    terms, spaces = figures["terms"], extents(figures["spaces"])
    if len(terms) == 1:
        scaling = f"on full tensors it would scale as {terms[0]['scaling']}, with {spaces}"
        notes = [one_line(terms[0]["tree"], 280), *[one_line(scaling, 200)] * bool(spaces)]
        yield Section("Tree", notes=notes)
        return
    products = [term for term in terms if term["multiplies"] or term["path"] != [[0]]]
    shown = sorted(products, key=lambda term: -term["share"])[:_MOST_TERMS]
    merged, whole = merged_terms(figures), "time" if figures["seconds"] else "work"
    has_blocks = all(step["method"] in _ON_BLOCKS for step in figures["steps"])
    columns: dict[str, Callable[[TermFigures], str]] = {
        "term": lambda term: f"{term['number']}{'+' * (term['number'] in merged)}",
        "of": lambda term: one_line(term["owner"], 12),
        "tree": lambda term: one_line(term["tree"], 46),
        "scaling": lambda term: one_line(term["scaling"], 16),
        "multiplies": lambda term: number(term["multiplies"]),
        "blocks" if has_blocks else "zeros": lambda term: saving(term["sparsity_saving"]),
        "permutations": lambda term: saving(term["symmetry_saving"]),
        whole: lambda term: share(term["share"]),
    }
    if shown:
        grid, notes = _grid(columns, shown), _omitted(shown, products, "cheaper product")
        if sums := sum(step["share"] for step in figures["steps"] if step["term"] is None):
            notes.append(f"adding up the terms takes {share(sums)} of the {whole}")
        if spaces:
            notes.append(f"scaling: of the costliest step, with {spaces}")
        if savers := [name for name in grid.head if name in ("blocks", "zeros", "permutations")]:
            notes.append(f"{', '.join(savers)}: the factor by which these cut the multiplies")
        if any(term["number"] in merged for term in shown):
            notes.append("+: with the last step of other terms that have a factor in common")
        yield Section("Terms, the costliest first", grid, notes=notes)


def _steps(figures: Figures) -> Iterator[Section]:
    steps, several = figures["steps"], len(figures["terms"]) > 1
    shown = _largest(steps, _MOST_STEPS, lambda step: step["multiplies"])
    columns: dict[str, Callable[[StepFigures], str]] = {
        "step": lambda step: str(step["number"]),
        "term": lambda step: str(step["term"] or "") * several,
        "computes": lambda step: one_line(formula(step), 52),
        "method": _method,
        "nonzeros": lambda step: number(step["nnz"]),
        "measured": lambda step: number(step["measured_nnz"]) if "measured_nnz" in step else "",
        "multiplies": lambda step: number(step["multiplies"]),
        "bytes": lambda step: size(step["bytes"]),
        "time": lambda step: duration(step["seconds"]) if "seconds" in step else "",
    }
    if steps:
        title = "Steps" if in_one_piece(figures) else "Steps, as they would run in one piece"
        notes = _omitted(shown, steps, "cheaper step")
        notes += glossary(map(formula, steps), own_names(figures))
        yield Section(title, _grid(columns, shown), notes=notes)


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
