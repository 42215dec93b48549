"""Trees from and to opt_einsum's paths, whose steps give positions in a shrinking list."""

from __future__ import annotations

import bisect
import copy
import inspect
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from fiberfuse.errors import OptionError
from fiberfuse.estimation.networks import Network
from fiberfuse.estimation.trees import Pairs, Tree
from fiberfuse.planning.search.exact import best_trees
from fiberfuse.planning.search.sketches import greedy_tree

Path = list[tuple[int, ...]]
Steps = tuple[tuple[int, ...], ...]


def path_of(pairs: Pairs, count: int) -> Path:
    """The path over the first `count` factors; any others are left out."""
    factors = len(pairs) + 1
    standing: list[int | None] = [n if n < count else None for n in range(factors)]
    alive, path = list(range(count)), []
    for left, right in pairs:
        one, other = standing[left], standing[right]
        if one is None or other is None:
            standing.append(other if one is None else one)
            continue
        step = tuple(sorted(bisect.bisect_left(alive, node) for node in (one, other)))
        del alive[step[1]], alive[step[0]]
        alive.append(len(standing))
        standing.append(len(standing))
        path.append(step)
    return path or [(0,)]


class TermPaths(NamedTuple):
    """A path for each term of an expression with several."""

    paths: tuple[Steps, ...]

    def of_term(self, number: int, term_count: int) -> Steps:
        if len(self.paths) != term_count:
            raise OptionError(f"optimize has {len(self.paths)} paths for {term_count} terms")
        return self.paths[number]


def checked_paths(given: Sequence[Any]) -> Steps | TermPaths:
    """One path, or a list of them."""
    if isinstance(given, TermPaths):
        return given
    first = given[0] if given else None
    if isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple):
        return TermPaths(tuple(map(checked_path, given)))
    return checked_path(given)


def checked_path(path: Any) -> Steps:
    try:
        steps = list(path)
        if steps and isinstance(steps[0], str) and steps[0] == "einsum_path":
            del steps[0]
        return tuple(tuple(map(operator.index, step)) for step in steps)
    except TypeError:
        raise OptionError(
            f"optimize: a path is a list of tuples of positions, such as [(0, 1), (0, 1)], "
            f"not {path!r}"
        ) from None


def tree_from_path(network: Network, path: Any) -> Tree:
    alive = list(network.factors)
    for number, step in enumerate(checked_path(path)):
        if not step or len(set(step)) < len(step) or not all(0 <= n < len(alive) for n in step):
            raise OptionError(
                f"optimize: step {number} of the path is {step}, but it needs distinct positions "
                f"among the {len(alive)} tensors left"
            )
        parts = [alive.pop(position) for position in sorted(step, reverse=True)][::-1]
        alive.append(
            best_trees(network, parts)[0] if len(parts) < 6 else greedy_tree(network, parts)
        )
    if len(alive) > 1:
        raise OptionError(f"optimize: the path leaves {len(alive)} tensors, not one")
    return alive[0]


def external_optimizer(name: str) -> Any:
    from opt_einsum import paths

    try:
        return paths.get_path_fn(name)
    except KeyError:
        raise OptionError(
            f"optimize={name!r} is not known; use 'auto', one of opt_einsum's names such as "
            "'greedy', 'optimal' or 'dp', a path, or a PathOptimizer"
        ) from None


def tree_from_optimizer(network: Network, optimizer: Any, one_of_several: bool) -> Tree:
    """Follow an optimizer with opt_einsum's interface, which sees only the shapes."""
    from opt_einsum import get_symbol

    if len(network.factors) <= 2:
        return best_trees(network, network.factors)[0]
    symbol = {index: get_symbol(number) for number, index in enumerate(network.extents)}
    inputs = [frozenset(symbol[index] for index in leaf.indices) for leaf in network.leaves]
    extents = {symbol[index]: extent for index, extent in network.extents.items()}
    output = frozenset(symbol[index] for index in network.output)
    if one_of_several:
        optimizer = _for_one_network(optimizer)
    return tree_from_path(network, optimizer(inputs, output, extents, *_no_limit(optimizer)))


def _no_limit(optimizer: Any) -> tuple[None, ...]:
    """opt_einsum's optimizers may need a memory limit, and most of cotengra's take none."""
    try:
        inspect.signature(optimizer).bind("inputs", "output", "extents", None)
    except TypeError:
        return ()
    except ValueError:  # compiled, with no signature to read
        pass
    return (None,)


def _for_one_network(optimizer: Any) -> Any:
    """A copy of an optimizer that remembers its best path, which would not fit the next term."""
    state = getattr(optimizer, "__dict__", {})
    if not any(name.startswith("best") for name in state):
        return optimizer
    fresh = copy.copy(optimizer)
    vars(fresh).update({k: copy.copy(v) for k, v in state.items() if isinstance(v, list | dict)})
    # Otherwise opt_einsum would shut the original's processes down when the copy is dropped.
    vars(fresh).pop("_managing_executor", None)
    return fresh
