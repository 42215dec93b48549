from typing import Any

import numpy as np
from numpy.typing import NDArray

def sort_keys(unsorted: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[Any]] | None: ...
def sort_runs(starts: NDArray[np.bool_], keys: NDArray[np.int64], order: NDArray[Any]) -> None: ...
def rank_keys(
    unsorted: NDArray[Any], space: int
) -> tuple[NDArray[np.int64], NDArray[np.int32]]: ...
