"""The figures of each term, from the steps that it has to pay for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Program, Term
from fiberfuse.planning.search.paths import path_of
from fiberfuse.reporting.dense import dense_multiplies
from fiberfuse.reporting.figures import StepFigures, TermFigures, count
from fiberfuse.reporting.labels import short_name, written
from fiberfuse.reporting.scalings import Scalings


def term_figures(
    program: Program, trees: Sequence[Pairs], steps: Sequence[StepFigures], scalings: Scalings
) -> list[TermFigures]:
    charged: dict[int | None, list[StepFigures]] = defaultdict(list)
    for step in steps:
        charged[step["term"]].append(step)
    places = [(n, s, term) for n, s in enumerate(program.statements) for term in s.terms]
    terms = []
    for number, ((place, statement, term), pairs) in enumerate(zip(places, trees, strict=True), 1):
        own = charged[number]
        multiplies = sum(step["multiplies"] for step in own)
        unfolded = sum(step["unfolded_multiplies"] for step in own)
        full = sum(step["dense_multiplies"] for step in own)
        figures = TermFigures(
            number=number,
            statement=short_name(statement.name),
            owner=short_name(program.owner(place)),
            text=term.text,
            tree=_bracketed(term, statement.indices, pairs),
            path=[list(pair) for pair in path_of(pairs, len(term.factors))],
            multiplies=count(multiplies),
            dense_multiplies=count(dense_multiplies(term, statement.indices, pairs)),
            scaling=scalings.of(term, statement.indices, pairs),
            share=float(sum(step["share"] for step in own)),
            sparsity_saving=float(full / unfolded) if multiplies else 1.0,
            symmetry_saving=float(unfolded / multiplies) if multiplies else 1.0,
        )
        terms.append(figures)
    return terms


def _bracketed(term: Term, free: tuple[str, ...], pairs: Pairs) -> str:
    parts = [
        written("conj " * factor.conjugate + short_name(factor.name), factor.indices)
        for factor in term.factors
    ]
    parts = [*parts, written("onto", free)][: len(pairs) + 1]
    for left, right in pairs:
        parts.append(f"[{parts[left]} {parts[right]}]")
        parts[left] = parts[right] = ""
    return parts[-1][1:-1] if pairs else parts[-1]
