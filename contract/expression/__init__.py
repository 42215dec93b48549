"""From text to a `Program`: `parse`, then `Expression.bind`, then `Expression.resolve`."""

from fiberfuse.expression.interface import Binding, Expression
from fiberfuse.expression.parsing import parse
from fiberfuse.expression.program import Factor, Program, Statement, Term

__all__ = ["Binding", "Expression", "Factor", "Program", "Statement", "Term", "parse"]
