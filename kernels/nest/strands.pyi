from typing import Any

from numpy.typing import NDArray

from fiberfuse.kernels.nest.loading import Nest

class Strand:
    def __init__(self, nest: Nest, byte_limit: int) -> None: ...
    def attach(
        self,
        operands: list[NDArray[Any]],
        levels: list[Any],
        cancelled: bytearray,
        handles_signals: bool,
    ) -> None: ...
    def detach(self) -> None: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def replay_bytes(self) -> int: ...
    @property
    def tiles(self) -> int: ...

class NestTask:
    @property
    def address(self) -> int: ...
    def check(self) -> None: ...
