"""A plan's picture: a program's cost by term, or a product's network and tree."""

from __future__ import annotations

import os
from typing import Any

from fiberfuse.reporting import charts, diagrams
from fiberfuse.reporting.charts import PLAIN, QUIET
from fiberfuse.reporting.figures import Figures
from fiberfuse.reporting.summary import MOST_NAMED_FACTORS, own_names, title_of, totals
from fiberfuse.reporting.wording import glossary


def draw(figures: Figures, path: str | os.PathLike[str] | None) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("pictures need matplotlib: pip install matplotlib") from error
    if path is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    else:
        figure = Figure(layout="constrained")
    figure.suptitle(f"{title_of(figures)}\n{totals(figures)}", **PLAIN)
    if len(figures["terms"]) > 1:
        notes = _draw_program(figure, figures)
    else:
        notes = _draw_product(figure, figures)
    texts = [text.get_text() for axes in figure.axes for text in axes.texts]
    notes += glossary(texts, own_names(figures))
    figure.supxlabel("\n".join(notes), fontsize=9, color=QUIET, **PLAIN)
    if path is not None:
        figure.savefig(path)
    return figure


def _draw_program(figure: Any, figures: Figures) -> list[str]:
    rows = min(len(figures["terms"]) + 1, charts.MOST_TERMS + 2)
    heights = 0.8 + 0.28 * rows, 3.0
    figure.set_size_inches(11, sum(heights) + 1.2)
    # Each has its own margins, since the terms' texts need a wide one.
    above, below = figure.subfigures(2, height_ratios=heights)
    notes = charts.draw_terms(above.subplots(), figures)
    charts.draw_memory(below.subplots(), figures)
    return notes


def _draw_product(figure: Any, figures: Figures) -> list[str]:
    nodes = diagrams.tree_of(figures)
    factors = sum(not node.children for node in nodes)
    if factors > MOST_NAMED_FACTORS:
        figure.set_size_inches(13, 7.5)
        panels = figure.subplot_mosaic("ab;ac", width_ratios=(5, 4))
        diagrams.draw_large_network(panels["a"], nodes)
        charts.draw_work(panels["b"], figures)
        charts.draw_memory(panels["c"], figures)
        return []
    figure.set_size_inches(9 + 0.6 * factors, min(4.5 + 0.25 * factors, 8))
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    diagrams.draw_network(left, nodes)
    diagrams.draw_tree(right, nodes)
    return [
        "numbers are nonzeros, estimated for products; a product on the way goes by its indices"
    ] * bool(nodes)
