"""All of a report that `plan` makes at once. The rest is loaded when one is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Asked(NamedTuple):
    """What a report needs of the call itself. `sizes` are each operand's values and bytes."""

    text: str
    spaces: Mapping[Any, Any] | None
    sizes: Sequence[tuple[float, float]]
    looks_for_ties: bool
