"""Writes into the caller's memory, which an interrupt must not leave half done."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

Write: TypeAlias = Callable[[], object]


def complete(writes: Sequence[Write]) -> None:
    """Do all the writes in order, and only then raise what interrupted them, such as Ctrl-C.

    An interrupted write starts again, so it must not read what it changes.
    """
    done, failed, interruption = 0, -1, None
    while done < len(writes):
        try:
            while done < len(writes):
                writes[done]()
                done += 1
        except BaseException as error:
            if isinstance(error, Exception) and failed == done:
                raise  # from the write itself, and not from a signal's handler
            failed, interruption = done, interruption or error
    if interruption is not None:
        try:
            raise interruption
        finally:
            del interruption  # or else its traceback and this frame would keep each other alive
