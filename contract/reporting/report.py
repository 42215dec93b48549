"""`Report`: the figures of a plan, and the ways to show them."""

from __future__ import annotations

import copy
import math
import os
from typing import Any

from fiberfuse.reporting.figures import Figures
from fiberfuse.reporting.notebook import as_html
from fiberfuse.reporting.sections import sections_of
from fiberfuse.reporting.text import as_text


class Report:
    """What a plan will do and what that should cost. Print it, or take `to_dict()`."""

    __slots__ = ("_figures",)

    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    @property
    def multiplies(self) -> float:
        """The estimated multiply-adds of one run."""
        return self._figures["multiplies"]

    @property
    def output_nnz(self) -> float:
        """The estimated entries of the result, or of all results."""
        return self._figures["output_nnz"]

    @property
    def peak_bytes(self) -> float:
        """The most memory that a first run should take at one time, beside its operands."""
        return self._figures["peak_bytes"]

    @property
    def seconds(self) -> float:
        """The estimated time of a repeated call, with its threads, where the report was made.

        >>> import fiberfuse as ff
        >>> report = ff.plan("ij,jk->ik", *[ff.TensorSpec((10**5, 10**5))] * 2, threads=1).report
        >>> 3600 < report.seconds <= report.first_seconds
        True
        """
        return self._figures["seconds"] or math.nan

    @property
    def first_seconds(self) -> float:
        """As `seconds`, for a first call, which also plans and does the index work."""
        return self._figures["first_seconds"] or math.nan

    def to_dict(self) -> dict[str, Any]:
        """All the figures, in a copy that `json.dumps` accepts."""
        return copy.deepcopy(dict(self._figures))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw a product's network, or a program's cost by term, and return the matplotlib figure.

        With `path` the figure is saved there; without, it is a new figure of pyplot's.
        """
        from fiberfuse.reporting.picture import draw

        return draw(self._figures, path)

    def __repr__(self) -> str:
        return as_text(sections_of(self._figures))

    def _repr_html_(self) -> str:
        return as_html(sections_of(self._figures))
