"""A program with a tiled chain as three: before the tiles, for some tiles at once, and after."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from fiberfuse.expression.inlining import inlined
from fiberfuse.expression.program import Factor, Indices, Program, Statement, Term
from fiberfuse.expression.pruning import needed_part
from fiberfuse.formats.symmetry import Symmetry
from fiberfuse.tiling.chains import Chain

TILE = "·tile"  # the index that runs over tiles

Slots = tuple[int, ...]  # which of a tile's coordinates stand on some modes


class Part(NamedTuple):
    """An operand of the tiles: a source, whose first modes have the coordinates in `slots`."""

    source: int
    slots: Slots


class Split(NamedTuple):
    """The outputs of `before` are the sources. `tile` has an output for each reader, whose sum over
    all tiles is a further operand of `after`. It reads the `parts`, and a 1 for each tile.
    All its tensors have the index TILE, so that no step mixes tiles."""

    before: Program
    tile: Program
    parts: list[Part]
    after: Program


def split(program: Program, chain: Chain, symmetries: Sequence[Symmetry | None]) -> Split:
    """There is one of the `symmetries` for each source."""
    writer, first = _TileWriter(chain, symmetries), len(program.operand_names)
    outputs = [
        writer.add(
            Statement(reader.term.text, reader.free, (), (reader.term,)), chain.indices_of(reader)
        )
        for reader in chain.readers
    ]
    count, ones = len(writer.parts) + 1, Factor(len(writer.parts), "1", (TILE,))
    statements = [
        _with_no_bare_numbers(statement, ones).with_factors(
            lambda f: f._replace(source=count + ~f.source) if f.source < 0 else f
        )
        for statement in writer.statements
    ]
    sources = [statement for _, statement in writer.sources.values()]
    names = (*[sources[part.source].name for part in writer.parts], ones.name)
    tile = Program(names, tuple(statements), tuple([count + number for number in outputs]))
    tile = _with_lone_sums_merged(tile)
    start = first + len(program.statements)
    before = Program(
        program.operand_names,
        (*program.statements, *sources),
        (*range(start, start + len(sources)),),
    )
    return Split(needed_part(before), tile, list(writer.parts), _after(program, chain))


def _with_no_bare_numbers(statement: Statement, ones: Factor) -> Statement:
    terms, divisor = (
        tuple([term._replace(factors=term.factors or (ones,)) for term in some])
        for some in (statement.terms, statement.divisor)
    )
    return statement._replace(terms=terms, divisor=divisor)


def _with_lone_sums_merged(tile: Program) -> Program:
    """A statement that is read under several permutations has become one for each of them."""
    first, reads = (
        len(tile.operand_names),
        Counter(f.source for s in tile.statements for f in s.factors),
    )
    for statement in tile.statements:
        for factor, *others in (term.factors for term in statement.terms):
            is_addend = not others and len(factor.indices) == len(statement.indices)
            if (
                is_addend
                and factor.source >= first
                and reads[factor.source] == 1
                and factor.source in tile.undivided
            ):
                tile = inlined(tile, factor.source)
    return needed_part(tile)


def with_tiles(tile: Program, count: int) -> Program:
    """For that many at once."""

    def sized(terms: tuple[Term, ...]) -> tuple[Term, ...]:
        return tuple([x._replace(extents={**x.extents, TILE: count}) for x in terms])

    statements = [
        s._replace(
            shape=(count, *s.shape[1:]),
            terms=sized(s.terms),
            divisor=sized(s.divisor),
        )
        for s in tile.statements
    ]
    return tile._replace(statements=tuple(statements))


class _TileWriter:
    """Until the parts are counted, a factor reads statement n as the source ~n."""

    def __init__(self, chain: Chain, symmetries: Sequence[Symmetry | None]) -> None:
        self.chain, self.symmetries = chain, symmetries
        self.sources: dict[Hashable, tuple[int, Statement]] = {}
        self.parts: dict[Part, int] = {}
        self.statements: list[Statement] = []
        self.written: dict[tuple[int, Slots], int] = {}

    def add(self, statement: Statement, in_slots: Indices) -> int:
        slot_of = {index: slot for slot, index in enumerate(in_slots)}
        extents = statement.terms[0].extents
        aligned = tuple([self.aligned(term, slot_of) for term in statement.terms])
        statement = statement._replace(terms=aligned)
        tiled = statement.with_factors(lambda factor: self.factor(factor, slot_of, statement))
        rest = tuple([index for index in statement.indices if index not in slot_of])
        terms, divisor = (
            tuple(
                term._replace(extents={i: n for i, n in term.extents.items() if i not in slot_of})
                for term in some
            )
            for some in (tiled.terms, tiled.divisor)
        )
        shape = (0, *[extents[index] for index in rest])
        self.statements.append(Statement(statement.name, (TILE, *rest), shape, terms, (), divisor))
        return len(self.statements) - 1

    def aligned(self, term: Term, slot_of: Mapping[str, int]) -> Term:
        """Symmetry puts a tile's coordinates in one order, so that one copy serves all readers."""
        factors, coefficient = [], term.coefficient
        for factor in term.factors:
            if factor.source in self.chain.statements and (own := self.symmetries[factor.source]):
                modes = self.chain.modes[factor.source]
                own = own.keeping([mode in modes for mode in range(own.ndim)])
                labels = [(slot_of.get(index, -1), m) for m, index in enumerate(factor.indices)]
                arranged, sign = own.least_labels(labels, lambda x: [slot for slot, _ in x])
                factor = factor._replace(indices=tuple([factor.indices[m] for _, m in arranged]))
                coefficient = coefficient if sign > 0 else -coefficient
            factors.append(factor)
        return term._replace(coefficient=coefficient, factors=tuple(factors))

    def factor(self, factor: Factor, slot_of: Mapping[str, int], reader: Statement) -> Factor:
        distinct = tuple(dict.fromkeys(factor.indices))
        rest = tuple([index for index in distinct if index not in slot_of])
        if factor.source in self.chain.statements:
            slots = tuple([slot_of[index] for index in self.chain.tile_indices(factor)])
            if (factor.source, slots) not in self.written:
                statement, modes = (
                    self.chain.statements[factor.source],
                    self.chain.modes[factor.source],
                )
                in_slots = [
                    statement.indices[mode] for _, mode in sorted(zip(slots, modes, strict=True))
                ]
                self.written[factor.source, slots] = self.add(statement, tuple(in_slots))
            return factor._replace(
                source=~self.written[factor.source, slots], indices=(TILE, *rest)
            )
        leading = tuple([index for index in distinct if index in slot_of])
        # BLAS is quickest on small matrices whose sums run down their columns.
        rest = tuple(sorted(rest, key=reader.indices.__contains__))
        order = leading + rest
        key = (
            factor._replace(indices=tuple([str(order.index(i)) for i in factor.indices])),
            len(leading),
        )
        if key not in self.sources:
            term = next(x for x in reader.terms + reader.divisor if factor in x.factors)
            extents = {index: term.extents[index] for index in order}
            copy = Term(1, (factor,), extents, factor.name)
            self.sources[key] = (
                len(self.sources),
                Statement(factor.name, order, (*extents.values(),), (copy,)),
            )
        part = Part(self.sources[key][0], tuple([slot_of[index] for index in leading]))
        number = self.parts.setdefault(part, len(self.parts))
        return Factor(number, factor.name, (TILE, *rest))


def _after(program: Program, chain: Chain) -> Program:
    first, count = len(program.operand_names), len(chain.readers)
    place_of = {reader.number: place for place, reader in enumerate(chain.readers)}
    statements, number = [], 0
    for statement in program.statements:
        statement = statement.with_factors(
            lambda f: f if f.source < first else f._replace(source=f.source + count)
        )
        terms, extents = (
            list(statement.terms),
            dict(zip(statement.indices, statement.shape, strict=True)),
        )
        for at, term in enumerate(terms):
            if number + at in place_of:
                total = Factor(first + place_of[number + at], "tiles", statement.indices)
                terms[at] = Term(1, (total,), extents, term.text)
        number += len(terms)
        statements.append(statement._replace(terms=tuple(terms)))
    names = (*program.operand_names, *["tiles"] * count)
    return needed_part(
        Program(names, tuple(statements), tuple([x + count for x in program.outputs]))
    )
