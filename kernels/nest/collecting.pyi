from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fiberfuse.kernels.nest.strands import NestTask, Strand

_Notes: TypeAlias = NDArray[np.int32] | None

class Collection(NestTask):
    keys: NDArray[Any]
    values: NDArray[Any]
    fiber_keys: NDArray[Any]
    fiber_bounds: NDArray[Any]
    root_bounds: NDArray[Any]
    def __init__(
        self, bounds: list[int], strands: list[Strand], last_extent: int, most_bytes: int
    ) -> None: ...
    def take_notes(self, drained: bool, most_hits: int) -> None: ...
    def drop_up_to(self, tol: float) -> None: ...
    def write_in_place(self, fills_gaps: bool) -> bool: ...
    def make_room(self) -> int: ...
    def parts(self, with_drained: bool) -> list[tuple[int, int, int, _Notes, _Notes]]: ...
