"""Drawings of one product: its network, and its tree."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.reporting.charts import ALERT, LINE, PLAIN, name_panel
from fiberfuse.reporting.figures import FactorFigures, Figures
from fiberfuse.reporting.labels import written
from fiberfuse.reporting.wording import number, one_line

_INPUT, _STORED, _FUSED = "#cfe2f3", "#f9cb9c", "#ffffff"
_SIDES, _LATER = ("#3d85c6", "#e69138"), "#cccccc"
_MOST_DETAILED = 7  # factors, up to which the type has its full size
_MOST_SPRINGS = 150  # nodes, above which a layout by forces takes too long
_PIVOTS = 30
_CENTERED = {"ha": "center", "va": "center", **PLAIN}


class Node(NamedTuple):
    """Children come later in the list of nodes than their parent."""

    tensor: FactorFigures
    children: list[int]
    color: str
    multiplies: float = 0.0


def tree_of(figures: Figures) -> list[Node]:
    """The last step and all below it. One that is read twice is drawn twice, under new indices."""
    steps = figures["steps"]
    if not steps:
        return []
    last = steps[-1]
    tensors = [
        FactorFigures(name=last["name"], indices=last["indices"], nnz=last["nnz"], step=len(steps))
    ]
    nodes, primes = [], Counter(last["indices"])
    for tensor in tensors:
        if tensor["step"] is None:
            nodes.append(Node(tensor, [], _INPUT))
            continue
        step, first = steps[tensor["step"] - 1], len(tensors)
        names = dict(zip(step["indices"], tensor["indices"], strict=True))
        for factor in step["factors"]:
            for index in (index for index in factor["indices"] if index not in names):
                names[index] = index + "'" * primes[index]
                primes[index] += 1
            tensors.append(factor | {"indices": [names[index] for index in factor["indices"]]})
        color = _STORED if step["stage"] == step["number"] else _FUSED
        nodes.append(Node(tensor, list(range(first, len(tensors))), color, step["multiplies"]))
    return nodes


def _below(nodes: Sequence[Node], top: int) -> list[int]:
    """From left to right, each before its children."""
    order, stack = [], [top]
    while stack:
        order.append(stack.pop())
        stack += reversed(nodes[order[-1]].children)
    return order


def _graph_of(nodes: Sequence[Node]) -> Any:
    """Factors, by their numbers among the nodes, and the indices that they hold."""
    import networkx

    graph = networkx.Graph()
    for n, node in enumerate(nodes):
        if not node.children:
            graph.add_node(n)
            graph.add_edges_from((n, index) for index in node.tensor["indices"])
    return graph


def _layout(graph: Any) -> Mapping[Any, Any]:
    """Distances on the page follow those in the graph. A large one gets Brandes and Pich's pivot
    MDS, which knows only the distances to a few nodes."""
    import networkx

    linked, firsts = graph.copy(), [next(iter(x)) for x in _parts(graph)]
    linked.add_edges_from(itertools.pairwise(firsts))  # or the parts would lie on each other
    if len(linked) <= _MOST_SPRINGS:
        places: Mapping[Any, Any] = networkx.kamada_kawai_layout(linked)
        return places
    members, rows = list(linked), list[list[int]]()
    for _ in range(_PIVOTS):
        farthest = members[int(np.argmax(np.min(rows, axis=0)))] if rows else members[0]
        lengths = networkx.single_source_shortest_path_length(linked, farthest)
        rows.append([lengths[member] for member in members])
    squares = np.square(rows, dtype=float)
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    return dict(zip(members, np.linalg.svd(squares, full_matrices=False)[2][:2].T, strict=True))


def _parts(graph: Any) -> list[list[Any]]:
    """In an order that no hash seed changes."""
    import networkx

    return [sorted(part, key=str) for part in networkx.connected_components(graph)]


def _panel(axes: Any, title: str, margin: float) -> None:
    name_panel(axes, title)
    axes.set_axis_off()
    axes.margins(margin)


def draw_network(axes: Any, nodes: Sequence[Node]) -> None:
    _panel(axes, "Network", 0.14)
    if not nodes:
        return
    graph = _graph_of(nodes)
    places, free = _layout(graph), nodes[0].tensor["indices"]
    _draw_lines(axes, [(places[one], places[other]) for one, other in graph.edges])
    for member in graph:
        if isinstance(member, int):
            _draw_node(axes, places[member], one_line(nodes[member].tensor["name"], 24), _INPUT, 10)
            continue
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
        color = ALERT if member in free else "#333333"
        axes.text(*places[member], one_line(member, 12), color=color, bbox=box, **_CENTERED)
    _add_legend(axes, {"index of the result": ALERT} if free else {})


def draw_large_network(axes: Any, nodes: Sequence[Node]) -> None:
    """Without names, and coloured by the two sides of the costliest step."""
    graph = _graph_of(nodes)
    _panel(axes, f"Network of {sum(not node.children for node in nodes):,} factors", 0.04)
    for index in [x for x in graph if isinstance(x, str) and graph.degree[x] <= 2]:
        graph.add_edges_from(itertools.pairwise(list(graph[index])))
        graph.remove_node(index)
    places = _layout(graph)
    _draw_lines(axes, [(places[one], places[other]) for one, other in graph.edges], 0.5)
    costliest = max(nodes, key=lambda node: node.multiplies)
    colors = {
        n: color
        for color, child in zip(_SIDES, costliest.children, strict=False)
        for n in _below(nodes, child)
    }
    factors = [n for n in graph if isinstance(n, int)]
    area, fill = min(max(12_000 / len(factors), 6), 90), [colors.get(n, _LATER) for n in factors]
    axes.scatter(*np.transpose([places[n] for n in factors]), s=area, c=fill, zorder=2)
    names = "one side of the costliest step", "its other side", "joined later"
    kinds = zip(names, (*_SIDES, _LATER), strict=True)
    _add_legend(axes, {name: color for name, color in kinds if color in fill})


def draw_tree(axes: Any, nodes: Sequence[Node]) -> None:
    _panel(axes, "Tree", 0.12)
    if not nodes:
        return
    order, depths = _below(nodes, 0), {0: 0}
    for n in order:
        depths.update(dict.fromkeys(nodes[n].children, depths[n] + 1))
    leaves = [n for n in order if not nodes[n].children]
    columns = {n: float(column) for column, n in enumerate(leaves)}
    for n in reversed(order):
        if children := nodes[n].children:
            columns[n] = sum(columns[child] for child in children) / len(children)
    places = {n: (columns[n], -depths[n]) for n in order}
    _draw_lines(axes, [(places[n], places[child]) for n in order for child in nodes[n].children])
    points, letters = (10, 24) if len(leaves) <= _MOST_DETAILED else (7, 14)
    for n in order:
        tensor, children, color, _ = nodes[n]
        name = written("" if children and n else tensor["name"], tensor["indices"])
        label = f"{one_line(name, letters)}\n{number(tensor['nnz'])}"
        _draw_node(axes, places[n], label, color, points)
    kinds = {"operand": _INPUT, "stored product": _STORED, "fused, never stored": _FUSED}
    used = {node.color for node in nodes}
    _add_legend(axes, {name: color for name, color in kinds.items() if color in used})


def _draw_lines(axes: Any, lines: list[Any], width: float = 1.0) -> None:
    from matplotlib.collections import LineCollection

    axes.add_collection(LineCollection(lines, linewidths=width, colors=LINE, zorder=1))
    axes.autoscale_view()


def _draw_node(axes: Any, place: Any, label: str, color: str, points: int) -> None:
    axes.plot(*place, alpha=0)  # text alone would not widen the axes
    outline = "--" if color == _FUSED else "-"
    box = {"boxstyle": "round", "facecolor": color, "edgecolor": LINE, "linestyle": outline}
    axes.text(*place, label, bbox=box, fontsize=points, **_CENTERED)


def _add_legend(axes: Any, colors: Mapping[str, str]) -> None:
    from matplotlib.patches import Patch

    patches = [
        Patch(facecolor=color, edgecolor=LINE, linestyle="--" if color == _FUSED else "-", label=x)
        for x, color in colors.items()
    ]
    if patches:
        where = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": len(patches)}
        axes.legend(handles=patches, frameon=False, fontsize=9, **where)
