"""Run a Program with numpy.einsum, checking on the way what its types promise."""

import numpy as np

from fiberfuse.expression import parse


def resolved(text, *shapes, **options):
    """The Program for operands of these shapes, given by position."""
    expression = parse(text)
    return expression.resolve(expression.bind(shapes, {})[1], shapes, **options)


def evaluate(text, /, *positional, spaces=None, outputs=None, **named):
    expression = parse(text)
    operands, binding = expression.bind(positional, named)
    program = expression.resolve(binding, [np.shape(x) for x in operands], spaces, outputs)
    assert len(program.operand_names) == len(operands)
    values = [np.asarray(operand) for operand in operands]
    for statement in program.statements:
        assert len(set(statement.indices)) == len(statement.indices)
        parts = [_term(term, statement.indices, values) for term in statement.terms]
        assert {part.shape for part in parts} == {statement.shape}
        divisor = [_broadcast(term, statement, values) for term in statement.divisor]
        values.append(sum(parts) / sum(divisor) if divisor else sum(parts))
    results = [values[source] for source in program.outputs]
    return results[0] if len(results) == 1 else results


def _broadcast(term, statement, values):
    assert set(term.extents) <= set(statement.indices)
    held = [index for index in statement.indices if index in term.extents]
    value = _term(term, held, values) if term.factors else term.coefficient
    return np.reshape(value, [term.extents.get(index, 1) for index in statement.indices])


def _term(term, output, values):
    labels = {index: label for label, index in enumerate(term.extents)}
    assert set(labels) == {index for factor in term.factors for index in factor.indices}
    arguments = []
    for factor in term.factors:
        value = values[factor.source]
        for mode, cut in enumerate(factor.cuts or ()):
            if cut is not None:
                value = value.take(np.array(cut, dtype=int), axis=mode)
        assert value.shape == tuple(term.extents[index] for index in factor.indices)
        arguments += [value.conj() if factor.conjugate else value]
        arguments += [[labels[index] for index in factor.indices]]
    return term.coefficient * np.einsum(*arguments, [labels[index] for index in output])
