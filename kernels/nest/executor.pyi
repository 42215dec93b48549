from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fiberfuse.kernels.nest.spec import NestSpec

_Notes: TypeAlias = NDArray[np.int32] | None

class Nest:
    spec: NestSpec
    def __init__(self, spec: NestSpec, dtype: np.dtype[Any], loops: int, gemm: int) -> None: ...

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

class Parts:
    size: int
    found: list[tuple[int, int, int, _Notes, _Notes]]
    def __init__(self, found: list[tuple[int, int, int, _Notes, _Notes]]) -> None: ...

class Replay:
    values: NDArray[Any]
    def __init__(self, parts: Parts, strands: list[Strand]) -> None: ...
    @property
    def address(self) -> int: ...
    def check(self) -> None: ...
