"""What a parsed expression offers, in either notation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from fiberfuse.errors import OptionError
from fiberfuse.expression.messages import listed
from fiberfuse.expression.program import Program

# Whether there is one operand for each distinct input name, or one for each factor as written.
Binding = Literal["names", "factors"]

# A stored plan or frozen call holds a text and a tree for each of its terms, so it is read by the
# rules under which it was made. In edition 1, free words are sorted like letters, intermediates
# forget their spaces, and each `+=` is a statement.
EDITION = 2


class Expression(ABC):
    """Parsed text. It never changes and holds no operands, so calls and threads may share it."""

    text: str
    names: tuple[str, ...]  # the distinct inputs in order of appearance; none in einsum notation
    edition = EDITION

    @property
    def key(self) -> Hashable:
        """Equal for expressions that mean the same. It is the text for all that are not stored."""
        return self.text if self.edition == EDITION else (self.text, self.edition)

    @abstractmethod
    def bind(
        self, positional: tuple[object, ...], named: Mapping[str, object]
    ) -> tuple[tuple[object, ...], Binding]:
        """Put a call's operands in the order in which `resolve` expects their shapes."""

    @abstractmethod
    def resolve(
        self,
        binding: Binding,
        shapes: Sequence[tuple[int, ...]],
        spaces: Mapping[Any, Any] | None = None,
        outputs: Sequence[str] | str | None = None,
    ) -> Program:
        """Check the expression against the shapes, and keep the statements that are needed."""


def chosen_outputs(outputs: Sequence[str] | str, assigned: Mapping[str, int]) -> list[int]:
    """The statements that `outputs` names, given the last statement to assign each name."""
    names = [outputs] if isinstance(outputs, str) else outputs
    if not names:
        raise OptionError("outputs is empty; name at least one statement")
    unknown = [name for name in names if name not in assigned]
    if unknown:
        raise OptionError(
            f"outputs names {listed(unknown)}, but the expression assigns only {listed(assigned)}"
        )
    return [assigned[name] for name in names]
