"""`freeze`: all the index work once, for values that keep changing on fixed patterns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fiberfuse.blueprints import Blueprint, blueprint_of, state_of
from fiberfuse.bound_values import BoundValues
from fiberfuse.cache import giving_way
from fiberfuse.call import Call
from fiberfuse.errors import FormatError, OperandTypeError, OptionError, ShapeError
from fiberfuse.expression import parse
from fiberfuse.formats.foreign import detached, needs_gradient
from fiberfuse.formats.keys import Array
from fiberfuse.formats.limits import require_memory
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.stretches import copied
from fiberfuse.formats.tensor import SparseTensor, wrap
from fiberfuse.formats.value_order import pattern_in_own_order
from fiberfuse.kernels.ranges import take_flags
from fiberfuse.kernels.tape.shortcuts import Shortcut
from fiberfuse.operands import Operand, readable
from fiberfuse.options import checked_options
from fiberfuse.outputs import in_dtype
from fiberfuse.recording.hoisting import hoisted
from fiberfuse.recording.recording import Recording
from fiberfuse.recording.tapes import PaddingMetNaN, TapeRoutine
from fiberfuse.results import checked_targets, write_results
from fiberfuse.slots import Outlet, Slot

# Version 2 adds the operands' dtypes, their orders, bound values, the edition and derivatives.
PICKLE_VERSION = 2
_WORTH_HOISTING = 2e4  # nanoseconds; a shorter tape gains more by staying one native call


class Frozen(Shortcut):
    """A contraction on fixed patterns. Call it with one array of values for each operand.

    Values come in the order that the operand's own `.data` had when it was frozen; a dense
    operand's are its array, flat or not. Any of them may have a leading batch axis. The call
    returns the values on `pattern`, a tensor of zeros that shows where they lie, or a tuple of
    them for several `outputs`.

    >>> f = ff.freeze("y(i) = A(i,j) x(j)", ff.SparseTensor.from_dense(np.eye(2)), np.ones(2))
    >>> f([2.0, 3.0], [[1.0, 1.0], [1.0, 0.0]])
    array([[2., 3.],
           [2., 0.]])
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._slots = blueprint, blueprint.slots
        self._options = blueprint.call.options
        self._executable = giving_way(blueprint.recorded, self._options.memory_limit)
        job, recording = self._executable.job, self._executable.recording
        assert recording is not None
        self.dtype = job.dtype
        self._names = job.program.operand_names
        self._recording = recording
        self._bound = BoundValues(self._names, blueprint.groups, {})
        self._whole: Frozen | None = None  # if some are bound: the call that takes all values
        self._gradients: dict[tuple[int, ...], Frozen] = {}  # that torch has asked for
        layouts = [x for x in recording.layouts if isinstance(x, StoredPattern)]
        self._outlets = blueprint.outlets or [Outlet(Slot.on(x, job.dtype)) for x in layouts]
        self._gives_outputs = all(outlet.changes_nothing for outlet in self._outlets)
        patterns = [outlet.slot.entries for outlet in self._outlets]
        self.pattern = self._options.returned(
            [wrap(pattern, np.zeros(pattern.nnz, job.dtype)) for pattern in patterns]
        )
        self._open_shortcut()

    def _open_shortcut(self) -> None:
        recording, slots = self._recording, self._slots
        if len(recording.routines) == 1 and isinstance(recording.routines[0], TapeRoutine):
            recording.routines[0].keep_scratch()
        if (
            recording.short_tape is not None
            and recording.dtype == self.dtype
            and self._gives_outputs
            and isinstance(self.pattern, tuple) == (len(self._outlets) > 1)
            and all(slot.changes_nothing for slot in slots)
        ):
            lengths = tuple(slot.length for slot in slots)
            self._set_shortcut(recording.short_tape, lengths, self._executable.guard)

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
            name = self._names[position]
            array = self._slots[position].checked(given, name, self._executable.job)
            if array.ndim > 1:
                raise ShapeError(f"{name} cannot be bound with a batch axis")
            require_memory(array.nbytes, f"a copy of the values of {name}")
            fixed[position] = array
        return self._holding(fixed, are_ours=False)

    def _holding(self, fixed: Mapping[int, Array], are_ours: bool = True) -> Frozen:
        """With these operands bound to values in the order of their patterns."""
        if not fixed:
            return self
        bound = self._bound.adding(fixed)
        recording = giving_way(partial(self._hoisted, bound), self._options.memory_limit)
        if not are_ours:  # only now, since the hoisted work is at the peak of memory
            bound = self._bound.adding({n: copied(x, self.dtype) for n, x in fixed.items()})
        slots = [x.plain() if n in fixed else x for n, x in enumerate(self._slots)]
        whole = self._with(
            _blueprint=self._blueprint._replace(slots=slots),
            _slots=slots,
            _recording=recording,
            _bound=BoundValues(bound.names, {}, {}),
            _whole=None,
        )
        whole._open_shortcut()
        return whole._with(_bound=bound, _whole=whole, _gradients={})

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

    def vjp(self, operands: Any, /) -> Frozen:
        """The frozen call that takes a cotangent and then the operands, and gives gradients.

        `operands` is a name or a position, or a tuple of them for a tuple of gradients. Each is
        that of Re <cotangent, result> with respect to the operand's stored values, as in torch.
        With several `outputs`, the cotangent is a tuple.

        >>> import fiberfuse as ff
        >>> A, x = ff.SparseTensor.from_dense(np.diag([1.0, 2.0])), np.array([3.0, 4.0])
        >>> ff.freeze("y(i) = A(i,j) x(j)", A, x).vjp("A")([1.0, 10.0], A=A.data, x=x)
        array([ 3., 40.])
        """
        from fiberfuse.derivatives.requests import vjp_of

        return self._derived(lambda: vjp_of(self, operands))

    def jvp(self, operands: Any, /, *, tangents: Any = None, onto: Any = None) -> Frozen:
        """The frozen call that takes a tangent and then the operands, and gives the change.

        `operands` is a name or a position, or a tuple of them for a tuple of tangents. A tangent
        lies on its operand's pattern and the change on the result's, unless `tangents` has tensors
        with other patterns. The change then has the entries that it reaches, or those of `onto`.

        >>> import fiberfuse as ff
        >>> x = np.array([3.0, 4.0])
        >>> ff.freeze("n = x(i) x(i)", x).jvp("x")([1.0, 0.0], x=x)
        array([6.])
        """
        from fiberfuse.derivatives.requests import jvp_of

        return self._derived(lambda: jvp_of(self, operands, tangents, onto))

    def _derived(self, derive: Callable[[], tuple[Blueprint, Mapping[int, Array]]]) -> Frozen:
        blueprint, fixed = giving_way(derive, self._options.memory_limit)
        return Frozen(blueprint)._holding(fixed)

    def as_linear_operator(self) -> Any:
        """A `scipy.sparse.linalg.LinearOperator`, if the call is linear in what is not bound.

        The values of several free operands, or of several outputs, lie end to end in a vector.

        >>> import fiberfuse as ff
        >>> A = np.array([[1.0, 2.0], [0.0, 3.0]])
        >>> product = ff.freeze("y(i) = A(i,j) x(j)", A, np.ones(2)).bind(A=A).as_linear_operator()
        >>> product @ [1, 1], product.H @ [1, 1]
        (array([3., 3.]), array([1., 5.]))
        """
        from fiberfuse.derivatives.linear_operator import linear_operator

        return linear_operator(self)

    def _call(self, *values: Any, out: Any = None, **named: Any) -> Any:
        merged = self._bound.merged(values, named)
        if needs_gradient(merged):
            from fiberfuse.derivatives.autograd import tracked_call

            return tracked_call(self, [merged[n] for n in self._bound.free], out)
        if self._whole is not None or named or len(merged) > len(values):
            whole = self._whole or self
            return whole(*merged) if out is None else whole(*merged, out=out)
        targets = None if out is None else checked_targets(out, isinstance(self.pattern, tuple))
        if targets and not all(isinstance(target, np.ndarray) for target in targets):
            raise OperandTypeError("out must be an array of values, such as a tensor's .data")
        arrays = [
            slot.checked(given, name, self._executable.job)
            for slot, given, name in zip(self._slots, merged, self._names, strict=True)
        ]
        counts = {len(array) for array in arrays if array.ndim == 2}
        if len(counts - {1}) > 1:
            raise ShapeError(f"the batch axes have different lengths: {sorted(counts - {1})}")
        results = (
            self._run_batch(arrays, max(counts - {1}, default=1)) if counts else self._run(arrays)
        )
        if not self._gives_outputs:
            outputs = iter(results)
            results = [outlet.values(outputs) for outlet in self._outlets]
        results = [in_dtype(self._executable.job, result) for result in results]
        if targets is not None:
            write_results(results, targets)
        return self._options.returned(targets or results)

    def _run(self, arrays: Sequence[Array]) -> list[Array]:
        def operands() -> list[Operand]:
            return [*map(Slot.holding, self._slots, arrays)]

        try:
            return self._executable.replayed(self._recording, arrays, operands)
        except PaddingMetNaN:
            results = self._executable.without_padding(operands())
            return [r.data if isinstance(r, SparseTensor) else np.array([r]) for r in results]

    def _run_batch(self, arrays: Sequence[Array], count: int) -> list[Array]:
        rows = [np.broadcast_to(array, (count, array.shape[-1])) for array in arrays]
        recording = self._recording
        entries = sum(
            layout.nnz for layout in recording.layouts if isinstance(layout, StoredPattern)
        )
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
        state = state_of(self._blueprint, self._executable) | {"bound": dict(self._bound.fixed)}
        return _unpickle, (PICKLE_VERSION, state)

    def __repr__(self) -> str:
        text = " ".join(self._blueprint.call.expression.text.split())
        return f"<Frozen {text[:60]!r}, {self.dtype}>"


def _unpickle(version: int, state: dict[str, Any]) -> Frozen:
    """Stored pickles name this function."""
    if version > PICKLE_VERSION:
        raise FormatError(
            f"this frozen contraction has version {version}; upgrade fiberfuse, which reads up to "
            f"{PICKLE_VERSION}"
        )
    return Frozen(blueprint_of(state)).bind(state.get("bound"))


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

    >>> ff.freeze("a(i) b(i)", np.ones(2), np.ones(2))([1.0, 2.0], [3.0, 4.0])
    array([11.])
    """
    if onto is not None:
        masks = onto if isinstance(onto, list | tuple) else [onto]
        onto = [pattern_in_own_order(detached(mask), "onto") for mask in masks]
    options = checked_options(
        dtype, None, optimize, onto, None, spaces, outputs, threads, memory_limit
    )
    parsed = parse(expression)
    for name in ("out", "format", "drop_tol", "executor", "progress"):
        if name in named and name not in parsed.names:
            raise OptionError(f"{name} does not apply to freeze, whose result has a fixed pattern")
    given, binding = parsed.bind(operands, named)
    slots = [Slot.of(detached(operand), options.dtype) for operand in given]
    return Frozen(Blueprint(Call(parsed, binding, options.owning()), slots))
