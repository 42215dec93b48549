"""The errors that fiberfuse raises. Every stage may import this module; it imports none."""


class FiberfuseError(Exception):
    """Base of all our errors. Each also derives from ValueError, TypeError or MemoryError.

    >>> try:
    ...     ff.contract("ij", np.ones(3))
    ... except ff.FiberfuseError as error:
    ...     print(type(error).__name__)
    ShapeError
    """


class ExpressionError(FiberfuseError, ValueError):
    """The expression is malformed, or does not fit the number or names of the operands."""


class ShapeError(FiberfuseError, ValueError):
    """Extents, orders, lengths or coordinates do not fit together."""


class CoordinateError(ShapeError, IndexError):
    """A subscript lies outside a tensor."""


class FormatError(FiberfuseError, ValueError):
    """A file, a buffer or a pickle is damaged, ambiguous or of a newer version."""


class OptionError(FiberfuseError, ValueError):
    """An option has a value that cannot be used."""


class OperandTypeError(FiberfuseError, TypeError):
    """An operand or an option has a type or dtype that cannot be used."""


class MemoryLimitError(FiberfuseError, MemoryError):
    """The work would need more memory than is allowed or available."""


def detached(error: MemoryError) -> MemoryLimitError:
    """The same message without the frames, which would keep their arrays alive."""
    return MemoryLimitError(str(error) or "the system has no more memory to give")
