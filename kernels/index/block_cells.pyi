from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]

def sum_cells(
    modes: list[tuple[_Array, _Array, _Array, _Array | None]],
    offsets: _Array,
    bases: _Array,
    block: int,
    start: int,
    out: _Array,
) -> None: ...
def repeat_fibers(
    models: _Array,
    rows: _Array,
    bounds: _Array,
    children: _Array,
    crd_array: _Array,
    child_models: _Array | None,
    child_rows: _Array,
) -> None: ...
def gather_cells(
    cells: _Array, rows: _Array, columns: _Array, upper: bool, out: _Array
) -> float: ...
