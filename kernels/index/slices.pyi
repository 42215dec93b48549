from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Level: TypeAlias = tuple[_Array | None, _Array | None, int]

def hash_slices(levels: list[_Level]) -> list[_Array]: ...
def sketch_slices(levels: list[_Level], labels: list[_Array], sketches: list[_Array]) -> None: ...
def largest_block_at(levels: list[_Level], sizes: list[int], entry: int, window: int) -> float: ...
def merge_level(
    given: _Level,
    order: _Array,
    groups: _Array,
    labels: _Array,
    label_count: int,
    merged: _Array,
    child_groups: _Array | None,
) -> int: ...
def place_level(
    given: _Level,
    grid_level: _Level,
    nodes: _Array,
    rows: _Array,
    labels: _Array,
    places: _Array,
    sizes: _Array,
    offsets: _Array | None,
    child_nodes: _Array | None,
    child_rows: _Array,
    run_starts: _Array | None,
) -> int: ...
