"""Packed operands and results, contracted as whole tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fiberfuse.call import Call
from fiberfuse.formats.packing import PackedPattern, packed_on, unpacked, whole_pattern
from fiberfuse.formats.tensor import SparseTensor, wrap


def on_whole_tensors(call: Call, operands: Sequence[Any]) -> tuple[Call, Sequence[Any]]:
    onto = call.options.onto
    if onto and any(isinstance(x, PackedPattern) for x in onto):
        whole = tuple([pattern and whole_pattern(pattern) for pattern in onto])
        call = call._replace(options=call.options._replace(onto=whole))
    packed = {
        id(x): wrap(*unpacked(x.pattern, x.data))
        for x in operands
        if isinstance(x, SparseTensor) and isinstance(x.pattern, PackedPattern)
    }
    return call, [packed.get(id(x), x) for x in operands] if packed else operands


def packed_results(call: Call, results: list[Any]) -> list[Any]:
    for number, pattern in enumerate(call.options.onto or ()):
        if isinstance(pattern, PackedPattern) and isinstance(results[number], SparseTensor):
            results[number] = wrap(pattern.owned(), packed_on(pattern, results[number].data))
    return results
