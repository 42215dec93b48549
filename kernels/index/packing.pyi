from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def pack_word(
    columns: Sequence[NDArray[Any]] | NDArray[Any], extents: Sequence[int], count: int
) -> NDArray[np.int64]: ...
def unpack_word(word: NDArray[Any], extents: Sequence[int], rows: NDArray[np.int64]) -> None: ...
def split_level(
    word: NDArray[Any], extent: int, starts: NDArray[np.bool_] | None
) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.int64]]: ...
