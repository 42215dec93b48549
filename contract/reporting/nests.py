"""A fused nest written out as loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from fiberfuse.estimation.trees import Tree
from fiberfuse.methods.nest.assignments import Assignment, Read
from fiberfuse.reporting.figures import FactorFigures
from fiberfuse.reporting.labels import written

_WORKSPACES = {
    "cell": "dense workspace",
    "flagged": "dense workspace with flags",
    "listed": "dense workspace with a list of touched cells",
    "hashed": "hash table",
    "ordered": "list filled in order",
}


def loop_lines(
    top: Assignment, tensors: Mapping[Tree, FactorFigures], extents: Mapping[str, int]
) -> list[str]:
    """`for j in A & B` visits the coordinates that both have stored below the outer loops'."""

    def part(tree: Tree, producer: Assignment | None) -> str:
        if producer is None:
            return written(tensors[tree]["name"], tensors[tree]["indices"])
        own = producer.target.indices[producer.target.depth :]
        return written(tensors[tree]["name"], own) if own else tensors[tree]["name"]

    def lines(assignment: Assignment, start: int, indent: str) -> Iterator[str]:
        loops = assignment.loops
        for level in range(start, len(loops) + 1):
            for producer in _placed(assignment, level):
                target = producer.target
                kind = _WORKSPACES[target.workspace] if target.indices[level:] else "scalar"
                yield f"{indent}{part(producer.tree, producer)} = 0  # {kind}"
                yield from lines(producer, level, indent)
            if level < len(loops):
                names = [tensors[read.tree]["name"] for read in _drivers(assignment, level)]
                span = " & ".join(names) or f"range({extents[loops[level]]})"
                yield f"{indent}for {loops[level]} in {span}:"
                indent += "  "
        result = part(assignment.tree, None if assignment is top else assignment)
        product = " * ".join(itertools.starmap(part, assignment.reads))
        yield f"{indent}{result} += {product}{_remark(assignment, assignment is top)}"

    return list(lines(top, 0, ""))


def _remark(assignment: Assignment, stored: bool) -> str:
    target = assignment.target
    gathers = stored and target.keyed > target.depth and target.workspace != "ordered"
    return f"  # via a {_WORKSPACES[target.workspace]}" if gathers else ""


def _placed(assignment: Assignment, level: int) -> Iterator[Assignment]:
    """The producers that run just inside the assignment's first `level` loops."""
    for _, producer in assignment.reads:
        if producer is not None and producer.target.depth == level:
            yield producer
        elif producer is not None and producer.target.depth > level:
            yield from _placed(producer, level)


def _drivers(assignment: Assignment, level: int) -> Iterator[Read]:
    """The sparse factors that hold a loop's index, also those of producers inside the loop."""
    for read in assignment.reads:
        spread = read.tree.size.spreads.get(assignment.loops[level])
        if read.producer is not None and level < read.producer.target.depth:
            yield from _drivers(read.producer, level)
        elif spread is not None and not spread.full:
            yield read
