from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Levels: TypeAlias = tuple[tuple[NDArray[Any] | None, NDArray[Any] | None], ...]

def weighted_keys(
    levels: _Levels, extents: Sequence[int], weights: Sequence[int], out: NDArray[np.int64]
) -> None: ...
def locate(
    levels: _Levels, mode_order: tuple[int, ...], shape: tuple[int, ...], point: tuple[int, ...]
) -> int: ...
def find_bad_fiber(pos_array: NDArray[Any], crd_array: NDArray[Any], extent: int) -> int: ...
def find_unsorted_entry(coords: NDArray[np.int64], mode_order: tuple[int, ...]) -> int: ...
