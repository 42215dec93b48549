from typing import Any

from numpy.typing import NDArray

OVERFLOW: int
UNDERFLOW: int

def take_flags() -> int: ...
def largest(array: NDArray[Any]) -> float: ...
