"""The command line's TOML file of orbitals by irrep, and of the tensors on them."""

from __future__ import annotations

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fiberfuse.errors import FiberfuseError, FormatError
from fiberfuse.expression.messages import listed
from fiberfuse.formats.keys import Array
from fiberfuse.formats.symmetry import Axes, swap
from fiberfuse.formats.values import checked_dtype
from fiberfuse.specs import TensorSpec

T = TypeVar("T")

_MOST_ORBITALS = 2**24  # each gets a label
_GENERAL = set("pqrstuvwxyz")
_KINDS = {
    dict: "a table",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}


class SpecFile(NamedTuple):
    specs: dict[str, TensorSpec]
    spaces: dict[tuple[str, ...], slice]


def read_spec_file(path: str) -> SpecFile:
    """A fault is a FormatError that names the file and the key."""
    with _at(path):
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
        _check_keys(table, ("rule", "spin", "dtype", "orbitals", "tensors"))
        orbitals, specs = _Orbitals(table), {}
        with _at("tensors"):
            tensors = _a(dict, table.get("tensors"))
        for name, entry in tensors.items():
            specs[name] = orbitals.spec(f"tensors.{name}", entry)
        return SpecFile(specs, orbitals.spaces)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (FiberfuseError, ValueError) as error:
        raise FormatError(f"{place}: {error}") from None


def _a(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        found = "but is missing" if value is None else f"not {value!r}"
        raise FormatError(f"must be {_KINDS[kind]}, {found}")
    return value


def _check_keys(table: Mapping[str, Any], known: Sequence[str], prefix: str = "") -> None:
    for key in table:
        if key not in known:
            raise FormatError(f"{prefix}{key}: no such key; there are {listed(known)}")


def _indices(text: object) -> tuple[str, ...]:
    """Single letters, or names between commas or blanks."""
    names = _a(str, text).replace(",", " ").split()
    indices = tuple(names[0] if names == [text] else names)
    if len(set(indices)) < len(indices):
        raise FormatError(f"{text!r} repeats an index; put commas between names of several letters")
    return indices


class _Orbitals:
    """The spaces follow each other. Within one come all orbitals of one spin, irrep by irrep."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        with _at("spin"):
            self.spins = (1, -1) if _a(bool, table.get("spin", False)) else (0,)
        with _at("dtype"):
            self.dtype = checked_dtype(_a(str, table.get("dtype", "float64")))
        self.rules = table.get("rule", "xor"), "sum"
        if self.rules[0] not in ("xor", "sum") and not _is_count(self.rules[0], least=1):
            raise FormatError(f'rule: must be "xor", "sum" or a modulus, not {self.rules[0]!r}')
        with _at("orbitals"):
            given = _a(dict, table.get("orbitals"))
        self.labels: Array = np.empty((0, 2), np.int64)
        self.spaces: dict[tuple[str, ...], slice] = {}
        self.space_of: dict[str, slice] = {}
        for key, counts in given.items():
            with _at(f"orbitals.{key}"):
                self.add_space(_indices(key), counts if isinstance(counts, list) else [counts])

    def add_space(self, indices: tuple[str, ...], counts: list[Any]) -> None:
        if not all(map(_is_count, counts)) or not 0 < sum(counts) <= _MOST_ORBITALS:
            raise FormatError(
                f"must list the number of orbitals in each irrep, from 1 to {_MOST_ORBITALS:,} "
                f"in all, not {counts!r}"
            )
        if taken := [index for index in indices if index in self.space_of]:
            raise FormatError(f"index {taken[0]} is in an earlier space too")
        start, irreps = len(self.labels), np.repeat(np.arange(len(counts)), counts)
        added = [np.stack([irreps, np.full_like(irreps, spin)], axis=1) for spin in self.spins]
        self.labels = np.concatenate([self.labels, *added])
        self.spaces[indices] = slice(start, len(self.labels))
        self.space_of.update(dict.fromkeys(indices, self.spaces[indices]))

    def spec(self, key: str, entry: Any) -> TensorSpec:
        entry = entry if isinstance(entry, dict) else {"indices": entry}
        known = "indices", "antisymmetric", "symmetry", "signs", "irrep", "spin"
        _check_keys(entry, known, f"{key}.")
        with _at(f"{key}.indices"):
            indices = _indices(entry.get("indices"))
            labels = [self.labels[self.space(index)] for index in indices]
        with _at(f"{key}.signs"):
            signs = self.signs(entry.get("signs"), len(indices))
        total = []
        for name in ("irrep", "spin"):
            with _at(f"{key}.{name}"):
                total.append(_a(int, entry.get(name, 0)))
        generators: list[tuple[Axes, int]] = []
        with _at(f"{key}.antisymmetric"):
            for group in _a(list, entry.get("antisymmetric", [])):
                for a, b in itertools.pairwise(_modes(group, indices)):
                    generators.append(self.generator(indices, swap(len(indices), a, b), -1))
        with _at(f"{key}.symmetry"):
            for order, sign in _a(dict, entry.get("symmetry", {})).items():
                if len(axes := _modes(order, indices)) < len(indices):
                    raise FormatError(f"{order!r} must have all of {listed(indices)}")
                generators.append(self.generator(indices, axes, sign))
        with _at(key):
            symmetry = dict(generators)
            if any(symmetry[axes] != sign for axes, sign in generators):
                raise FormatError("one exchange is given both signs")
            return TensorSpec.conserving(
                labels, self.rules, signs, total, self.dtype, symmetry or None
            )

    def space(self, index: str) -> slice:
        """Any other letter might be a slip, which would make a tensor many times too large."""
        if index not in self.space_of and index not in _GENERAL:
            raise FormatError(f"{index} is in no space, and only p to z run over all orbitals")
        return self.space_of.get(index, slice(0, len(self.labels)))

    def generator(self, indices: tuple[str, ...], axes: Axes, sign: Any) -> tuple[Axes, int]:
        for index, axis in zip(indices, axes, strict=True):
            if self.space(index) != self.space(indices[axis]):
                raise FormatError(f"{index} and {indices[axis]} are in different spaces")
        if type(sign) is not int or abs(sign) != 1:
            raise FormatError(f"the sign of an exchange must be 1 or -1, not {sign!r}")
        return axes, sign

    def signs(self, given: object, count: int) -> list[int]:
        """By default, the first half of the modes balances the second."""
        if given is None:
            if count % 2 and (len(self.spins) > 1 or self.rules[0] != "xor"):
                raise FormatError("a tensor of odd order needs its signs, such as [1, 1, -1]")
            return [1] * (count // 2) + [-1] * (count - count // 2)
        signs = _a(list, given)
        if len(signs) != count or not all(type(x) is int and abs(x) == 1 for x in signs):
            raise FormatError(f"must have 1 or -1 for each of the {count} indices, not {signs!r}")
        return signs


def _is_count(value: object, least: int = 0) -> bool:
    return type(value) is int and value >= least


def _modes(text: object, indices: tuple[str, ...]) -> Axes:
    for index in (named := _indices(text)):
        if index not in indices:
            raise FormatError(f"{index} is not among the indices {listed(indices)}")
    return tuple(map(indices.index, named))
