"""Attributes that are computed when first read."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as computed_once
else:

    class computed_once(functools.cached_property):
        """Without the lock that Python 3.11 shares among all instances: a fork may copy it held.

        Threads that race both compute the value, and both get the one that is stored first.
        """

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


__all__ = ["computed_once"]
