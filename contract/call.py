"""A call, bound to the names of its operands but not to their patterns or values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError
from fiberfuse.estimation.trees import Pairs
from fiberfuse.expression import Binding, Expression, Program
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.values import checked_dtype
from fiberfuse.job import Job
from fiberfuse.operands import Operand, is_dense
from fiberfuse.options import Options
from fiberfuse.runtime.budget import Budget
from fiberfuse.runtime.lazy import computed_once
from fiberfuse.runtime.threads import default_threads
from fiberfuse.specs import TensorSpec
from fiberfuse.ties import TiedModes, Ties, tied, ties_among, ties_of_patterns

_DRIFT = 2  # the factor by which an extent or a count may change before trees are stale
_SLACK = 4  # added to both sides, since nothing hinges on small numbers

OperandSize = tuple[tuple[int, ...], int | None]  # a shape, and the entries unless it is dense


@dataclass(frozen=True)
class Search:
    """The trees that an earlier search found, and the operands that it had.

    Without those, the trees hold for any operands.
    """

    trees: tuple[Pairs, ...]
    operands: tuple[OperandSize, ...] | None = None
    modes: TiedModes = ()  # that were tied in those operands' arrays
    pattern_modes: TiedModes = ()  # and in their patterns

    @computed_once
    def _hash(self) -> int:
        return hash((self.trees, self.operands))

    def __hash__(self) -> int:
        """Every call of a plan has this in its key."""
        return self._hash

    def suits(self, operands: Sequence[Operand | TensorSpec], any_sizes: bool) -> bool:
        if self.operands is None:
            return True
        if len(operands) != len(self.operands):
            return False
        return any_sizes or (
            all(map(_resembles, self.operands, map(size_of, operands)))
            and self.pattern_modes == ties_of_patterns(operands)
        )


def size_of(operand: Any) -> OperandSize:
    return operand.shape, None if is_dense(operand) else operand.nnz


def _resembles(size: OperandSize, other: OperandSize) -> bool:
    if size == other:
        return True
    (shape, nnz), (other_shape, other_nnz) = size, other
    if len(shape) != len(other_shape) or (nnz is None) != (other_nnz is None):
        return False
    extents = list(zip(shape, other_shape, strict=True))
    pairs = [*extents, (nnz or 0, other_nnz or 0)]
    # An extent of 1 may broadcast, which makes it another network.
    return all((a == 1) == (b == 1) for a, b in extents) and all(
        max(pair) + _SLACK <= _DRIFT * (min(pair) + _SLACK) for pair in pairs
    )


class Call(NamedTuple):
    """Everything about a call but its operands."""

    expression: Expression
    binding: Binding
    options: Options
    executor: Any = None
    progress: bool = False
    search: Search | None = None
    scans: bool = True  # dense operands may yet turn out to be mostly zeros
    ties: Ties | None = None  # None until the operands have been looked at

    @property
    def head(self) -> Hashable:
        """The part of a cache key that the operands do not give."""
        return self._with_rest(self.options.head(self.expression.key))

    def _with_rest(self, head: Hashable) -> Hashable:
        rest = (
            self.executor is not None,
            bool(self.progress),
            self.search,
            not self.scans,
            self.ties,
        )
        return (head, rest) if any(rest) else head

    @property
    def class_head(self) -> Hashable:
        return self._with_rest(self.options.class_head(self.expression.key))

    def after_scan(self, given: Sequence[Operand | TensorSpec]) -> Call:
        """The results keep the format that the operands called for as they were given."""
        format = "sparse" if self.gives_tensors(given) else "dense"
        return self._replace(options=self.options._replace(format=format), scans=False)

    def after_tying(self, operands: Sequence[Operand | TensorSpec], job: Job) -> Call | None:
        """None if the operands' ties change nothing. Trees for other tied modes are of no use."""
        if self.ties is not None:
            return None
        ties, search = ties_among(operands, job), self.search
        if search and search.modes != ties.modes and not isinstance(self.options.optimize, tuple):
            return self._replace(ties=ties, search=None)
        return self._replace(ties=ties) if any(ties) else None

    def gives_tensors(self, operands: Sequence[Operand | TensorSpec]) -> bool:
        if self.options.format is not None:
            return self.options.format == "sparse"
        return any(self.options.onto or ()) or not all(map(is_dense, operands))

    def job(
        self, operands: Sequence[Operand | TensorSpec], frozen: bool = False, streamed: bool = False
    ) -> Job:
        """Operands need only a shape and a dtype here."""
        options, search = self.options, self.search
        shapes = [operand.shape for operand in operands]
        program = self.expression.resolve(self.binding, shapes, options.spaces, options.outputs)
        program = tied(program, self.ties or Ties(), ties_of_patterns(operands))
        natural = _result_dtype(program, [operand.dtype for operand in operands])
        dtype = natural if options.dtype is None else options.dtype
        if dtype is not natural and not np.can_cast(natural, dtype, "same_kind"):
            raise OperandTypeError(
                f"the operands give {natural}, which cannot be computed as {dtype}"
            )
        is_equation = sum([len(statement.terms) for statement in program.statements]) > 1
        has_trees = search and search.suits(operands, any_sizes=isinstance(options.optimize, tuple))
        spread = self.executor is not None
        job = Job(
            program,
            dtype,
            "values" if frozen or self.gives_tensors(operands) else "array",
            _checked_onto(program, options.onto),
            options.threads or (1 if spread else default_threads()),
            Budget.of(options.memory_limit),
            runs="many" if frozen or (is_equation and options.drop_tol is None) else "few",
            drop_tol=options.drop_tol,
            exact=_exact_dtype(natural, dtype),
            optimize=options.optimize,
            trees=search.trees if search and has_trees else None,
            streamed=streamed,
            spread=spread,
            watched=bool(self.progress),
        )
        return job.on(operands)


def _result_dtype(program: Program, dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """Numbers in the expression promote as Python's own numbers do in NumPy."""
    terms = (term for s in program.statements for term in s.terms + s.divisor)
    kinds = {type(term.coefficient) for term in terms if term.has_number}
    kinds.update([float] * program.divides)
    return checked_dtype(np.result_type(*dict.fromkeys(dtypes), *(kind() for kind in kinds)))


def _exact_dtype(natural: np.dtype[Any], wanted: np.dtype[Any]) -> np.dtype[Any] | None:
    """Integers wrap in their own type, as in NumPy, but must fit another that was asked for."""
    if wanted.kind not in "iu" or wanted == natural:
        return None
    exact = np.dtype(np.uint64 if np.uint64 in (natural, wanted) else np.int64)
    return None if exact == wanted else exact


def _checked_onto(
    program: Program, given: tuple[StoredPattern | None, ...] | None
) -> tuple[StoredPattern | None, ...]:
    onto = given or (None,) * len(program.outputs)
    if len(onto) != len(program.outputs):
        raise OptionError(f"onto gives {len(onto)} patterns for {len(program.outputs)} outputs")
    for pattern, source in zip(onto, program.outputs, strict=True):
        statement = program.statements[source - len(program.operand_names)]
        if pattern is not None and pattern.shape != statement.shape:
            raise ShapeError(
                f"onto has shape {pattern.shape}, but {statement.name} has {statement.shape}"
            )
    return onto
