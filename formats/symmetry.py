"""Signed groups of permutations of a tensor's modes, and the orbits of coordinates under them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fiberfuse.errors import FormatError, OperandTypeError, OptionError, ShapeError
from fiberfuse.formats.keys import Array
from fiberfuse.formats.least_images import KEY_DIGITS, Least, least_by_cosets, least_by_ranks

Axes = tuple[int, ...]
Element = tuple[Axes, int]  # the entry at coordinates[axes] is the sign times that at coordinates

MOST_COSETS = math.factorial(8)
_FEW_COSETS = 24
_MOST_ELEMENTS = 2**62


class Contradiction(Exception):
    """Some product of the generators moves no mode but changes the sign."""


class Symmetry(NamedTuple):
    """The modes within each of the `classes` may be exchanged at will, each time with its sign.

    Every element is such a shuffle after one of the `cosets`, which keep the order within classes.
    So even a large group is a short tuple, and equal groups are equal tuples.
    """

    ndim: int
    classes: tuple[tuple[Axes, int], ...]
    cosets: tuple[Element, ...]

    def __bool__(self) -> bool:
        return bool(self.classes) or len(self.cosets) > 1

    @property
    def order(self) -> int:
        return len(self.cosets) * math.prod([math.factorial(len(x)) for x, _ in self.classes])

    @property
    def generators(self) -> tuple[Element, ...]:
        """Few, however many the cosets are."""
        listed = (*self._swaps(), *self.cosets[1:])
        return listed if len(self.cosets) < 3 else _needed(self.ndim, listed)

    @property
    def has_signs(self) -> bool:
        return any(sign < 0 for _, sign in (*self.classes, *self.cosets))

    def _swaps(self, colours: Sequence[Hashable] | None = None) -> Iterator[Element]:
        for modes, sign in self.classes:
            latest: dict[Hashable, int] = {}
            for mode in modes:
                colour = colours and colours[mode]
                if colour in latest:
                    yield swap(self.ndim, latest[colour], mode), sign
                latest[colour] = mode

    @property
    def ties(self) -> Axes:
        """For each mode, the first that some element exchanges with it."""
        return _ties(self)

    def elements(self) -> Iterator[Element]:
        shuffles = [itertools.permutations(modes) for modes, _ in self.classes]
        for chosen in itertools.product(*shuffles):
            moved = list(range(self.ndim))
            for (modes, _), images in zip(self.classes, chosen, strict=True):
                for mode, image in zip(modes, images, strict=True):
                    moved[mode] = image
            own = _sorted_within(self.classes, moved)[1]
            for axes, sign in self.cosets:
                yield tuple([axes[mode] for mode in moved]), own * sign

    def steps(self) -> Iterator[Sequence[Element]]:
        """Each element is the product of one from every step."""
        if len(self.cosets) > 1:
            yield self.cosets
        for modes, sign in self.classes:
            for count, mode in enumerate(modes[1:], 1):
                yield [self.cosets[0], *((swap(self.ndim, a, mode), sign) for a in modes[:count])]

    def common(self, other: Symmetry, product: bool = False) -> Symmetry:
        """The elements that both have with equal signs, or with any: those of an entrywise product.

        Only this group's generators and the other's are tried, so a few may be missed.
        """
        shared = []
        for axes, _ in (*self.generators, *other.generators):
            ours, theirs = self.sign_of(axes), other.sign_of(axes)
            if ours and theirs and (product or ours == theirs):
                shared.append((axes, ours * theirs if product else ours))
        return generated(self.ndim, tuple(shared))

    def sign_of(self, axes: Sequence[int]) -> int:
        """0 if that permutation is no element."""
        normal, sign = _sorted_within(self.classes, axes)
        return next((sign * own for coset, own in self.cosets if coset == normal), 0)

    def least_labels(
        self, labels: Sequence[Any], key: Callable[[tuple[Any, ...]], Any] = tuple
    ) -> tuple[tuple[Any, ...], int]:
        """The least arrangement of one label for each mode, and the sign that it brings.

        That is 0 if an element with the sign -1 changes nothing, which takes equal labels. The key
        must order arrangements that differ within one class as tuples are ordered.
        """
        signs: dict[tuple[Any, ...], int] = {}
        for axes, sign in self.cosets:
            arranged, own = _sorted_within(self.classes, [labels[axis] for axis in axes])
            signs[arranged] = own * sign if signs.get(arranged, own * sign) == own * sign else 0
        least = min(signs, key=key)
        repeats = any(s < 0 and len({least[m] for m in x}) < len(x) for x, s in self.classes)
        return least, 0 if repeats else signs[least]

    def keeping(self, colours: Sequence[Hashable]) -> Symmetry:
        """The elements that exchange only modes of one colour."""
        numbers = [colours.index(colour) for colour in colours]
        generators = list(self._swaps(numbers))
        for axes, sign in self.cosets[1:]:
            moved = list(axes)
            for modes, _ in self.classes:
                images = sorted([axes[mode] for mode in modes], key=numbers.__getitem__)
                for mode, image in zip(sorted(modes, key=numbers.__getitem__), images, strict=True):
                    moved[mode] = image
            if [numbers[axis] for axis in moved] == numbers:
                generators.append((tuple(moved), sign * _sorted_within(self.classes, moved)[1]))
        return generated(self.ndim, _needed(self.ndim, tuple(generators)))

    def on(self, modes: Sequence[int], signed: bool = True) -> Symmetry:
        """As it acts on some modes, in that order, which no element exchanges with the others."""
        place = {mode: number for number, mode in enumerate(modes)}
        generators = [
            (tuple([place[axes[mode]] for mode in modes]), sign if signed else 1)
            for axes, sign in self.generators
        ]
        return generated(len(modes), tuple(generators))

    def least(self, coords: Array) -> Least:
        """`coords` has a row for each mode."""
        if len(self.cosets) > _FEW_COSETS and self.order <= MOST_COSETS and self.ndim <= KEY_DIGITS:
            return least_by_ranks(*_element_arrays(self), coords)
        return least_by_cosets(self.classes, self.cosets, self.order, coords)

    def orbit_counts(self, sizes: Array) -> Array:
        """The cells of each of some boxes that stay independent. `sizes` has a row for each mode.

        This is the trace of the projector onto the symmetric tensors, in Python's integers.
        """
        sizes, total = sizes.astype(object), np.zeros(sizes.shape[1], object)
        grouped = {modes[0]: (len(modes), sign) for modes, sign in self.classes}
        followers = {mode for modes, _ in self.classes for mode in modes[1:]}
        for axes, sign in self.cosets:
            trace, seen = np.full(len(total), sign, object), set(followers)
            for mode in range(self.ndim):
                if mode not in seen:
                    length, own = grouped.get(mode, (1, 1))
                    for step in range(length):
                        trace = trace * (sizes[mode] + own * step) // (step + 1)
                while mode not in seen:
                    seen.add(mode)
                    mode = axes[mode]
            total += trace
        return total // len(self.cosets)


@lru_cache(maxsize=4096)
def _ties(symmetry: Symmetry) -> Axes:
    first = {mode: modes[0] for modes, _ in symmetry.classes for mode in modes}
    images = zip(*[axes for axes, _ in symmetry.cosets], strict=True)
    return tuple([min([first.get(mode, mode) for mode in modes]) for modes in images])


def swap(ndim: int, a: int, b: int) -> Axes:
    return tuple([{a: b, b: a}.get(mode, mode) for mode in range(ndim)])


def trivial(ndim: int) -> Symmetry:
    return Symmetry(ndim, (), ((tuple(range(ndim)), 1),))


def _sorted_within(
    classes: Iterable[tuple[Axes, int]], labels: Sequence[Any]
) -> tuple[tuple[Any, ...], int]:
    arranged, sign = list(labels), 1
    for modes, own in classes:
        for a, b in itertools.combinations(modes, 2):
            if arranged[a] > arranged[b]:
                arranged[a], arranged[b], sign = arranged[b], arranged[a], sign * own
    return tuple(arranged), sign


@lru_cache(maxsize=4096)
def generated(ndim: int, generators: tuple[Element, ...]) -> Symmetry:
    """Raises `Contradiction`, or OverflowError for a group of too many cosets."""
    swaps: list[tuple[int, int, int]] = []
    while True:
        classes = _classes(swaps, generators)
        cosets, waiting, known = dict([trivial(ndim).cosets[0]]), [tuple(range(ndim))], len(swaps)
        for element in waiting:
            for axes, sign in generators:
                product, own = _sorted_within(classes, [element[axis] for axis in axes])
                own *= sign * cosets[element]
                if product not in cosets:
                    waiting.append(product)
                    moved = [mode for mode, axis in enumerate(product) if mode != axis]
                    if len(moved) == 2:
                        swaps.append((moved[0], moved[1], own))
                if cosets.setdefault(product, own) != own:
                    raise Contradiction
            if len(swaps) > known:
                break
            if len(cosets) > MOST_COSETS:
                raise OverflowError
        else:
            return Symmetry(ndim, classes, tuple(sorted(cosets.items())))


@lru_cache(maxsize=256)
def _needed(ndim: int, elements: tuple[Element, ...]) -> tuple[Element, ...]:
    """Those that the ones before them do not generate. Their signs must agree."""
    generators, group = tuple[Element, ...](), trivial(ndim)
    reached = dict(group.cosets)
    for element in elements:
        if _sorted_within(group.classes, element[0])[0] not in reached:
            generators += (element,)
            group = generated(ndim, generators)
            reached = dict(group.cosets)
    return generators


@lru_cache(maxsize=8)
def _element_arrays(symmetry: Symmetry) -> tuple[Array, Array]:
    axes, signs = zip(*symmetry.elements(), strict=True)
    return np.array(axes, np.int8), np.array(signs, np.int8)


def _classes(
    swaps: Sequence[tuple[int, int, int]], generators: Sequence[Element]
) -> tuple[tuple[Axes, int], ...]:
    """The sets of modes that the swaps, and their images under the generators, connect."""
    pairs = [(a, b, sign) for a, b, sign in swaps]
    for axes, sign in generators:
        if len(moved := [mode for mode, axis in enumerate(axes) if mode != axis]) == 2:
            pairs.append((moved[0], moved[1], sign))
    found: dict[int, tuple[Axes, int]] = {}
    for a, b, sign in pairs:
        (ours, own), (theirs, other) = (found.get(mode, ((mode,), sign)) for mode in (a, b))
        if not own == other == sign:
            raise Contradiction
        if b not in ours:
            found.update(dict.fromkeys(ours + theirs, (tuple(sorted(ours + theirs)), sign)))
            pairs += [(axes[a], axes[b], sign) for axes, _ in generators]
    return tuple(sorted(set(found.values())))


def checked_symmetry(given: Any, shape: Sequence[int]) -> Symmetry:
    """From the user's generators, a mapping from axes to 1 or -1."""
    if not isinstance(given, Mapping):
        raise OperandTypeError(
            "a symmetry maps permutations of the axes to their signs, as {(1, 0): -1} does, "
            f"and cannot be {given!r}"
        )
    generators: list[Element] = []
    symmetry = trivial(len(shape))
    for key, sign in given.items():
        whole = isinstance(key, tuple) and all(isinstance(x, int | np.integer) for x in key)
        if not whole or sorted(key) != list(range(len(shape))):
            raise OptionError(
                f"the generator {key!r} is not a permutation of the axes {(*range(len(shape)),)}"
            )
        axes = tuple(map(int, key))
        if np.ndim(sign) or sign not in (1, -1):
            raise OptionError(f"the sign of the generator {axes} must be 1 or -1, not {sign!r}")
        for mode, axis in enumerate(axes):
            if shape[mode] != shape[axis]:
                raise ShapeError(
                    f"the generator {axes} exchanges modes {mode} and {axis}, whose extents "
                    f"{shape[mode]} and {shape[axis]} differ"
                )
        if symmetry.sign_of(axes) == sign:
            continue
        generators.append((axes, 1 if sign == 1 else -1))
        try:
            symmetry = generated(len(shape), tuple(generators))
        except Contradiction:
            others = ", ".join(f"{axes}: {sign}" for axes, sign in generators[:-1])
            raise OptionError(
                f"the sign {sign} of the generator {axes} contradicts "
                f"{others or 'its own powers'}: every entry would equal its negative"
            ) from None
        except OverflowError:
            raise OptionError(
                f"these generators give more than the limit of {MOST_COSETS:,} permutations, "
                "not counting exchanges of two modes"
            ) from None
    if symmetry.order > _MOST_ELEMENTS:
        raise OptionError("these generators give more than the limit of 2**62 permutations")
    return symmetry


def stored_symmetry(generators: Sequence[Element], shape: Sequence[int]) -> Symmetry:
    """From bytes or a pickle."""
    if len(dict(generators)) < len(generators):
        raise FormatError("the stored symmetry repeats a generator")
    try:
        symmetry = checked_symmetry(dict(generators), shape)
    except (OptionError, ShapeError) as error:
        raise FormatError(f"the stored symmetry is impossible: {error}") from None
    if not symmetry:
        raise FormatError("the symmetry of a packed tensor moves no mode")
    return symmetry
