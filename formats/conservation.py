"""The blocks that a conservation law allows."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fiberfuse.errors import OperandTypeError, OptionError, ShapeError
from fiberfuse.formats.block_pattern import MOST_CELLS, BlockPattern, cell_count
from fiberfuse.formats.given_blocks import listed
from fiberfuse.formats.keys import Array, pack, ranks
from fiberfuse.formats.limits import checked_shape, integers, require_memory
from fiberfuse.formats.sectors import Sectors
from fiberfuse.formats.symmetry import Axes, Symmetry, trivial
from fiberfuse.formats.values import plain_array
from fiberfuse.kernels.index.runs import spans, starts_of

Rule: TypeAlias = str | int
Rules: TypeAlias = Rule | Sequence[Rule]

_LARGEST_LABEL = 2**55  # so that those of 64 modes and a total add up without overflow


class _Step(NamedTuple):
    """From state s by sector number k of `allowed` to state `targets[s * len(allowed) + k]`."""

    mode: int
    allowed: Array
    targets: Array


class Conservation(NamedTuple):
    """Each mode's signed labels have a column for each rule, as the one row `total` has."""

    labels: list[Array]
    rules: list[Rule]
    total: Array

    def of_columns(self, columns: list[int]) -> "Conservation":
        rules = [self.rules[column] for column in columns]
        return Conservation([own[:, columns] for own in self.labels], rules, self.total[:, columns])

    def blocks(self) -> BlockPattern:
        sectors = [Sectors.of_labels(_numbered(own)[1]) for own in self.labels]
        charges = [own[mode.firsts] for own, mode in zip(self.labels, sectors, strict=True)]
        return BlockPattern.of_blocks(sectors, _allowed_blocks(self.rules, charges, self.total))[0]

    def pattern(self) -> BlockPattern:
        """The blocks, if a tensor could have them."""
        pattern = self.blocks()
        if cell_count(pattern.sectors, pattern.grid) > MOST_CELLS:
            raise ShapeError("the blocks that these labels allow hold more than 2**62 values")
        return pattern

    def count(self, symmetry: Symmetry | None = None) -> int:
        """The entries that would be stored, without a look at any block, by Burnside's lemma."""
        symmetry = symmetry or trivial(len(self.labels))
        first: dict[bytes, int] = {}
        kinds = [first.setdefault(own.tobytes(), mode) for mode, own in enumerate(self.labels)]
        signs: Counter[tuple[Axes, ...]] = Counter()
        for axes, sign in symmetry.elements():
            cycles = [tuple(sorted(kinds[mode] for mode in cycle)) for cycle in _cycles(axes)]
            signs[tuple(sorted(cycles))] += sign
        return sum(sign * self._constant_on(x) for x, sign in signs.items()) // symmetry.order

    def _constant_on(self, groups: Sequence[Axes]) -> int:
        """The allowed entries that have one coordinate on each group of modes."""
        add = partial(_combined, self.rules, sign=1)
        states, counts = np.zeros_like(self.total), np.ones(1, object)
        for modes in groups:
            charges, numbers = _numbered(reduce(add, [self.labels[mode] for mode in modes]))
            pairs = len(states) * len(charges)
            require_memory(64 * pairs * (len(self.rules) + 1), "combining these labels")
            ways = np.outer(counts, np.bincount(numbers).astype(object)).ravel()
            sums = add(states[:, None], charges[None]).reshape(pairs, len(self.rules))
            states, targets = _numbered(sums)
            counts = np.zeros(len(states), object)
            np.add.at(counts, targets, ways)
        return int(counts[(states == self.total).all(axis=1)].sum())


def _cycles(axes: Axes) -> Iterator[list[int]]:
    left = set(axes)
    while left:
        cycle = [left.pop()]
        while axes[cycle[-1]] in left:
            cycle.append(axes[cycle[-1]])
            left.remove(cycle[-1])
        yield cycle


def checked_conservation(
    labels: Sequence[ArrayLike], rules: Rules, signs: Sequence[int] | None, total: Any
) -> Conservation:
    """Check the arguments of `SparseTensor.conserving`."""
    arrays = [_checked_labels(given, mode) for mode, given in enumerate(listed(labels, "labels"))]
    checked_shape([len(array) for array in arrays])
    laws = _checked_rules(rules, arrays)
    factors = (1,) * len(arrays) if signs is None else integers(signs, "signs")
    if len(factors) != len(arrays):
        raise ShapeError(f"signs has {len(factors)} items for {len(arrays)} modes")
    signed = []
    for mode, (array, sign) in enumerate(zip(arrays, factors, strict=True)):
        if sign not in (1, -1):
            raise OptionError(f"the sign of mode {mode} must be 1 or -1, not {sign}")
        signed.append(_combined(laws, np.zeros_like(array), array, sign))
    return Conservation(signed, laws, _checked_total(total, laws))


def conserving_pattern(
    labels: Sequence[ArrayLike], rules: Rules, signs: Sequence[int] | None, total: Any
) -> BlockPattern:
    return checked_conservation(labels, rules, signs, total).pattern()


def _checked_labels(given: ArrayLike, mode: int) -> Array:
    array = plain_array(given, f"the labels of mode {mode}")
    if array.ndim not in (1, 2):
        raise ShapeError(
            f"the labels of mode {mode} must have shape (extent,) or (extent, k), not {array.shape}"
        )
    if array.size and (
        array.dtype.kind not in "biu" or max(int(array.max()), -int(array.min())) > _LARGEST_LABEL
    ):
        raise OperandTypeError(
            f"the labels of mode {mode}, of dtype {array.dtype}, must be integers of magnitude at "
            "most 2**55; double a half-integer spin"
        )
    return (array[:, None] if array.ndim == 1 else array).astype(np.int64)


def _checked_rules(rules: Any, arrays: list[Array]) -> list[Rule]:
    """One rule by itself serves for every column."""
    is_one = isinstance(rules, str) or not np.iterable(rules)
    given = [rules] * (arrays[0].shape[1] if arrays else 1) if is_one else list(rules)
    for column, rule in enumerate(given):
        is_modulus = isinstance(rule, int | np.integer) and 0 < rule <= _LARGEST_LABEL
        if not is_modulus and not (isinstance(rule, str) and rule in ("xor", "sum")):
            raise OptionError(
                f"the rule for column {column} of each mode's labels must be 'xor', 'sum' or a "
                f"positive integer, not {rule!r}"
            )
    for mode, array in enumerate(arrays):
        if array.shape[1] != len(given):
            raise ShapeError(
                f"mode {mode} has {array.shape[1]} labels for each coordinate, but the rules "
                f"{tuple(given)} need {len(given)}"
            )
    return [rule if isinstance(rule, str) else int(rule) for rule in given]


def _checked_total(total: Any, laws: list[Rule]) -> Array:
    given = integers(total, "total")
    if np.iterable(total) and len(given) != len(laws):
        raise ShapeError(f"total has {len(given)} items for {len(laws)} rules")
    if max(map(abs, given), default=0) > _LARGEST_LABEL:
        raise OptionError(f"total must have a magnitude of at most 2**55, not {total!r}")
    return _combined(laws, np.zeros((1, len(laws)), np.int64), np.array([given], np.int64), 1)


def _combined(laws: list[Rule], left: Array, right: Array, sign: int) -> Array:
    """The last axis has a column for each rule, and the others broadcast."""
    combined: Array = left + sign * right
    for column, rule in enumerate(laws):
        if rule == "xor":
            combined[..., column] = (left ^ right)[..., column]
        elif rule != "sum":
            combined[..., column] %= rule
    return combined


def _numbered(rows: Array) -> tuple[Array, Array]:
    """The distinct rows, and each row's number among them."""
    shifted = (rows - rows.min(axis=0, initial=0)).T
    extents = (shifted.max(axis=1, initial=0) + 1).tolist()
    words, numbers = ranks(pack(list(shifted), extents, len(rows)), extents)
    distinct = np.empty((len(words[0]), rows.shape[1]), np.int64)
    distinct[numbers] = rows
    return distinct, numbers


def _allowed_blocks(laws: list[Rule], charges: list[Array], total: Array) -> Array:
    """Meet in the middle: some modes add up from 0, and the others count down from the total.

    A side keeps only its distinct partial sums, and is spelled out only where it meets the other.
    """
    allowed = _within_reach(laws, charges, total)
    states, steps = [np.zeros_like(total), total], (list[_Step](), list[_Step]())
    for mode in sorted(range(len(charges)), key=lambda mode: -len(allowed[mode])):
        side, own = int(len(states[1]) < len(states[0])), charges[mode][allowed[mode]]
        count = len(states[side]) * len(own)
        require_memory(32 * count * (len(laws) + 1), "combining these labels")
        sums = _combined(laws, states[side][:, None], own[None], 1 - 2 * side)
        states[side], targets = _numbered(sums.reshape(count, len(laws)))
        steps[side].append(_Step(mode, allowed[mode], targets))
    numbers = _numbered(np.concatenate(states))[1]
    rising, falling = np.split(numbers, [len(states[0])])
    ends = np.intersect1d(rising, falling, return_indices=True)[1:]
    paths = [_path_counts(own).take(met) for own, met in zip(steps, ends, strict=True)]
    blocks = math.ceil(paths[0] @ paths[1])
    require_memory(24 * blocks * (len(charges) + 1), f"the {blocks:,} blocks of these labels")
    rows: dict[int, Array] = {}
    pairs = np.arange(len(ends[0]))
    for taken, met in zip(steps, ends, strict=True):
        reached = met.take(pairs)
        for step in reversed(taken):
            starts = starts_of(np.bincount(step.targets))
            counts = np.diff(starts).take(reached)
            ways = np.argsort(step.targets, kind="stable").take(spans(starts.take(reached), counts))
            pairs, rows = pairs.repeat(counts), {m: row.repeat(counts) for m, row in rows.items()}
            reached, chosen = np.divmod(ways, len(step.allowed) or 1)
            rows[step.mode] = step.allowed.take(chosen)
    return np.array([rows[mode] for mode in sorted(rows)], np.int64).reshape(len(rows), len(pairs))


def _within_reach(laws: list[Rule], charges: list[Array], total: Array) -> list[Array]:
    """Each mode's sectors whose plain sums the other modes' extremes can bring to the total."""
    if not all(map(len, charges)):
        return [np.arange(0)] * len(charges)
    columns = [column for column, rule in enumerate(laws) if rule == "sum"]
    sums = [own[:, columns] for own in charges]
    room = total[:, columns] - sum(own.min(axis=0) for own in sums)
    slack = sum(own.max(axis=0) for own in sums) - total[:, columns]
    return [
        np.flatnonzero(((own - own.min(axis=0) <= room) & (own.max(axis=0) - own <= slack)).all(1))
        for own in sums
    ]


def _path_counts(steps: list[_Step]) -> Array:
    """How many choices of sectors lead to each last state, as floats that do not overflow."""
    counts = np.ones(1)
    for step in steps:
        counts = np.minimum(np.bincount(step.targets, counts.repeat(len(step.allowed))), 2.0**100)
    return counts
