"""`plan`: the search done once, for a report on its cost and for runs on new operands."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.cache import recall
from fiberfuse.call import Call, Search, size_of
from fiberfuse.contraction import bound_operands, run_call
from fiberfuse.errors import FormatError, OperandTypeError, OptionError
from fiberfuse.executable import run_slice
from fiberfuse.expression import parse
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.operands import Operand, is_dense, stored_size
from fiberfuse.options import Options, checked_options
from fiberfuse.planning.planner import Planned
from fiberfuse.planning.search.paths import Path, path_of
from fiberfuse.preparation import Preparation, prepared
from fiberfuse.scanning import sparsified
from fiberfuse.specs import TensorSpec, is_labelled, summarized
from fiberfuse.ties import Ties, ties_of_patterns
from fiberfuse.tiling.choice import Tiling

if TYPE_CHECKING:
    from fiberfuse.reporting.figures import Asked, Figures
    from fiberfuse.reporting.report import Report

PICKLE_VERSION = 2  # which adds the notation's edition, and times to the report


class Plan:
    """A contraction whose trees have been chosen. Call it with operands, as `contract` takes them.

    Values, patterns and sizes may all be new. Operands far from those that were planned for get a
    search of their own, which leaves the plan as it is. It holds no values, and threads may share
    it.

    >>> ff.plan("ij,jk,k", np.ones((9, 9)), np.ones((9, 9)), np.ones(9)).path
    [(1, 2), (0, 1)]
    """

    __slots__ = (
        *("__weakref__", "_call", "_factor_counts", "_figures"),
        *("_head", "_lock", "_onto", "_scanned", "_search"),
    )

    def __init__(
        self,
        call: Call,
        search: Search,
        factor_counts: tuple[int, ...],
        scanned: tuple[int, ...],
        figures: Figures | Callable[[], Figures],
        onto: tuple[TensorSpec | None, ...] | None = None,
    ) -> None:
        """`scanned` are the arrays that were planned for as sparse tensors. `onto` has specs whose
        patterns are too large to be made before a call needs them."""
        self._call, self._search = call._replace(search=search), search
        self._factor_counts, self._scanned = factor_counts, scanned
        self._figures, self._onto = figures, onto
        self._head = self._call.head if call.options.keeps_result and not onto else None
        self._lock = threading.Lock()

    @property
    def path(self) -> Path | list[Path]:
        """The order of the factors' products in opt_einsum's format, as `optimize` takes it.

        An expression of several terms has a list of such paths, one for each, which it takes too.
        """
        paths = list(map(path_of, self._search.trees, self._factor_counts))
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
        """Contract the operands. `out` is overwritten with the result, as in `contract`.

        >>> ff.plan("i,i->i", np.ones(2), np.ones(2))(np.array([1, 2]), np.array([3, 4]))
        array([3, 8])
        """
        expression = self._call.expression
        if named or len(operands) == 1:
            operands = expression.bind(operands, named)[0]
        if out is None and (result := recall.run(self._head, operands)) is not None:
            return result
        return run_call(*self._bound(operands, {}), out)

    def profile(self, /, *operands: Any, **named: Any) -> Report:
        """Run on the operands, for a report with measured counts and times beside the estimates.

        >>> x = np.ones(3)
        >>> ff.plan("i,j", x, x).profile(x, x).to_dict()["outputs"][0]["measured_nnz"]
        9
        """
        from fiberfuse.reporting.profiling import profiled
        from fiberfuse.reporting.report import Report

        ties, tensors, preparation = _prepared(*self._bound(operands, named))
        planned = preparation.take_plan(tensors)
        asked = _asked(self._call, ties, tensors, preparation)
        return Report(profiled(asked(), planned, tensors))

    def _bound(
        self, operands: tuple[Any, ...], named: Mapping[str, Any]
    ) -> tuple[Call, list[Operand]]:
        expression = self._call.expression
        if any(isinstance(x, TensorSpec) for x in expression.bind(operands, named)[0]):
            raise OperandTypeError("a TensorSpec has no values; call the plan with tensors")
        tensors, binding = bound_operands(expression, operands, named, lent=True)
        call = self._call._replace(binding=binding)
        call = _with_onto(call, self._onto) if self._onto else call
        arrays = [n for n in self._scanned if n < len(tensors) and _is_filled_array(tensors[n])]
        sparse = sparsified(tensors, arrays)
        return (call.after_scan(tensors), sparse) if sparse else (call, tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        options, search, executor = self._call.options, self._search, self._call.executor
        optimize = None if callable(options.optimize) else options.optimize
        state = {
            "expression": self._call.expression.text,
            "edition": self._call.expression.edition,
            "binding": self._call.binding,
            "options": options._replace(optimize=optimize)._asdict(),
            "executor": executor if isinstance(executor, str) else None,
            "progress": self._call.progress,
            "trees": search.trees,
            "factor_counts": self._factor_counts,
            "operands": [*(search.operands or ())],
            "scanned": self._scanned,
            "tied_modes": search.modes,
            "tied_pattern_modes": search.pattern_modes,
            "onto_specs": self._onto,
            "report": self._surveyed(),
        }
        return _unpickle, (PICKLE_VERSION, state)

    def __repr__(self) -> str:
        return f"<Plan {' '.join(self._call.expression.text.split())[:60]!r}>"


def _unpickle(version: int, state: dict[str, Any]) -> Plan:
    """Stored pickles name this function."""
    from fiberfuse.reporting.figures import of_version_1

    if version > PICKLE_VERSION:
        raise FormatError(
            f"this plan has version {version}; upgrade fiberfuse, which reads up to "
            f"{PICKLE_VERSION}"
        )
    expression = parse(state["expression"], state.get("edition", 1))
    options = Options(**state["options"])
    call = Call(expression, state["binding"], options, state["executor"], state["progress"])
    modes = state.get("tied_modes", ()), state.get("tied_pattern_modes", ())
    search = Search(state["trees"], tuple(state["operands"]), *modes)
    figures = state["report"] if version > 1 else of_version_1(state["report"])
    return Plan(
        call, search, state["factor_counts"], state["scanned"], figures, state.get("onto_specs")
    )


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

    >>> ff.plan("ij,jk", ff.TensorSpec((4, 5)), ff.TensorSpec((5, 6))).report.multiplies
    120
    """
    options = checked_options(
        dtype, format, optimize, None, drop_tol, spaces, outputs, threads, memory_limit
    )
    if executor is not None and executor != "ray":  # Ray need only be connected for a call
        from fiberfuse.slicing.running import workers_for

        workers_for(executor, run_slice)
    parsed = parse(expression)
    if "out" in named and "out" not in parsed.names:
        raise OptionError("out belongs to each call of the plan: p(*operands, out=...)")
    bound, binding = parsed.bind(operands, named)
    distinct = {id(x): x for x in bound}
    converted = {k: x if isinstance(x, TensorSpec) else as_operand(x) for k, x in distinct.items()}
    given = [converted[id(x)] for x in bound]
    call = Call(parsed, binding, options, executor, progress)
    masks = tuple(onto) if isinstance(onto, list | tuple) else (onto,)
    statements = call.job(given).program.statements if any(map(is_labelled, given)) else ()
    if stand_ins := summarized([*given, *masks], [statement.shape for statement in statements]):
        given, onto = stand_ins[: len(given)], stand_ins[len(given) :] if any(masks) else None
    ties, tensors, preparation = _prepared(masked := _with_onto(call, onto), given)
    waits = stand_ins and any(masks)
    if isinstance(preparation.course, Tiling):  # the path and the steps are those of one piece
        whole = preparation.take_plan(tensors)
        preparation = Preparation(whole.job, whole, whole.trees)
    program, trees = preparation.job.written(preparation.trees)
    terms = [term for statement in program.statements for term in statement.terms]
    scanned = tuple(n for n, tensor in enumerate(tensors) if is_dense(tensor) != is_dense(given[n]))
    asked = _asked(call, ties, tensors, preparation)
    figures = partial(_figures, asked, preparation.take_planner(tensors))
    # A pattern over a foreign buffer would keep the values in that buffer alive.
    borrowed = any(isinstance(x, SparseTensor) and x.pattern.borrowed for x in tensors)
    return Plan(
        call if waits else masked,
        Search(trees, tuple(map(size_of, tensors)), ties.modes, ties_of_patterns(tensors)),
        tuple(len(term.factors) for term in terms),
        scanned,
        figures() if borrowed else figures,
        masks if waits else None,
    )


def _with_onto(call: Call, onto: Any) -> Call:
    patterns = checked_options(onto=onto).owning().onto
    return call._replace(options=call.options._replace(onto=patterns))


def _prepared(call: Call, operands: Sequence[Any]) -> tuple[Ties, Sequence[Any], Preparation]:
    """As `contract` would, which looks for ties and for arrays that are mostly zeros."""
    preparation = prepared(call.job(operands), operands, keeps=False)
    if preparation.tying and (tied := call.after_tying(operands, preparation.job)):
        return _prepared(tied, operands)
    if call.scans and (sparse := sparsified(operands, preparation.scanned)):
        return _prepared(call.after_scan(operands), sparse)
    return call.ties or Ties(), operands, preparation


def _asked(
    call: Call, ties: Ties, operands: Sequence[Any], preparation: Preparation
) -> Callable[[], Asked]:
    """It holds no operand, and loads nothing of the reports until it is called."""
    text, spaces = call.expression.text, call.options.spaces
    sizes, looks = [*map(stored_size, operands)], preparation.tying or any(ties)

    def asked() -> Asked:
        from fiberfuse.reporting.figures import Asked

        return Asked(text, spaces, sizes, looks)

    return asked


def _figures(asked: Callable[[], Asked], planner: Callable[[], Planned]) -> Figures:
    from fiberfuse.reporting.survey import foreseen

    return foreseen(asked(), planner())


def _is_filled_array(operand: Operand) -> bool:
    return isinstance(operand, np.ndarray) and operand.size > 0
