"""Tell the two notations apart, and remember recent expressions."""

from __future__ import annotations

import re
from functools import lru_cache

from fiberfuse.errors import ExpressionError, OperandTypeError
from fiberfuse.expression.einsum import EinsumExpression
from fiberfuse.expression.interface import EDITION, Expression
from fiberfuse.expression.limits import MAX_LENGTH

_NAMED_SIGN = re.compile(r"[()=*+#]")
_SHORT_TEXT = 2000  # characters; the forms of longer texts would make this cache large


def parse(text: str, edition: int = EDITION) -> Expression:
    """Read an expression in named or in einsum notation."""
    if not isinstance(text, str):
        raise OperandTypeError(f"the expression must be a str, not {type(text).__name__}")
    if len(text) <= _SHORT_TEXT:
        return _parse_short(text, edition)
    if len(text) > MAX_LENGTH:
        raise ExpressionError(
            f"the expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}"
        )
    return _parse_long(text, edition)


def _parse(text: str, edition: int) -> Expression:
    if not _NAMED_SIGN.search(text) or "->" in text.partition("#")[0]:
        return EinsumExpression(text)
    # Imported here so that users of einsum notation do not wait for `fractions`.
    from fiberfuse.expression.named import NamedExpression

    return NamedExpression(text, edition)


# Long programs take much memory, so fewer of them are kept.
_parse_short = lru_cache(maxsize=256)(_parse)
_parse_long = lru_cache(maxsize=8)(_parse)
