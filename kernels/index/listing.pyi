from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

MOST_FACTORS: int
MOST_ENTRIES: int

_Table: TypeAlias = NDArray[np.int32]

class Product:
    def __init__(self, factors: list[NDArray[np.int64]], masks: list[int], output: int) -> None: ...
    def search(self) -> NDArray[np.int64] | None: ...
    def steps(
        self, wanted: NDArray[np.int64]
    ) -> list[tuple[int, int, int, _Table, _Table, _Table]]: ...
