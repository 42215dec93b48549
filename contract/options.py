"""The options of a call: checked and brought into one form."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import OperandTypeError, OptionError
from fiberfuse.formats.foreign import detached
from fiberfuse.formats.interop import as_operand
from fiberfuse.formats.magnitudes import nearest_float
from fiberfuse.formats.packing import StoredPattern
from fiberfuse.formats.tensor import SparseTensor
from fiberfuse.formats.values import checked_dtype
from fiberfuse.specs import TensorSpec, spec_pattern

_MOST_THREADS = 1024  # more is a mistake, and each would get a stack and workspaces
_NONES = itertools.repeat(None)
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


class Options(NamedTuple):
    """None always means the default."""

    dtype: np.dtype[Any] | None = None
    format: str | None = None
    optimize: Any = None
    onto: tuple[StoredPattern | None, ...] | None = None
    drop_tol: float | None = None
    spaces: Mapping[Any, Any] | None = None
    outputs: str | tuple[str, ...] | None = None
    threads: int | None = None
    memory_limit: int | None = None

    def key(self) -> Hashable:
        """Equal for options that give the same job; None for the defaults."""
        if all(map(operator.is_, self, _NONES)):  # not ==, by which float64 equals None
            return None
        onto = tuple([None if p is None else p.fingerprint for p in self.onto or ()])
        optimize = _Identity(self.optimize) if callable(self.optimize) else self.optimize
        spaces = self.spaces and repr(self.spaces)
        dtype = None if self.dtype is None else self.dtype.str
        return dtype, self.format, optimize, onto, self.drop_tol, spaces, *self[6:]

    def head(self, text: Hashable) -> Hashable:
        """The start of the cache key of a call with these options."""
        settings = self.key()
        return text if settings is None else (text, settings)

    def class_head(self, text: Hashable) -> Hashable:
        """As `head`, with only the shapes of `onto`."""
        if not self.onto:
            return self.head(text)
        shapes = tuple([pattern and pattern.shape for pattern in self.onto])
        return self._replace(onto=None).head(text), shapes

    @property
    def keeps_result(self) -> bool:
        """Whether a call returns the one result of its run as that is."""
        return self.drop_tol is None and not isinstance(self.outputs, tuple)

    def owning(self) -> Options:
        """For whoever keeps the options, which must not read a foreign buffer later."""
        return self._replace(onto=self.onto and tuple(x and x.owned() for x in self.onto))

    def returned(self, results: Sequence[Any]) -> Any:
        return tuple(results) if isinstance(self.outputs, tuple) else results[0]


class _Identity:
    """Keys an optimizer by who it is, and keeps it alive so that no other takes its address."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing


def checked_options(
    dtype: Any = None,
    format: Any = None,
    optimize: Any = None,
    onto: Any = None,
    drop_tol: Any = None,
    spaces: Any = None,
    outputs: Any = None,
    threads: Any = None,
    memory_limit: Any = None,
) -> Options:
    if format is not None and (not isinstance(format, str) or format not in ("sparse", "dense")):
        raise OptionError(f"format must be 'sparse' or 'dense', not {format!r}")
    if spaces is not None and not isinstance(spaces, Mapping):
        raise OperandTypeError(f"spaces must map indices to slices, not be {spaces!r}")
    if threads is not None and not (_is_integer(threads) and 1 <= threads <= _MOST_THREADS):
        raise OptionError(f"threads must be an integer from 1 to {_MOST_THREADS}, not {threads!r}")
    if outputs is not None and not isinstance(outputs, str):
        if not isinstance(outputs, list | tuple) or not all(isinstance(n, str) for n in outputs):
            raise OperandTypeError(f"outputs must be a name or a list of names, not {outputs!r}")
        outputs = tuple(outputs)
    return Options(
        None if dtype is None else checked_dtype(dtype),
        format,
        _checked_optimize(optimize),
        None if onto is None else _patterns(onto),
        None if drop_tol is None else _tolerance(drop_tol),
        None if spaces is None else dict(spaces),
        outputs,
        None if threads is None else int(threads),
        None if memory_limit is None else _byte_count(memory_limit),
    )


def _is_integer(value: object) -> bool:
    return isinstance(value, int | numbers.Integral) and not isinstance(value, bool)


def _checked_optimize(optimize: Any) -> Any:
    if optimize is None or isinstance(optimize, bool) or callable(optimize):
        return optimize if callable(optimize) else None
    from fiberfuse.planning.search import paths, strategy

    if isinstance(optimize, str):
        if not strategy.is_automatic(optimize):
            paths.external_optimizer(optimize)
        return None if optimize == "auto" else optimize
    if not isinstance(optimize, list | tuple):
        raise OperandTypeError(f"optimize must be a name, a path or an optimizer, not {optimize!r}")
    return paths.checked_paths(optimize)


def _patterns(onto: Any) -> tuple[StoredPattern | None, ...]:
    patterns: list[StoredPattern | None] = []
    for given in onto if isinstance(onto, list | tuple) else [onto]:
        given = spec_pattern(given) if isinstance(given, TensorSpec) else detached(given)
        tensor = given if given is None or isinstance(given, StoredPattern) else as_operand(given)
        if isinstance(tensor, np.ndarray):
            raise OperandTypeError(
                "onto must be a sparse tensor, whose pattern is taken; "
                "SparseTensor.from_dense(mask) makes one of an array"
            )
        patterns.append(tensor.pattern if isinstance(tensor, SparseTensor) else tensor)
    return tuple(patterns)


def _tolerance(tol: Any) -> float:
    """An integer stays one, since it may be compared with integers that floats cannot hold."""
    if not (isinstance(tol, numbers.Real) and nearest_float(tol) >= 0):
        raise OptionError(f"drop_tol must be a number of at least 0, not {tol!r}")
    return operator.index(tol) if isinstance(tol, numbers.Integral) else nearest_float(tol)


def _byte_count(size: Any) -> int:
    is_number = isinstance(size, numbers.Real) and not isinstance(size, bool)
    count = nearest_float(size) if is_number else 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if not 1 <= count <= math.inf:
        raise OptionError(
            f"memory_limit must be bytes, or text such as '2GB' or '512MiB', not {size!r}"
        )
    return int(min(count, 2**62))
