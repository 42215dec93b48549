"""A large thinned product of two matrices, one of which lies the wrong way.

Every slice would sort that matrix anew. Transposed once, it lets the product run in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fiberfuse.estimation.ledger import KEY, tensor_bytes
from fiberfuse.formats.assembly import transposes_by_counting
from fiberfuse.formats.pattern import Pattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.job import Job
from fiberfuse.operands import Operand
from fiberfuse.planning.planner import Planned
from fiberfuse.scheduling.scaling import THINNING_BYTES
from fiberfuse.slicing.decision import LARGE_RESULT
from fiberfuse.slicing.programs import term_job


def aligned(
    job: Job, planned: Planned, operands: Sequence[Operand]
) -> tuple[Job, list[Operand]] | None:
    """The job on copies that lie in the order of its loops, if it needs any and they fit."""
    term, statement = job.lone_product, job.program.statements[0]
    if term is None or len(term.factors) != 2 or len(statement.indices) != 2 or any(job.onto):
        return None
    entries = planned.graph.statistics[planned.graph.outputs[0].use.node].nnz
    is_large = entries > min(LARGE_RESULT, job.budget.limit / THINNING_BYTES)
    summed = [index for index in term.extents if index not in statement.indices]
    if not (job.thins_in_nests and job.form == "values" and is_large and len(summed) == 1):
        return None
    loops = [statement.indices[0], *summed, statement.indices[1]]
    tensors, turned = [], []
    for factor in term.factors:
        tensor, places = operands[factor.source], [*map(loops.index, factor.indices)]
        if not isinstance(tensor, SparseTensor) or not isinstance(tensor.pattern, Pattern):
            return None
        if sorted(places) not in ([0, 1], [1, 2]):
            return None
        tensors.append(tensor)
        turned.append(places[tensor.mode_order[0]] > places[tensor.mode_order[1]])
    wrong = [tensor for tensor, turns in zip(tensors, turned, strict=True) if turns]
    copies = sum([tensor_bytes(x.nnz, x.shape, x.dtype.itemsize) for x in wrong])
    if not wrong or not all(transposes_by_counting(x.pattern) for x in wrong):
        return None
    scratch = max([KEY * (x.nnz + max(x.shape)) for x in wrong])
    if max(copies, scratch) > job.budget.for_a_result:
        return None
    in_order: list[Operand] = [
        x.with_layout(mode_order=x.mode_order[::-1]) if turns else x
        for x, turns in zip(tensors, turned, strict=True)
    ]
    program = term_job(job, statement, term, (), None, job.budget).program
    job = replace(job, program=program, budget=job.budget.beside(copies), converted=(), trees=None)
    return job.on(in_order), in_order
