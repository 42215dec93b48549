from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from fiberfuse.kernels.tape.executor import Tape

_Pattern = TypeVar("_Pattern")

def checked_pattern(pattern: _Pattern, values: NDArray[Any]) -> _Pattern: ...

class Shortcut:
    def _set_shortcut(self, tape: Tape, lengths: tuple[int, ...], guard: object) -> None: ...
    def __call__(self, *values: Any, **named: Any) -> Any: ...

class Direct:
    def __init__(
        self,
        tape: Tape,
        pattern: object,
        finish: Callable[[NDArray[Any]], Any] | None,
        guard: object,
    ) -> None: ...

class Recall:
    def __init__(self, entries: dict[Hashable, Any], tensor_type: type) -> None: ...
    def key(self, head: Hashable, operands: Sequence[Any]) -> Hashable: ...
    def glance(self, head: Hashable, operands: Sequence[Any]) -> int: ...
    def size_class(self, head: Hashable, operands: Sequence[Any]) -> Hashable: ...
    def run(self, head: Hashable, operands: tuple[Any, ...]) -> Any: ...
