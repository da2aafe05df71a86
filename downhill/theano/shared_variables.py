"""Theano's shared variables, which have broadcast flags and no static shapes."""

from collections.abc import Sequence
from typing import Any

from ..symbolic import library
from ..symbolic.library import Variable, module

_TensorShared: Any = module("tensor.sharedvar").TensorSharedVariable


class SharedArray(_TensorShared):
    """The libraries compile a default update only if its static shape is exactly that of its variable."""

    @property
    def default_update(self) -> Variable:
        return self._default_update

    @default_update.setter
    def default_update(self, value: Any) -> None:
        if value is not None:
            value = self.type.filter_variable(value)
            if value.type != self.type:
                value = module("graph.basic").Apply(module("compile.ops").view_op, [value], [self.type()]).out
        self._default_update = value


def shared(value: Any, *args: Any, broadcastable: Sequence[bool] | None = None, **kwargs: Any) -> Variable:
    if broadcastable is not None:
        kwargs["shape"] = [1 if is_one else None for is_one in broadcastable]
    variable = library.shared(value, *args, **kwargs)
    if type(variable) is _TensorShared:
        variable.__class__ = SharedArray
    return variable
