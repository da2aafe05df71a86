"""Theano's shared variables, which have broadcast flags and no static shapes."""

from collections.abc import Sequence
from typing import Any

from ..symbolic import library
from ..symbolic.library import Variable, module
from .stand_ins import stand_in
from .types import as_type

_TensorShared: Any = module("tensor.sharedvar").TensorSharedVariable


class SharedArray(_TensorShared):
    """The libraries compile a default update only if its static shape is exactly that of its variable."""

    @property
    def default_update(self) -> Variable:
        return self._default_update

    @default_update.setter
    def default_update(self, value: Any) -> None:
        self._default_update = value if value is None else as_type(self.type.filter_variable(value), self.type)


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool | None = None,
    broadcastable: Sequence[bool] | None = None,
    target: str | None = None,
    **kwargs: Any,
) -> Variable:
    """``target`` named a device."""
    if borrow is not None:
        kwargs["borrow"] = borrow
    if broadcastable:
        kwargs["shape"] = [1 if is_one else None for is_one in broadcastable]
    variable = library.shared(value, name, strict, allow_downcast, **kwargs)
    if type(variable) is _TensorShared:
        variable.__class__ = SharedArray
    return variable


def _with_name_first(kind: type) -> type:
    def build(name: Any, type: Any, value: Any, strict: Any, allow_downcast: Any = None, container: Any = None) -> Any:
        return kind(type, value, strict, allow_downcast, container, name)

    return stand_in(kind, build)


SHARED_VARIABLE = {"SharedVariable": _with_name_first(library.SharedVariable)}
SHARED = {
    **SHARED_VARIABLE,
    **dict.fromkeys(["scalar_constructor", "tensor_constructor"], shared),
    "TensorSharedVariable": _with_name_first(_TensorShared),
}
