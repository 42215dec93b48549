"""Whether a program is a linear map of some of its operands."""

from __future__ import annotations

from collections.abc import Collection

from fiberfuse.errors import ExpressionError
from fiberfuse.expression.messages import listed, shortened
from fiberfuse.expression.program import Program, Term


def require_linear(
    program: Program, free: Collection[int], empty: Collection[int], is_complex: bool
) -> None:
    """Name the term that stands in the way. The `empty` operands have no entries."""
    names = listed(dict.fromkeys(program.operand_names[position] for position in free))

    def refusal(term: Term, fault: str) -> ExpressionError:
        text = shortened(" ".join(term.text.split()))
        return ExpressionError(f"the call is not linear in {names}: the term '{text}' {fault}")

    # For each source that varies: the term that makes it antilinear, or None if it is linear.
    varying: dict[int, Term | None] = dict.fromkeys(free)
    zero = set(empty)
    for source, statement in enumerate(program.statements, len(program.operand_names)):
        for term in statement.divisor:
            if any(factor.source in varying for factor in term.factors):
                raise refusal(statement.terms[0], "has a divisor that varies")
        terms = [t for t in statement.terms if zero.isdisjoint([f.source for f in t.factors])]
        kinds, constant = [], []
        for term in terms:
            uses = [factor for factor in term.factors if factor.source in varying]
            if len(uses) > 1:
                raise refusal(term, f"has {len(uses)} factors that vary")
            if not uses:
                constant.append(term)
            elif is_complex and uses[0].conjugate:
                kinds.append(None if varying[uses[0].source] else term)
            else:
                kinds.append(varying[uses[0].source])
        if constant and (kinds or source in program.outputs):
            raise refusal(constant[0], "is constant")
        conjugating = next((term for term in kinds if term), None)
        if conjugating and (None in kinds or source in program.outputs):
            raise refusal(conjugating, "takes the conjugate")
        if kinds:
            varying[source] = conjugating
        elif not terms:
            zero.add(source)
