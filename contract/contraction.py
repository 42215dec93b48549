"""`contract`: the front door, with short ways through for calls like those seen before."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.cache import parsed, recall, run_first_sight
from fiberfuse.call import Call
from fiberfuse.expression import Binding, Expression
from fiberfuse.expression.interleaved import from_interleaved, is_interleaved
from fiberfuse.formats.foreign import needs_gradient
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.values import checked_dtype
from fiberfuse.operands import Operand
from fiberfuse.options import Options, checked_options
from fiberfuse.results import checked_targets, write_results

_run_known = recall.run
_DEFAULTS = Options()


def contract(
    expression: Any,
    /,
    *operands: Any,
    out: Any = None,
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
) -> Any:
    """Evaluate an expression in named or einsum notation on sparse and dense tensors.

    The result is a NumPy scalar if it has no indices, an array if all operands are dense, and
    otherwise a SparseTensor. Operands bind by position, by keyword, or by one mapping. As in
    opt_einsum, each may instead be followed by a list of labels, and the last by the output's.
    If a torch tensor among them requires gradients, the result is torch's and has a `grad_fn`.

    out: an array or SparseTensor to overwrite; it may be one of the operands.
    dtype: compute in this type rather than the operands' common one.
    format: "sparse" or "dense", to choose the result's type.
    optimize: one of opt_einsum's names, a path or a PathOptimizer, in place of our own search.
    onto: a tensor; only the entries of its pattern are computed, and come in its order.
    drop_tol: drop the result's entries whose magnitude is at most this.
    spaces: the slice of each index, such as {"ijkl": slice(0, 10), "abcd": slice(10, 26)}.
    outputs: the statements of a program to return.
    threads: by default OMP_NUM_THREADS, or else all usable cores.
    memory_limit: bytes, or text such as "2GB"; by default the memory that is available.
    executor: "ray" or a concurrent.futures.Executor, to run slices of the work.
    progress: show a bar during long work.

    >>> A = ff.SparseTensor.from_dense([[1, 2], [0, 3]])
    >>> ff.contract("X(i,j) = P(i/j) A(i,k) A(k,j)", A).todense()
    array([[ 0,  8],
           [-8,  0]])
    """
    if type(expression) is not str and is_interleaved(expression, operands):
        expression, operands = from_interleaved((expression, *operands))
    options = _DEFAULTS
    head: Hashable = expression
    if not (
        dtype is format is optimize is onto is drop_tol is None
        and spaces is None
        and outputs is None
        and threads is memory_limit is None
    ):
        options = checked_options(
            dtype, format, optimize, onto, drop_tol, spaces, outputs, threads, memory_limit
        )
        head = options.head(expression) if options.keeps_result else None
    is_plain = executor is None and not progress and type(expression) is str
    if is_plain:
        result = _run_known(
            head, parsed(expression).bind(operands, named)[0] if named else operands
        )
        if result is not None and out is None:
            return result
        # An `out` of another dtype may widen the arithmetic.
        if result is not None and getattr(out, "dtype", None) is result.dtype:
            write_results([result], checked_targets(out, several=False))
            return out
    read = parsed(expression)
    given, binding = read.bind(operands, named)
    if is_plain and out is None and head is not None:
        result = run_first_sight(expression, options, head, binding, given)
        if result is not None:
            return result
    call = Call(read, binding, options, executor, progress)
    if needs_gradient(given):
        from fiberfuse.derivatives.torch_calls import tracked_contraction

        return tracked_contraction(call, given, out)
    return run_call(call, _converted(given, lent=True), out)


def bound_operands(
    expression: Expression, operands: tuple[Any, ...], named: Mapping[str, Any], lent: bool = False
) -> tuple[list[Operand], Binding]:
    """The operands in the expression's order."""
    given, binding = expression.bind(operands, named)
    return _converted(given, lent), binding


def _converted(given: Sequence[Any], lent: bool) -> list[Operand]:
    """Each foreign operand is converted once."""
    converted: dict[int, Operand] = {}
    for operand in given:
        if id(operand) not in converted:
            converted[id(operand)] = as_operand(operand, lent)
    return [converted[id(operand)] for operand in given]


@functools.cache
def _engine() -> Callable[[Call, Sequence[Operand]], list[Any]]:
    """It is half of the package, which a program that only handles tensors need not wait for."""
    from fiberfuse.evaluation import evaluate

    return evaluate


def run_call(call: Call, operands: Sequence[Operand], out: Any) -> Any:
    options, targets = call.options, None
    if out is not None:
        targets = checked_targets(out, isinstance(options.outputs, tuple))
        if options.dtype is None:
            # As in numpy.einsum, a wider `out` widens the arithmetic.
            dtypes = dict.fromkeys(x.dtype for x in operands)
            wider = np.result_type(*dtypes, *(checked_dtype(target.dtype) for target in targets))
            if wider != np.result_type(*dtypes):
                call = call._replace(
                    options=checked_options(**options._asdict() | {"dtype": wider})
                )
    results = _engine()(call, operands)
    if targets is None:
        return options.returned(results)
    write_results(results, targets)
    return options.returned(targets)
