"""A picture of a plan's network and tree; of its costliest term, if it has several."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from typing import Any, NamedTuple

from fiberfuse.reporting.figures import FactorFigures, Figures
from fiberfuse.reporting.labels import written
from fiberfuse.reporting.sections import title_of
from fiberfuse.reporting.wording import number, one_line, size

_INPUT, _STORED, _FUSED, _FREE, _LINE = "#cfe2f3", "#f9cb9c", "#ffffff", "#cc4125", "#8a8a8a"
_MOST_DETAILED = 10  # inputs, up to which every node has its full label
_MOST_NAMED = 64
_MOST_SPRINGS = 400  # nodes, above which a layout by forces takes too long
# Names are the user's, so neither mathtext nor TeX may read them.
_PLAIN = {"parse_math": False, "usetex": False, "ha": "center", "va": "center"}


class _Node(NamedTuple):
    """Children come later in the list of nodes than their parent."""

    tensor: FactorFigures
    children: list[int]
    color: str


def draw(figures: Figures, path: str | os.PathLike[str] | None) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("pictures need matplotlib: pip install matplotlib") from error
    term = max(figures["terms"], key=lambda term: term["multiplies"])
    nodes = _tree_of(figures, term["number"])
    inputs = sum(not node.children for node in nodes)
    inches = min(10 + 0.5 * inputs, 18), min(4.5 + 0.15 * inputs, 9)
    if path is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=inches, layout="constrained")
    else:
        figure = Figure(figsize=inches, layout="constrained")
    title = title_of(figures)
    if len(figures["terms"]) > 1:
        title += f"\ncostliest term: {one_line(term['text'], 80)}"
    totals = (
        f"{number(figures['multiplies'])} multiplies, {size(figures['peak_bytes'])} at the peak"
    )
    figure.suptitle(f"{title}\n{totals}", **_PLAIN | {"va": "top"})
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    for axes, name in ((left, "Network"), (right, "Tree, with estimated nonzeros")):
        axes.set_title(name, fontsize=10, color="#555555")
        axes.set_axis_off()
        axes.margins(0.14 if inputs <= _MOST_DETAILED else 0.05)
    if nodes:
        _draw_network(left, nodes, inputs)
        _draw_tree(right, nodes, inputs)
    _add_legend(figure)
    if path is not None:
        figure.savefig(path)
    return figure


def _tree_of(figures: Figures, term: int) -> list[_Node]:
    """The term's last step and all below it. What other terms have made counts as an input."""
    steps = {step["number"]: step for step in figures["steps"] if step["term"] == term}
    if not steps:
        return []
    last = steps[max(steps)]
    tensors = [
        FactorFigures(name=last["name"], indices=last["indices"], nnz=last["nnz"], step=max(steps))
    ]
    nodes = []
    for tensor in tensors:
        step = steps.get(tensor["step"] or 0)
        # A step that several others read has index names of its own.
        if step is None or step["indices"] != tensor["indices"]:
            nodes.append(_Node(tensor, [], _INPUT))
            continue
        del steps[step["number"]]
        children = list(range(len(tensors), len(tensors) + len(step["factors"])))
        tensors += step["factors"]
        nodes.append(
            _Node(tensor, children, _STORED if step["stage"] == step["number"] else _FUSED)
        )
    return nodes


def _draw_network(axes: Any, nodes: list[_Node], inputs: int) -> None:
    import networkx

    tensors = [node.tensor for node in nodes if not node.children]
    graph = networkx.Graph()
    graph.add_nodes_from(range(len(tensors)))
    graph.add_edges_from((n, index) for n, x in enumerate(tensors) for index in x["indices"])
    if len(graph) > _MOST_SPRINGS:
        order = networkx.dfs_preorder_nodes(graph)
        places = networkx.circular_layout(list(order))
    elif networkx.is_connected(graph):
        places = networkx.kamada_kawai_layout(graph)
    else:
        places = networkx.spring_layout(graph, seed=0)
    _draw_lines(axes, [(places[one], places[other]) for one, other in graph.edges], 1.0)
    for n, tensor in enumerate(tensors):
        _draw_node(axes, places[n], one_line(tensor["name"], 24), _INPUT, inputs)
    free = nodes[0].tensor["indices"]
    for index in (node for node in graph if isinstance(node, str)):
        color = _FREE if index in free else "#333333"
        if inputs <= _MOST_NAMED:
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
            axes.text(*places[index], one_line(index, 12), color=color, bbox=box, **_PLAIN)


def _draw_tree(axes: Any, nodes: list[_Node], inputs: int) -> None:
    order, stack = [], [0]
    while stack:
        order.append(stack.pop())
        stack += reversed(nodes[order[-1]].children)
    depths: dict[int, int] = defaultdict(int)
    for n in order:
        depths.update(dict.fromkeys(nodes[n].children, depths[n] + 1))
    leaves = [n for n in order if not nodes[n].children]
    columns = {n: float(column) for column, n in enumerate(leaves)}
    for n in reversed(order):
        if children := nodes[n].children:
            columns[n] = sum(columns[child] for child in children) / len(children)
    places = {n: (columns[n], -depths[n]) for n in order}
    edges = [(n, child) for n in order for child in nodes[n].children]
    widths = [0.5 + 0.5 * math.log10(1 + min(nodes[c].tensor["nnz"], 1e12)) for _, c in edges]
    _draw_lines(axes, [(places[n], places[child]) for n, child in edges], widths)
    for n in order:
        tensor, children, color = nodes[n]
        label = number(tensor["nnz"]) if children else one_line(tensor["name"], 24)
        if inputs <= _MOST_DETAILED:
            name = one_line(written(tensor["name"], tensor["indices"]), 24)
            label = f"{name}\n{number(tensor['nnz'])}"
        _draw_node(axes, places[n], label, color, inputs)


def _draw_lines(axes: Any, lines: list[Any], widths: float | list[float]) -> None:
    from matplotlib.collections import LineCollection

    axes.add_collection(LineCollection(lines, linewidths=widths, colors=_LINE, zorder=1))


def _draw_node(axes: Any, place: Any, label: str, color: str, inputs: int) -> None:
    axes.plot(*place, "o", markersize=3, color=color, markeredgecolor=_LINE)
    if inputs <= _MOST_NAMED:
        outline = "--" if color == _FUSED else "-"
        box = {"boxstyle": "round", "facecolor": color, "edgecolor": _LINE, "linestyle": outline}
        axes.text(*place, label, bbox=box, fontsize=10 if inputs <= _MOST_DETAILED else 6, **_PLAIN)


def _add_legend(figure: Any) -> None:
    from matplotlib.patches import Patch

    entries = [
        Patch(facecolor=_FREE, label="free index"),
        Patch(facecolor=_INPUT, edgecolor=_LINE, label="input"),
        Patch(facecolor=_STORED, edgecolor=_LINE, label="stored"),
        Patch(facecolor=_FUSED, edgecolor=_LINE, linestyle="--", label="fused, never stored"),
    ]
    figure.legend(handles=entries, loc="outside lower center", ncols=len(entries), frameon=False)
