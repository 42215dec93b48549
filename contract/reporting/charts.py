"""Charts of a report's figures: time by term, and work and memory over the run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from fiberfuse.expression.messages import counted
from fiberfuse.reporting.figures import Figures, StepFigures, TermFigures
from fiberfuse.reporting.summary import in_one_piece, merged_terms
from fiberfuse.reporting.wording import extents, one_line, saving, share, size

MOST_TERMS = 14
# Names are the user's, so neither mathtext nor TeX may read them.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
QUIET, LINE, ALERT = "#555555", "#8a8a8a", "#cc4125"
_BAR, _REST = "#3d85c6", "#b7b7b7"


def name_panel(axes: Any, title: str) -> None:
    axes.set_title(title, fontsize=10, color=QUIET, **PLAIN)


def _frame(axes: Any, title: str, axis: Any, wording: Callable[[float], str]) -> None:
    name_panel(axes, title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axis.set_major_formatter(lambda value, _: wording(value))


def draw_terms(axes: Any, figures: Figures) -> list[str]:
    """Gives the notes that explain it."""
    terms = sorted((x for x in figures["terms"] if x["share"]), key=lambda term: -term["share"])
    shown, rest = terms[:MOST_TERMS], terms[MOST_TERMS:]
    bars, merged = [], merged_terms(figures)
    for term in shown:
        saved = (ratio := saving(_saved(term))) and f"saves {ratio}"
        name = f"{one_line(term['owner'], 12)}:  {one_line(term['text'], 50)}"
        if others := merged.get(term["number"]):
            name += f" and {others} like it"
        bars.append((name, term["share"], [one_line(term["scaling"], 30), saved], _BAR))
    if rest:
        bars.append((counted(len(rest), "other term"), sum(x["share"] for x in rest), [], _REST))
    if sums := sum(step["share"] for step in figures["steps"] if step["term"] is None):
        bars.append(("adding up the terms", sums, [], _REST))
    for row, (_, part, remarks, color) in enumerate(bars):
        axes.barh(row, part, color=color)
        text = ",  ".join(filter(None, [share(part), *remarks]))
        axes.annotate(
            text, (part, row), (4, 0), textcoords="offset points", va="center", size=9, **PLAIN
        )
    axes.set_yticks(range(len(bars)), [bar[0] for bar in bars], **PLAIN)
    axes.set_ylim(max(len(bars), 1) - 0.4, -0.6)
    axes.set_xlim(0, 1.5 * max((bar[1] for bar in bars), default=1))
    axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(axes.get_xlim()[1], 1)])
    whole = "time" if figures["seconds"] else "work"
    _frame(axes, f"Share of the {whole}, by term", axes.xaxis, "{:.0%}".format)
    notes = [f"scalings are with {extents(figures['spaces'])}"] * bool(figures["spaces"])
    if any(term["number"] in merged for term in shown):
        notes.append("terms are alike if a factor that they have in common is pulled out")
    saves = any(saving(_saved(term)) for term in shown)
    return notes + ["saves: the factor by which symmetry and sparsity cut the multiplies"] * saves


def _saved(term: TermFigures) -> float:
    return term["sparsity_saving"] * term["symmetry_saving"]


def draw_work(axes: Any, figures: Figures) -> None:
    steps = figures["steps"]
    done = [0.0, *itertools.accumulate(step["share"] for step in steps)]
    axes.plot([0, *(step["number"] for step in steps)], done, color=_BAR)
    axes.set_xlim(0, max(len(figures["steps"]), 1) + 0.5)
    axes.set_ylim(0, 1.03)
    axes.set_xlabel("step", fontsize=9)
    _frame(axes, "Share of the time that has passed", axes.yaxis, "{:.0%}".format)


def draw_memory(axes: Any, figures: Figures) -> None:
    steps = _stored(figures)
    title = "Memory in use, beside the operands"
    title += ", if run in one piece" * (not in_one_piece(figures))
    _frame(axes, title, axes.yaxis, size)
    if not any(held := [step["held_bytes"] for step in steps]):
        axes.set_axis_off()
        return
    edges = [0.5, *(step["number"] + 0.5 for step in steps)]
    axes.stairs([float(x) for x in held], edges, fill=True, color=_BAR, alpha=0.7)
    axes.set_xlim(edges[0], edges[-1])
    axes.set_ylim(0, 1.25 * max(held))
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.set_xlabel("step", fontsize=9)
    top = steps[held.index(max(held))]
    side = "left" if top["number"] < edges[-1] / 2 else "right"
    peak = top["number"], float(max(held))
    text = f"peak: {size(max(held))}"
    axes.annotate(text, peak, (0, 3), textcoords="offset points", ha=side, size=9)
    if (limit := figures["memory_limit"]) < max(held):
        axes.axhline(limit, color=ALERT, linewidth=1)
        name_panel(axes, f"{title}; the red line is the limit, {size(limit)}")
    if len(figures["terms"]) > 1:
        _mark_statements(axes, figures, steps)


def _stored(figures: Figures) -> list[StepFigures]:
    return [step for step in figures["steps"] if step["stage"] == step["number"]]


def _mark_statements(axes: Any, figures: Figures, steps: Sequence[StepFigures]) -> None:
    """Each statement's name stands over its steps, where it has room."""
    owners, latest = [], ""
    statements = {term["statement"]: term["owner"] for term in figures["terms"]}
    for step in steps:
        own = figures["terms"][step["term"] - 1]["owner"] if step["term"] else None
        owners.append(latest := own or statements.get(step["name"], latest))
    start, count = 0.5, steps[-1]["number"]
    for owner, own_steps in itertools.groupby(zip(owners, steps, strict=True), lambda x: x[0]):
        stop, name = [*own_steps][-1][1]["number"] + 0.5, one_line(owner, 12)
        if (stop - start) / count > 0.008 * len(name):
            place, how = ((start + stop) / 2, 0.98), {"ha": "center", "va": "top", "size": 9}
            axes.text(*place, name, transform=axes.get_xaxis_transform(), **how, **PLAIN)
            for edge in (start, stop):
                axes.axvline(edge, color=_REST, linewidth=0.5)
        start = stop
