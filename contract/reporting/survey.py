"""Gathering all the figures of a report. They come from patterns alone: no value is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Program, Term
from fiberfuse.methods.stages import Stage
from fiberfuse.planning.graph import Product, Sum
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.search.paths import path_of
from fiberfuse.reporting.counts import Counts
from fiberfuse.reporting.dense import dense_multiplies
from fiberfuse.reporting.figures import (
    Factored,
    Figures,
    OperandFigures,
    OutputFigures,
    Shared,
    Slices,
    StepFigures,
    TermFigures,
    count,
)
from fiberfuse.reporting.forecast import forecast
from fiberfuse.reporting.labels import short_name, written
from fiberfuse.reporting.steps import StepList
from fiberfuse.scheduling.footprint import footprint_of
from fiberfuse.scheduling.schedule import Schedule
from fiberfuse.slicing.decision import Slicing, plan_slices


def foreseen(text: str, planned: Planned) -> Figures:
    slicing = plan_slices(planned)
    return survey(text, *forecast(planned), slicing)[0]


def survey(
    text: str, schedule: Schedule, counts: Counts, slicing: Slicing | None = None
) -> tuple[Figures, StepList]:
    """The steps are those of the whole job, also if it is going to run in slices."""
    planned, listing = schedule.planned, StepList(schedule, counts)
    job, program, steps = planned.job, planned.job.program, listing.steps
    terms, outputs = _terms(program, planned.trees, steps), _outputs(planned, counts)
    dense_sums = sum(len(s.terms) * volume(s.shape) for s in program.statements if s.terms[1:])
    unfused, unfused_steps = schedule, steps
    if any(step["stage"] != step["number"] for step in steps):
        unfused, unfused_counts = forecast(planned._replace(job=replace(job, fusion=False)))
        unfused_steps = StepList(unfused, unfused_counts).steps
    peak, cost = footprint_of(schedule).first_run_bytes, _cost(schedule)
    figures = Figures(
        expression=text,
        dtype=job.dtype.name,
        multiplies=count(sum(step["multiplies"] for step in steps)),
        output_nnz=count(sum(output["nnz"] for output in outputs)),
        output_nnz_bound=count(sum(output["nnz_bound"] for output in outputs)),
        peak_bytes=count(peak if slicing is None else slicing.peak_bytes),
        memory_limit=count(job.budget.limit),
        refusal=None if slicing is None else slicing.refusal,
        slices=None if slicing is None else _slices(slicing, peak),
        dense_multiplies=count(dense_sums + sum(term["dense_multiplies"] for term in terms)),
        unfused_multiplies=count(sum(step["multiplies"] for step in unfused_steps)),
        unfused_peak_bytes=count(
            peak if unfused is schedule else footprint_of(unfused).first_run_bytes
        ),
        fusion_speedup=float(_cost(unfused) / cost) if cost else 1.0,
        operands=list(map(_operand, program.operand_names, planned.operands)),
        outputs=outputs,
        terms=terms,
        steps=steps,
        reorderings=listing.reorderings,
        shared=_shared(planned, listing),
        factored=[
            Factored(factor=_factor_name(listing, node), terms=[n + 1 for n in numbers])
            for node, numbers in planned.factored
        ],
    )
    return figures, listing


def _cost(schedule: Schedule) -> float:
    return sum(step.work.cost for step in schedule.steps if isinstance(step.work, Stage))


def _slices(slicing: Slicing, whole_peak: float) -> Slices:
    statements = slicing.statements.values()
    cuts = [cut for statement in statements for cut in statement.cuts]
    cuts += [cut for statement in statements for term in statement.terms for cut in term.cuts]
    indices = list(dict.fromkeys(cut.index for cut in cuts if cut.parts > 1))
    return Slices(indices=indices, count=count(slicing.count), whole_peak_bytes=count(whole_peak))


def _operand(name: str, known: Statistics) -> OperandFigures:
    shape, nnz = list(known.shape), count(known.nnz)
    return OperandFigures(name=short_name(name), shape=shape, nnz=nnz, dense=known.dense)


def _outputs(planned: Planned, counts: Counts) -> list[OutputFigures]:
    job, program, outputs = planned.job, planned.job.program, []
    for source, output, onto in zip(program.outputs, planned.graph.outputs, job.onto, strict=True):
        statement = program.statements[source - len(program.operand_names)]
        known = counts.known[output.use.node]
        nnz, bound = min(known.nnz, known.nnz_bound), known.nnz_bound
        exact = True
        if job.form == "array" or not statement.shape:
            nnz = bound = volume(statement.shape)
        elif onto is not None:
            nnz = bound = onto.nnz
        else:
            exact = not known.is_indexed or known.pattern is not None or not bound
        outputs.append(
            OutputFigures(
                name=statement.name,
                shape=list(statement.shape),
                nnz=count(nnz),
                nnz_bound=count(bound),
                exact=exact,
            )
        )
    return outputs


def _terms(
    program: Program, trees: Sequence[Pairs], steps: Sequence[StepFigures]
) -> list[TermFigures]:
    multiplies: dict[int | None, float] = {}
    for step in steps:
        multiplies[step["term"]] = multiplies.get(step["term"], 0) + step["multiplies"]
    terms = [(statement, term) for statement in program.statements for term in statement.terms]
    return [
        TermFigures(
            number=number,
            statement=short_name(statement.name),
            text=term.text,
            tree=_bracketed(term, statement.indices, pairs),
            path=[list(pair) for pair in path_of(pairs, len(term.factors))],
            multiplies=count(multiplies.get(number, 0)),
            dense_multiplies=count(dense_multiplies(term, statement.indices, pairs)),
        )
        for number, ((statement, term), pairs) in enumerate(zip(terms, trees, strict=True), 1)
    ]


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


def _shared(planned: Planned, listing: StepList) -> list[Shared]:
    """The steps that the planner found in several places, not those that the user named."""
    graph, uses = planned.graph, planned.graph.use_counts()
    readers = Counter(n for step in listing.steps for n in {x["step"] for x in step["factors"]})
    shared = []
    for node, (name, _, step) in listing.labels.items():
        if step is None or node not in uses or not isinstance(graph.nodes[node], Product | Sum):
            continue
        # A permutation operator reads its part several times by nature.
        is_part = short_name(graph.names[node]) != graph.names[node]
        if readers[step] > 1 if is_part else uses[node] > 1 and name != graph.names[node]:
            shared.append(Shared(step=step, uses=uses[node]))
    return shared


def _factor_name(listing: StepList, node: int) -> str:
    """A common factor that is itself a product may be fused, and then has no node of its own."""
    label = listing.labels.get(node)
    return "a product" if label is None else label.name
