"""`plan`: the search done once, for a report on its cost and for runs on new operands."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.cache import recall
from fiberfuse.call import Call
from fiberfuse.contraction import bound_operands, run_call
from fiberfuse.errors import FormatError, OperandTypeError, OptionError
from fiberfuse.estimation.statistics import Statistics
from fiberfuse.estimation.trees import Pairs
from fiberfuse.execution.jobs import Job, Operand, statistics_of
from fiberfuse.expression import Binding, parse
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.options import Options, checked_options
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.search.paths import Path, path_of
from fiberfuse.routes import positions_to_scan
from fiberfuse.scanning import sparsified
from fiberfuse.slicing.budgets import affordable, planned_within
from fiberfuse.slicing.cuts import Wishes
from fiberfuse.slicing.decision import converted_positions, plan_slices
from fiberfuse.specs import OperandSize, TensorSpec, spec_statistics

if TYPE_CHECKING:
    from fiberfuse.reporting.figures import Figures
    from fiberfuse.reporting.report import Report

PICKLE_VERSION = 2  # which adds the notation's edition

_MOST_KNOWN_CALLS = 256


class _Trees(tuple[Pairs, ...]):
    """Trees that are hashed once, though every call's key holds them."""

    def __init__(self, trees: Sequence[Pairs]) -> None:
        self._hash = super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class _Search(NamedTuple):
    """What was found, and for what. `scanned` are the arrays that were planned as sparse."""

    trees: tuple[Pairs, ...]
    factor_counts: tuple[int, ...]
    sizes: tuple[OperandSize, ...]
    scanned: tuple[int, ...]


class Plan:
    """A contraction whose trees have been chosen. Call it with operands, as `contract` takes them.

    Values, patterns and sizes may all be new. Operands far from those that were planned for get a
    search of their own, which leaves the plan as it is. It holds no values, and threads may share
    it.
    """

    __slots__ = (
        *("__weakref__", "_call", "_executor", "_figures"),
        *("_known", "_lock", "_progress", "_search"),
    )

    def __init__(
        self,
        call: Call,
        search: _Search,
        figures: Figures | Callable[[], Figures],
        executor: Any,
        progress: bool,
    ) -> None:
        self._call = call
        self._search = search._replace(trees=_Trees(search.trees))
        self._figures = figures
        self._executor = executor
        self._progress = progress
        self._lock = threading.Lock()
        # From the operands' part of a cache key to its head, for calls that may be direct.
        self._known: dict[Hashable, Hashable] = {}

    @property
    def path(self) -> Path | list[Path]:
        """The order of the factors' products in opt_einsum's format, as `optimize` takes it.

        An expression of several terms has a list of such paths, one for each, which it takes too.
        """
        paths = list(map(path_of, self._search.trees, self._search.factor_counts))
        return paths[0] if len(paths) == 1 else paths

    @property
    def report(self) -> Report:
        """The plan's steps and costs, for the operands that it was made for."""
        from fiberfuse.reporting.report import Report

        return Report(self._surveyed())

    def _surveyed(self) -> Figures:
        with self._lock:
            if callable(self._figures):
                self._figures = self._figures()  # which lets go of the patterns
            return self._figures

    def __call__(self, /, *operands: Any, out: Any = None, **named: Any) -> Any:
        """Contract the operands. `out` is overwritten with the result, as in `contract`."""
        expression = self._call.expression
        if named or len(operands) == 1:
            operands = expression.bind(operands, named)[0]
        key = recall.key(None, operands)
        if out is None and (result := recall.run(self._known.get(key), operands)) is not None:
            return result
        call, tensors = self._call_for(*self._bound(operands, {}))
        result = run_call(call, tensors, out, self._executor, self._progress)
        if call.options.keeps_result and call.scans and self._executor is None and key is not None:
            if len(self._known) >= _MOST_KNOWN_CALLS:
                self._known.clear()
            self._known[key] = call.head
        return result

    def profile(self, /, *operands: Any, **named: Any) -> Report:
        """Run on the operands, for a report with measured counts and times beside the estimates."""
        from fiberfuse.reporting.profiling import profiled
        from fiberfuse.reporting.report import Report

        call, tensors = self._call_for(*self._bound(operands, named))
        job, tensors, planned = _planned(call, tensors)
        return Report(profiled(call.expression.text, job, planned, tensors))

    def _bound(
        self, operands: tuple[Any, ...], named: Mapping[str, Any]
    ) -> tuple[list[Operand], Binding]:
        expression = self._call.expression
        if any(isinstance(x, TensorSpec) for x in expression.bind(operands, named)[0]):
            raise OperandTypeError("a TensorSpec has no values; call the plan with tensors")
        return bound_operands(expression, operands, named)

    def _call_for(self, tensors: list[Operand], binding: Binding) -> tuple[Call, list[Operand]]:
        """The call with our trees if they suit the operands, and else one that will search."""
        search, call = self._search, self._call._replace(binding=binding)
        if len(tensors) != len(search.sizes):
            return call, tensors
        planned, operands = call._replace(trees=search.trees), tensors
        if arrays := [n for n in search.scanned if _is_filled_array(tensors[n])]:
            operands = sparsified(tensors, arrays)
            options = call.options._replace(format=_format(call.options, tensors))
            planned = planned._replace(options=options, scans=False)
        explicit = isinstance(call.options.optimize, tuple)
        if explicit or all(map(OperandSize.resembles, search.sizes, map(OperandSize.of, operands))):
            return planned, operands
        return call, tensors

    def __reduce__(self) -> tuple[Any, ...]:
        options, search = self._call.options, self._search
        optimize = None if callable(options.optimize) else options.optimize
        state = {
            "expression": self._call.expression.text,
            "edition": self._call.expression.edition,
            "binding": self._call.binding,
            "options": options._replace(optimize=optimize)._asdict(),
            "executor": self._executor if isinstance(self._executor, str) else None,
            "progress": self._progress,
            "trees": tuple(search.trees),
            "factor_counts": search.factor_counts,
            "operands": [tuple(size) for size in search.sizes],
            "scanned": search.scanned,
            "report": self._surveyed(),
        }
        return _unpickle, (PICKLE_VERSION, state)

    def __repr__(self) -> str:
        return f"<Plan {' '.join(self._call.expression.text.split())[:60]!r}>"


def _unpickle(version: int, state: dict[str, Any]) -> Plan:
    """Stored pickles name this function."""
    if version > PICKLE_VERSION:
        raise FormatError(
            f"this plan has version {version}; upgrade fiberfuse, which reads up to "
            f"{PICKLE_VERSION}"
        )
    expression = parse(state["expression"], state.get("edition", 1))
    call = Call(expression, state["binding"], Options(**state["options"]))
    sizes = tuple(OperandSize(*size) for size in state["operands"])
    search = _Search(state["trees"], state["factor_counts"], sizes, state["scanned"])
    return Plan(call, search, state["report"], state["executor"], state["progress"])


def plan(
    expression: str,
    /,
    *operands: Any,
    dtype: DTypeLike | None = None,
    format: Literal["sparse", "dense"] | None = None,
    optimize: Any = None,
    onto: Any = None,
    drop_tol: float | None = None,
    spaces: Mapping[Any, Any] | None = None,
    outputs: str | Sequence[str] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    executor: Any = None,
    progress: bool = False,
    **named: Any,
) -> Plan:
    """Choose how to evaluate an expression, and contract nothing.

    Operands and options are those of `contract`, but any operand may be a `TensorSpec`. The options
    hold for every call of the plan.
    """
    options = checked_options(
        dtype, format, optimize, onto, drop_tol, spaces, outputs, threads, memory_limit
    )
    if options.onto is not None:
        options = options._replace(onto=tuple(mask and mask.owned() for mask in options.onto))
    if executor is not None and executor != "ray":  # Ray need only be connected for a call
        from fiberfuse.slicing.running import workers_for

        workers_for(executor)
    parsed = parse(expression)
    if "out" in named and "out" not in parsed.names:
        raise OptionError("out belongs to each call of the plan: p(*operands, out=...)")
    bound, binding = parsed.bind(operands, named)
    distinct = {id(x): x for x in bound}
    converted = {k: x if isinstance(x, TensorSpec) else as_operand(x) for k, x in distinct.items()}
    given = [converted[id(x)] for x in bound]
    call = Call(parsed, binding, options)
    job, tensors, planned = _planned(call, given)
    search = _Search(
        planned.trees,
        tuple(len(term.factors) for part in job.program.statements for term in part.terms),
        tuple(map(OperandSize.of, tensors)),
        tuple(n for n, tensor in enumerate(tensors) if tensor is not given[n]),
    )
    if executor is not None:
        job = job._replace(threads=options.threads or 1)
    wishes = Wishes(thinned=drop_tol is not None, spread=executor is not None)
    figures = partial(_figures, expression, job, planned, wishes, converted_positions(job, tensors))
    # A pattern over a foreign buffer would keep the values in that buffer alive.
    borrowed = any(isinstance(x, SparseTensor) and x.pattern.borrowed for x in tensors)
    return Plan(call, search, figures() if borrowed else figures, executor, progress)


def _planned(call: Call, operands: Sequence[Any]) -> tuple[Job, list[Any], Planned]:
    """Plan as `contract` would, which takes arrays that are mostly zeros as sparse tensors."""

    def within_limit(job: Job, operands: Sequence[Any]) -> Planned:
        limit = job.policy.memory_limit
        return planned_within(job, [affordable(_statistics(x), limit) for x in operands])

    options = call.options._replace(format=_format(call.options, operands))
    job = call._replace(options=options).job(operands)
    planned = within_limit(job, operands)
    tensors = sparsified(operands, positions_to_scan(operands, job, planned))
    if any(new is not old for new, old in zip(tensors, operands, strict=True)):
        job = job._replace(trees=None)
        planned = within_limit(job, tensors)
    return job, tensors, planned


def _figures(
    text: str, job: Job, planned: Planned, wishes: Wishes, converted: Sequence[int]
) -> Figures:
    from fiberfuse.reporting.survey import survey

    operands = planned.graph.statistics[: len(job.program.operand_names)]
    return survey(text, job, planned, plan_slices(job, operands, planned, wishes, converted))[0]


def _statistics(operand: Operand | TensorSpec) -> Statistics:
    return spec_statistics(operand) if isinstance(operand, TensorSpec) else statistics_of(operand)


def _format(options: Options, operands: Sequence[Operand | TensorSpec]) -> str:
    """The format that the result takes from the operands as they were given."""
    sparse = any(OperandSize.of(x).nnz is not None for x in operands) or any(options.onto or ())
    return options.format or ("sparse" if sparse else "dense")


def _is_filled_array(operand: Operand) -> bool:
    return isinstance(operand, np.ndarray) and operand.size > 0
