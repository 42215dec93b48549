from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fiberfuse.kernels.nest.strands import NestTask, Strand

_Notes: TypeAlias = NDArray[np.int32] | None

class Parts:
    size: int
    found: list[tuple[int, int, int, _Notes, _Notes]]
    def __init__(self, found: list[tuple[int, int, int, _Notes, _Notes]]) -> None: ...

class Replay(NestTask):
    values: NDArray[Any]
    def __init__(self, parts: Parts, strands: list[Strand]) -> None: ...
