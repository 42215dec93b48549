"""`freeze`: all the index work once, for values that keep changing on fixed patterns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.bound_values import BoundValues
from fiberfuse.cache import giving_way
from fiberfuse.call import Call, Search
from fiberfuse.errors import FormatError, OperandTypeError, OptionError, ShapeError
from fiberfuse.executable import Executable, prepare
from fiberfuse.expression import parse
from fiberfuse.formats.block_pattern import AnyPattern
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packing import PackedPattern
from fiberfuse.formats.stretches import copied, in_order
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.value_order import (
    ValueOrder,
    pattern_in_own_order,
    values_on,
    with_value_order,
)
from fiberfuse.kernels.ranges import take_flags
from fiberfuse.kernels.tape.shortcuts import Shortcut
from fiberfuse.operands import Operand, readable
from fiberfuse.options import Options, checked_options
from fiberfuse.planning.search.strategy import is_automatic
from fiberfuse.recording.hoisting import hoisted
from fiberfuse.recording.recording import Recording
from fiberfuse.recording.tapes import PaddingMetNaN
from fiberfuse.results import checked_targets, write_results
from fiberfuse.slicing.decision import plan_slices
from fiberfuse.specs import TensorSpec

PICKLE_VERSION = 2  # which adds the operands' dtypes, their orders, bound values and the edition
_WORTH_HOISTING = 2e4  # nanoseconds; a shorter tape gains more by staying one native call


class _Slot(NamedTuple):
    """An operand without its values. A dense one has no pattern."""

    shape: tuple[int, ...]
    pattern: AnyPattern | None
    order: ValueOrder | None = None

    @property
    def length(self) -> int:
        return math.prod(self.shape) if self.pattern is None else self.pattern.nnz

    def holding(self, values: Array) -> Operand:
        return values.reshape(self.shape) if self.pattern is None else wrap(self.pattern, values)


class Frozen(Shortcut):
    """A contraction on fixed patterns. Call it with one array of values for each operand.

    Values come in the order that the operand's own `.data` had when it was frozen; a dense
    operand's are its array, flat or not. Any of them may have a leading batch axis. The call
    returns the values on `pattern`, a tensor of zeros that shows where they lie, or a tuple of
    them for several `outputs`.
    """

    def __init__(self, call: Call, slots: Sequence[_Slot], dtypes: Sequence[np.dtype[Any]]) -> None:
        self._slots, self._dtypes = slots, dtypes
        self._executable = giving_way(lambda: self._recorded(call), call.options.memory_limit)
        job, recording = self._executable.job, self._executable.recording
        assert recording is not None
        self.dtype = job.dtype
        self._names = job.program.operand_names
        self._recording = recording
        self._source = call
        self._bound = BoundValues(call.expression, self._names, {})
        self._whole: Frozen | None = None  # if some are bound: the call that takes all values
        tensors = [
            wrap(layout, np.zeros(layout.nnz, job.dtype))
            for layout in recording.layouts
            if isinstance(layout, AnyPattern)
        ]
        self.pattern = call.options.returned(tensors)
        self._open_shortcut()

    def _open_shortcut(self) -> None:
        recording, slots = self._recording, self._slots
        if (
            recording.short_tape is not None
            and recording.dtype == self.dtype
            and not isinstance(self.pattern, tuple)
            and not any(slot.order for slot in slots)
        ):
            lengths = tuple(slot.length for slot in slots)
            self._set_shortcut(recording.short_tape, lengths, self._executable.guard)

    def _recorded(self, call: Call) -> Executable:
        """After a first run on zeros. It cannot run in slices, but is refused where those are."""
        specs = [
            TensorSpec(x.shape, None, t) for x, t in zip(self._slots, self._dtypes, strict=True)
        ]
        job = call.job(specs, frozen=True)
        zeros = [x.holding(np.zeros(x.length, job.working)) for x in self._slots]
        executable = prepare(job, zeros)
        if executable.recording is None:
            planned = executable.take_plan(zeros)
            if slicing := plan_slices(planned):
                slicing.unrefused()
            executable.record(planned, zeros)
        return executable

    def bind(self, values: Mapping[Any, Any] | None = None, /, **named: Any) -> Frozen:
        """A frozen call of the other operands, with a copy of the values of these.

        What depends on them alone is computed now. `values` may have positions as its keys.

        >>> import fiberfuse as ff
        >>> A, x = np.diag([1.0, 2.0]), np.ones(2)
        >>> ff.freeze("y(i) = A(i,j) A(j,k) x(k)", A, x).bind(A=A)(x=x)
        array([1., 4.])
        """
        fixed = {}
        for position, given in self._bound.placed({} if values is None else values, named).items():
            array = self._checked(position, given)
            if array.ndim > 1:
                raise ShapeError(f"{self._names[position]} cannot be bound with a batch axis")
            require_memory(array.nbytes, f"a copy of the values of {self._names[position]}")
            fixed[position] = copied(array, self.dtype)
        if not fixed:
            return self
        bound = self._bound.adding(fixed)
        slots = [x._replace(order=None) if n in fixed else x for n, x in enumerate(self._slots)]
        recording = giving_way(lambda: self._hoisted(bound), self._source.options.memory_limit)
        unbound = BoundValues(bound.expression, bound.names, {})
        whole = self._with(_slots=slots, _recording=recording, _bound=unbound, _whole=None)
        whole._open_shortcut()
        return whole._with(_bound=bound, _whole=whole)

    def _with(self, **attributes: Any) -> Frozen:
        twin = Frozen.__new__(Frozen)
        vars(twin).update(vars(self), **attributes)
        return twin

    def _hoisted(self, bound: BoundValues) -> Recording:
        """A NaN among padding, or a product out of range, must be met again by every run."""
        recording, executable = self._recording, self._executable
        if recording.only_tape is not None and recording.only_tape.cost < _WORTH_HOISTING:
            return recording
        fixed = {
            position: readable(array, recording.dtype) for position, array in bound.fixed.items()
        }
        take_flags()
        try:
            rest = hoisted(recording, fixed, executable.job.budget.limit)
        except PaddingMetNaN:
            return recording
        return recording if take_flags() and executable.guard else rest

    def _call(self, *values: Any, out: Any = None, **named: Any) -> Any:
        if self._whole is not None:
            return self._whole(*self._bound.merged(values, named), out=out)
        if named:
            values = self._source.expression.bind(values, named)[0]
            return self(*values) if out is None else self(*values, out=out)
        options = self._source.options
        targets = None if out is None else checked_targets(out, isinstance(self.pattern, tuple))
        if targets and not all(isinstance(target, np.ndarray) for target in targets):
            raise OperandTypeError("out must be an array of values, such as a tensor's .data")
        if len(values) == 1 and isinstance(values[0], Mapping):
            values = self._source.expression.bind(values, {})[0]
        if len(values) != len(self._slots):
            raise ShapeError(
                f"expected {len(self._slots)} arrays of values, for {', '.join(self._names)}, "
                f"but got {len(values)}"
            )
        arrays = [self._checked(position, given) for position, given in enumerate(values)]
        counts = {len(array) for array in arrays if array.ndim == 2}
        if len(counts - {1}) > 1:
            raise ShapeError(f"the batch axes have different lengths: {sorted(counts - {1})}")
        results = (
            self._run_batch(arrays, max(counts - {1}, default=1)) if counts else self._run(arrays)
        )
        results = [self._executable.in_dtype(result) for result in results]
        if targets is not None:
            write_results(results, targets)
        return options.returned(targets or results)

    def _checked(self, position: int, given: Any) -> Array:
        """The values as one contiguous row, or one such row for each problem."""
        name, slot = self._names[position], self._slots[position]
        array = values_on(slot.pattern, slot.order, given, name)
        if not np.can_cast(array.dtype, self.dtype, "safe"):
            raise OperandTypeError(
                f"the values of {name} are {array.dtype}, but the contraction was frozen for "
                f"{self.dtype}; freeze it with dtype={np.result_type(array.dtype, self.dtype)}"
            )
        if slot.pattern is None and array.shape == slot.shape:
            array = in_order(array).reshape(slot.length)
        elif slot.pattern is None and array.ndim and array.shape[1:] == slot.shape != ():
            rows = array if array[:1].flags.c_contiguous else in_order(array)
            array = rows.reshape(len(array), slot.length)
        if array.ndim not in (1, 2) or array.shape[-1] != slot.length:
            raise ShapeError(
                f"{name} takes {slot.length} values, or (batch, {slot.length}), "
                f"not shape {array.shape}"
            )
        array = readable(array, self._recording.dtype)
        return array if array.strides[-1] == array.itemsize else copied(array, order="C")

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        def operands() -> list[Operand]:
            return [*map(_Slot.holding, self._slots, arrays)]

        try:
            return self._executable.replayed(self._recording, arrays, operands)
        except PaddingMetNaN:
            results = self._executable.without_padding(operands())
            return [r.data if isinstance(r, SparseTensor) else np.array([r]) for r in results]

    def _run_batch(self, arrays: Sequence[Array], count: int) -> list[Array]:
        rows = [np.broadcast_to(array, (count, array.shape[-1])) for array in arrays]
        recording = self._recording
        entries = sum(layout.nnz for layout in recording.layouts if isinstance(layout, AnyPattern))
        require_memory(
            count * entries * recording.dtype.itemsize, f"the results of {count:,} problems"
        )
        guard = self._executable.guard
        take_flags()
        results = (self._executable.recording or recording).run_in_lanes(rows, count)
        if results is not None and (guard is None or guard.stands(rows, results)):
            return results
        del results
        return recording.run_each(rows, count, self._run)

    def __reduce__(self) -> tuple[Any, ...]:
        call = self._source
        # The trees say all that a given path or optimizer did, but for that it must be kept to.
        optimize = call.options.optimize if is_automatic(call.options.optimize) else ()
        state: dict[str, Any] = {
            "expression": call.expression.text,
            "edition": call.expression.edition,
            "binding": call.binding,
            "options": call.options._replace(dtype=self.dtype, optimize=optimize)._asdict(),
            "trees": self._executable.job.written(self._executable.trees)[1],
            "dtypes": self._dtypes,
            "operands": [(slot.shape, slot.pattern) for slot in self._slots],
            "orders": [slot.order and tuple(slot.order) for slot in self._slots],
            "bound": dict(self._bound.fixed),
        }
        return _unpickle, (PICKLE_VERSION, state)

    def __repr__(self) -> str:
        return f"<Frozen {' '.join(self._source.expression.text.split())[:60]!r}, {self.dtype}>"


def _unpickle(version: int, state: dict[str, Any]) -> Frozen:
    """Stored pickles name this function."""
    if version > PICKLE_VERSION:
        raise FormatError(
            f"this frozen contraction has version {version}; upgrade fiberfuse, which reads up to "
            f"{PICKLE_VERSION}"
        )
    options = Options(**state["options"])
    expression = parse(state["expression"], state.get("edition", 1))
    call = Call(expression, state["binding"], options, search=Search(state["trees"]))
    orders = state["orders"] if version > 1 else [None] * len(state["operands"])
    slots = [
        _Slot(shape, pattern, order and ValueOrder(*order))
        for (shape, pattern), order in zip(state["operands"], orders, strict=True)
    ]
    dtypes = state.get("dtypes", [np.dtype(options.dtype)] * len(slots))
    return Frozen(call, slots, dtypes).bind(state.get("bound"))


def freeze(
    expression: str,
    /,
    *operands: Any,
    dtype: DTypeLike | None = None,
    optimize: Any = None,
    onto: Any = None,
    spaces: Mapping[Any, Any] | None = None,
    outputs: str | Sequence[str] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    **named: Any,
) -> Frozen:
    """Fix the operands' patterns and dtype, and do all the index work of `contract` now.

    The operands' values are not read: stored zeros count like any other entry.
    """
    if onto is not None:
        masks = onto if isinstance(onto, list | tuple) else [onto]
        onto = [pattern_in_own_order(mask, "onto") for mask in masks]
    options = checked_options(
        dtype, None, optimize, onto, None, spaces, outputs, threads, memory_limit
    )
    parsed = parse(expression)
    for name in ("out", "format", "drop_tol", "executor", "progress"):
        if name in named and name not in parsed.names:
            raise OptionError(f"{name} does not apply to freeze, whose result has a fixed pattern")
    given, binding = parsed.bind(operands, named)
    read = [with_value_order(operand) for operand in given]
    slots = [
        _Slot(x.shape, x.pattern.owned() if isinstance(x, SparseTensor) else None, order)  # type: ignore[arg-type]
        for x, order in read
    ]
    if any(
        isinstance(x, PackedPattern) for x in (*(options.onto or ()), *(x.pattern for x in slots))
    ):
        raise OptionError("freeze does not take packed tensors; call with_symmetry(None)")
    return Frozen(Call(parsed, binding, options.owning()), slots, [x.dtype for x, _ in read])
