from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fiberfuse.kernels.nest.loading import Nest

_Notes: TypeAlias = NDArray[np.int32] | None

class Strand:
    def __init__(self, nest: Nest, byte_limit: int) -> None: ...
    def attach(
        self, operands: list[NDArray[Any]], cancelled: bytearray, handles_signals: bool
    ) -> None: ...
    def detach(self) -> None: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def tiles(self) -> int: ...
    def collect(
        self, start: int, stop: int, notes_drained: bool, most_hits: int
    ) -> tuple[NDArray[np.int64], NDArray[Any], _Notes, _Notes]: ...
