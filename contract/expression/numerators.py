"""Which factors of a product are divided, before the others multiply the quotient."""

from __future__ import annotations

from collections.abc import Sequence, Set


def numerator_of(factors: Sequence[Set[str]], divisor: Set[str], visible: Set[str]) -> list[int]:
    """The numbers of some factors that hold all of the divisor's indices between them.

    Factors that sum an index together are taken whole where that leaves only indices of the
    divisor. So A(i,k) B(k,j) / D(i,j) divides the product, and A(i,k) B(k,j) / d(k) divides A.
    """
    parts = _summed_together(factors, divisor | visible)
    chosen = {
        number
        for part in parts
        if all(factors[n] & visible <= divisor for n in part)
        and (not divisor or any(factors[n] & divisor for n in part))
        for number in part
    }
    while lacking := set(divisor).difference(*(factors[number] for number in chosen)):
        rank = [(-len(held & lacking), len(held)) for held in factors]
        number = rank.index(min(rank))
        part = next(part for part in parts if number in part)
        # Two factors of a chain, without those between them, would be an outer product.
        chosen |= part if chosen & part else {number}
    return sorted(chosen) or [0]


def _summed_together(factors: Sequence[Set[str]], kept: Set[str]) -> list[set[int]]:
    part_of: dict[str, set[int]] = {}
    parts: dict[int, set[int]] = {}
    for number, held in enumerate(factors):
        summed = held - kept
        part = {number}.union(*(part_of.get(index, ()) for index in summed))
        for member in part:
            parts[member] = part
            part_of.update(dict.fromkeys(factors[member] - kept, part))
    return list({id(part): part for part in parts.values()}.values())
