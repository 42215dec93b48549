"""Our search for other libraries, behind opt_einsum's interface. This imports opt_einsum."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import opt_einsum

from fiberfuse.errors import OptionError
from fiberfuse.planning.search import rounds
from fiberfuse.planning.search.paths import Path, path_of
from fiberfuse.planning.search.sketches import Sketch
from fiberfuse.runtime.threads import default_threads


class PathOptimizer(opt_einsum.paths.PathOptimizer):  # type: ignore[misc]
    """fiberfuse's search for dense tensors, as `optimize=` of opt_einsum, cotengra or quimb.

    effort: "auto", "auto-hq" or "optimal", as for `optimize=` of `contract`.
    threads: by default all cores. The path does not depend on it.

    It keeps no state, so one optimizer serves any number of networks.

    >>> import fiberfuse as ff
    >>> import opt_einsum
    >>> shapes = (50, 2), (2, 50), (50, 2)
    >>> optimizer = ff.PathOptimizer()
    >>> opt_einsum.contract_path("ij,jk,kl->il", *shapes, shapes=True, optimize=optimizer)[0]
    [(1, 2), (0, 1)]
    """

    def __init__(self, effort: str = "auto", threads: int | None = None) -> None:
        if effort not in ("auto", "auto-hq", "optimal"):
            raise OptionError(f"effort must be 'auto', 'auto-hq' or 'optimal', not {effort!r}")
        if threads is not None and not (isinstance(threads, int) and threads >= 1):
            raise OptionError(f"threads must be a positive integer, not {threads!r}")
        self.effort, self.threads = effort, threads

    def __call__(
        self,
        inputs: Sequence[Collection[Hashable]],
        output: Collection[Hashable],
        size_dict: Mapping[Hashable, int],
        memory_limit: float | None = None,
    ) -> Path:
        """`memory_limit` is in entries. Larger products are avoided where that costs little."""
        number = {index: place for place, index in enumerate(size_dict)}
        # Sorted, since opt_einsum gives sets, whose order follows the hash seed.
        *terms, kept = (sorted({number[index] for index in term}) for term in (*inputs, output))
        sketch = Sketch(terms, [None] * len(terms), [*size_dict.values()], kept)
        if self.effort == "optimal":
            rounds.check_exact_count(len(terms))
            return path_of(rounds.fewest_multiplies(sketch), len(terms))
        effort = rounds.THOROUGH if self.effort == "auto-hq" else rounds.USUAL
        ceiling = math.inf if memory_limit is None or memory_limit <= 0 else memory_limit
        found = rounds.good_trees(sketch, effort, self.threads or default_threads(), ceiling)
        return path_of(found[0].pairs, len(terms))
