import numpy as np
from numpy.typing import NDArray

class Congruences:
    def __init__(
        self,
        is_second: bool,
        whole: NDArray[np.float64],
        half: NDArray[np.float64],
        columns: NDArray[np.float64],
        first: int,
        stop: int,
        members: int,
        loops: int,
        gemm: int,
    ) -> None: ...
    @property
    def address(self) -> int: ...
    def check(self) -> None: ...
