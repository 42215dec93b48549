from typing import Any

import numpy as np
from numpy.typing import NDArray

from fiberfuse.kernels.tape.executor import Tape

class Repeats:
    found_nan: bool
    def __init__(
        self,
        tape: Tape,
        arrays: list[NDArray[Any]],
        scratches: list[NDArray[Any]],
        starts: NDArray[np.int64],
        kinds: NDArray[np.int64],
        ranges: NDArray[np.int64],
        parts: NDArray[np.int64],
    ) -> None: ...
    @property
    def address(self) -> int: ...
    def check(self) -> None: ...
