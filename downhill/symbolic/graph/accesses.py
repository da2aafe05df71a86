"""Counts accesses to shared variables, since an edit in place and ``set_value(borrow=True)`` leave no other trace."""

from collections.abc import Iterable
from typing import Any

from ..library import Variable, module

_Container = module("link.basic").Container


class _Counter:
    def __init__(self) -> None:
        self.count = 0


# Of all watched variables together. Whatever writes variables in place without their containers adds to it too.
accesses = _Counter()


class _WatchedContainer(_Container):  # type: ignore[misc, valid-type]
    @property
    def value(self) -> Any:
        accesses.count += 1
        return self.__get__()

    @value.setter
    def value(self, value: Any) -> None:
        accesses.count += 1
        self.__set__(value)

    data = value

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (_Container,), vars(self)  # A pickle does not depend on this package.


def watch(variables: Iterable[Variable]) -> None:
    """From now on, count each ``get_value`` and ``set_value`` of these shared variables."""
    for variable in variables:
        variable.container.__class__ = _WatchedContainer
