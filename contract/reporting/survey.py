"""Gathering all the figures of a report. They come from patterns alone: no value is read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fiberfuse.estimation.grids import volumes
from fiberfuse.estimation.statistics import Statistics, volume
from fiberfuse.estimation.summaries import Summary
from fiberfuse.methods.stages import Stage
from fiberfuse.planning.graph import Product, Sum
from fiberfuse.planning.planner import Planned
from fiberfuse.reporting.counts import Counts
from fiberfuse.reporting.figures import (
    Asked,
    Blame,
    Factored,
    Figures,
    Memory,
    OperandFigures,
    OutputFigures,
    Shared,
    Slices,
    StepFigures,
    TermFigures,
    Tiles,
    count,
)
from fiberfuse.reporting.forecast import forecast
from fiberfuse.reporting.labels import short_name
from fiberfuse.reporting.scalings import Scalings
from fiberfuse.reporting.steps import StepList
from fiberfuse.reporting.terms import term_figures
from fiberfuse.reporting.timing import timing_of
from fiberfuse.scheduling.footprint import footprint_of
from fiberfuse.scheduling.schedule import Schedule
from fiberfuse.slicing.decision import Slicing, TooLongError, output_bytes, plan_slices
from fiberfuse.tiling.choice import Tiling, plan_tiles

# Whoever sizes a job of minutes wants the answer at once, and slicing a term takes some 30 ms.
_LONG_JOB, _MOST_SLICED_TERMS = 1e11, 80


def foreseen(asked: Asked, planned: Planned) -> Figures:
    program, trees = planned.job.written(planned.trees)
    written = replace(planned.job, program=program, trees=trees, as_written=None)
    most_terms = _MOST_SLICED_TERMS if planned.cost > _LONG_JOB else math.inf
    try:
        parting = plan_tiles(written, planned.operands) or plan_slices(planned, most_terms)
    except TooLongError:
        figures = survey(asked, *forecast(planned))[0]
        figures["slices"] = Slices(indices=[], count=0, whole_peak_bytes=figures["peak_bytes"])
        return figures
    return survey(asked, *forecast(planned), parting)[0]


def survey(
    asked: Asked,
    schedule: Schedule,
    counts: Counts,
    parting: Slicing | Tiling | None = None,
) -> tuple[Figures, StepList]:
    """The steps are those of the whole job, also if it is going to run in slices or tiles."""
    planned, listing = schedule.planned, StepList(schedule, counts)
    job, program, steps = planned.job, planned.job.program, listing.steps
    cause = parting.cause if isinstance(parting, Slicing) else None
    footprint, parts = footprint_of(schedule), None if cause else parting
    timing = timing_of(schedule, counts, parts, footprint.cost, asked.looks_for_ties)
    listing.enter(timing.shares, footprint.step_bytes())
    scalings, outputs = Scalings(program, asked.spaces), _outputs(planned, counts)
    terms = term_figures(program, planned.trees, steps, scalings)
    dense_sums = sum(len(s.terms) * volume(s.shape) for s in program.statements if s.terms[1:])
    unfused, unfused_steps = schedule, steps
    if any(step["stage"] != step["number"] for step in steps):
        unfused, unfused_counts = forecast(planned._replace(job=replace(job, fusion=False)))
        unfused_steps = StepList(unfused, unfused_counts).steps
    peak, cost = footprint.first_run_bytes, _cost(schedule)
    figures = Figures(
        expression=asked.text,
        dtype=job.dtype.name,
        threads=job.threads,
        seconds=timing.seconds,
        first_seconds=timing.first_seconds,
        memory=_memory(planned, peak, outputs, _held_tensors(planned, steps, terms), parting),
        spaces=scalings.extents,
        multiplies=count(sum(step["multiplies"] for step in steps)),
        output_nnz=count(sum(output["nnz"] for output in outputs)),
        output_nnz_bound=count(sum(output["nnz_bound"] for output in outputs)),
        peak_bytes=count(peak if parts is None else parts.peak_bytes),
        memory_limit=count(job.budget.limit),
        refusal=cause.message if cause else None,
        slices=_slices(parts, peak) if isinstance(parts, Slicing) else None,
        dense_multiplies=count(dense_sums + sum(term["dense_multiplies"] for term in terms)),
        unfused_multiplies=count(sum(step["multiplies"] for step in unfused_steps)),
        unfused_peak_bytes=count(
            peak if unfused is schedule else footprint_of(unfused).first_run_bytes
        ),
        fusion_speedup=float(_cost(unfused) / cost) if cost else 1.0,
        operands=list(map(_operand, program.operand_names, planned.operands, asked.sizes)),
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
    if isinstance(parts, Tiling):
        figures["tiles"] = _tiles(parts, peak)
    return figures, listing


def _held_tensors(
    planned: Planned, steps: Sequence[StepFigures], terms: Sequence[TermFigures]
) -> Iterator[Blame]:
    """What a run in one piece stores, with the tensors that the user named first."""
    named = {term["owner"] for term in terms}
    stored = [step for step in steps if step["stage"] == step["number"]]
    for step in sorted(stored, key=lambda step: step["name"] not in named):
        name = step["name"]
        if name not in named:
            owner = f", in {terms[step['term'] - 1]['owner']}," if step["term"] else ""
            name = f"step {step['number']}{owner * (len(terms) > 1)}"
        yield Blame(name=name, bytes=step["bytes"])
    for name, known in zip(planned.job.program.operand_names, planned.operands, strict=True):
        if known.symmetry:
            nbytes = count(known.held * planned.job.itemsize)
            yield Blame(name=f"the working copy of {short_name(name)}", bytes=nbytes)


def _memory(
    planned: Planned,
    whole: float,
    outputs: Sequence[OutputFigures],
    held: Iterable[Blame],
    parting: Slicing | Tiling | None,
) -> Memory:
    """Slices can shrink all but the results, and what a refusal has found they cannot."""
    kept = [Blame(name=output["name"], bytes=output["bytes"]) for output in outputs]
    least = sum(x["bytes"] for x in kept) * (planned.job.drop_tol is None)
    if isinstance(parting, Tiling):
        least = parting.peak_bytes
    elif parting and (cause := parting.cause):
        program = parting.job.program
        name = program.owner(cause.source - len(program.operand_names))
        if all(x["name"] != name for x in kept):
            kept.append(Blame(name=name, bytes=count(cause.nbytes)))
        least = max(least, cause.least_bytes)
    return Memory(
        whole_bytes=count(whole),
        least_bytes=count(min(least, whole)),
        largest=max([*kept, *held], key=lambda x: x["bytes"]),
        largest_kept=max(kept, key=lambda x: x["bytes"]),
    )


def _cost(schedule: Schedule) -> float:
    return sum(step.work.cost for step in schedule.steps if isinstance(step.work, Stage))


def _slices(slicing: Slicing, whole_peak: float) -> Slices:
    statements = slicing.statements.values()
    cuts = [cut for statement in statements for cut in statement.cuts]
    cuts += [cut for statement in statements for term in statement.terms for cut in term.cuts]
    indices = list(dict.fromkeys(cut.index for cut in cuts if cut.parts > 1))
    return Slices(indices=indices, count=count(slicing.count), whole_peak_bytes=count(whole_peak))


def _tiles(tiling: Tiling, whole_peak: float) -> Tiles:
    chain = tiling.chain
    return Tiles(
        statements=[x.name for x in chain.statements.values() if not x.is_anonymous],
        indices=list(chain.indices_of(chain.readers[0])),
        count=tiling.count,
        values=count(tiling.values),
        whole_peak_bytes=count(whole_peak),
    )


def _operand(name: str, known: Statistics, size: tuple[float, float]) -> OperandFigures:
    shape, (nnz, nbytes) = list(known.shape), map(count, size)
    return OperandFigures(
        name=short_name(name), shape=shape, nnz=nnz, dense=known.dense, bytes=nbytes
    )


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
        elif isinstance(known.blocks, Summary) and any(known.blocks.laws.modes):
            exact, bound = False, float(volumes(known.blocks).sum())
        else:
            exact = not known.is_indexed or known.pattern is not None or not bound
        outputs.append(
            OutputFigures(
                name=statement.name,
                shape=list(statement.shape),
                nnz=count(nnz),
                nnz_bound=count(bound),
                exact=exact,
                bytes=count(output_bytes(job, known, onto)),
            )
        )
    return outputs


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
