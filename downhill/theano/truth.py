"""Theano's truth value of a variable, which programs use as in ``if not W:``."""

from collections.abc import Callable
from typing import Any

from ..symbolic.library import IS_AESARA, Variable, module


def _is_true(variable: Variable) -> bool:
    if getattr(variable.tag, "is_comparison", False):
        raise TypeError("a symbolic comparison has no truth value; choose by it with switch or ifelse")
    return True


def _marking(compare: Callable[[Variable, Any], Variable]) -> Callable[[Variable, Any], Variable]:
    def call(left: Variable, right: Any) -> Variable:
        result = compare(left, right)
        result.tag.is_comparison = True
        return result

    return call


def make_variables_true() -> None:
    """Every variable is true, but for the result of ``<``, ``<=``, ``>`` or ``>=``. Aesara's already are."""
    if IS_AESARA:
        return
    operators = module("tensor.variable")._tensor_py_operators
    operators.__bool__ = _is_true
    for name in ("__lt__", "__le__", "__gt__", "__ge__"):
        setattr(operators, name, _marking(getattr(operators, name)))
