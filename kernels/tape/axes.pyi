from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

def is_run(
    indices: Sequence[str], extents: Mapping[str, int], strides: Mapping[str, int]
) -> bool: ...
def offsets_along(
    indices: Sequence[str], extents: Mapping[str, int], strides: Mapping[str, int], start: int = 0
) -> NDArray[Any]: ...
