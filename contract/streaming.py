"""`contract_slices`: a result handed out piece by piece, so that it never has to fit whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from numpy.typing import DTypeLike

from fiberfuse.cache import giving_way
from fiberfuse.call import Call
from fiberfuse.contraction import bound_operands
from fiberfuse.errors import OptionError
from fiberfuse.executable import prepare
from fiberfuse.expression import parse
from fiberfuse.options import checked_options


def contract_slices(
    expression: str,
    /,
    *operands: Any,
    dtype: DTypeLike | None = None,
    format: Literal["sparse", "dense"] | None = None,
    optimize: Any = None,
    onto: Any = None,
    drop_tol: float | None = None,
    spaces: Mapping[Any, Any] | None = None,
    outputs: str | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    executor: Any = None,
    progress: bool = False,
    **named: Any,
) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Yield `(place, piece)` so that `piece` is `contract(...)[place]`.

    A place has a slice for each mode, and the places tile the result. The limit covers the piece
    that is being made and the one before it. Operands are read as pieces are asked for, and must
    not change meanwhile. The options are those of `contract`, for one output.

    >>> x = np.arange(4)
    >>> sum(int(piece.sum()) for _, piece in ff.contract_slices("i,j->ij", x, x))
    36
    """
    options = checked_options(
        dtype, format, optimize, onto, drop_tol, spaces, outputs, threads, memory_limit
    )
    if isinstance(options.outputs, tuple):
        raise OptionError(f"contract_slices gives one output, so it takes a name, not {outputs!r}")
    parsed = parse(expression)
    tensors, binding = bound_operands(parsed, operands, named)
    call = Call(parsed, binding, options, executor, progress)

    def stream() -> Iterator[tuple[tuple[slice, ...], Any]]:
        return prepare(call.job(tensors, streamed=True), tensors).stream(tensors, executor)

    return giving_way(stream, options.memory_limit)
