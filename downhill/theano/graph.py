"""Theano's names for building, walking and compiling graphs."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..symbolic.library import IS_AESARA, Variable, module, root, undeprecated
from .function import function
from .shared_variables import shared
from .stand_ins import stand_in

_basic, _gradient = module("graph.basic"), module("gradient")
_OpFromGraph = module("compile.builders").OpFromGraph


class OrderedUpdates(dict):
    def __add__(self, other: Any) -> "OrderedUpdates":
        return OrderedUpdates({**self, **dict(other)})

    def __radd__(self, other: Any) -> "OrderedUpdates":
        return OrderedUpdates(other) + self


def _with_updates(loop: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> tuple[Any, OrderedUpdates]:
        outputs, updates = undeprecated(loop)(*args, **kwargs)
        return outputs, OrderedUpdates(updates)

    return call


def ownerless(kind: type) -> Callable[..., Variable]:
    """The constructor of a class of variables, for which Theano needs no owner."""
    return lambda type, owner=None, index=None, name=None: kind(type, owner, index, name)


def _clone(output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True) -> Any:
    clone_replace = root.clone_replace if IS_AESARA else module("graph.replace").clone_replace
    return clone_replace(output, replace, rebuild_strict=strict, copy_inputs_over=share_inputs)


def _ancestors(variable_list: Iterable[Variable], blockers: Collection[Variable] | None = None) -> list[Variable]:
    """Depth first, from the last variable given and the first input of each op. Saved weights rely on this order."""
    found: dict[Variable, None] = {}
    stack = list(variable_list)
    while stack:
        variable = stack.pop()
        if variable not in found:
            found[variable] = None
            if variable.owner is not None and variable not in (blockers or ()):
                stack.extend(reversed(variable.owner.inputs))
    return list(found)


def _inputs(variable_list: Iterable[Variable], blockers: Collection[Variable] | None = None) -> list[Variable]:
    return [each for each in _ancestors(variable_list, blockers) if each.owner is None]


def _is_same_graph(var1: Variable, var2: Variable, givens: Any = None) -> bool:
    return _basic.equal_computations([_clone(var1, givens)], [_clone(var2, givens)])


def _op_from_graph(inputs: Any, outputs: Any, inline: bool = False, grad_overrides: Any = None, **kwargs: Any) -> Any:
    """``grad_overrides`` is a function or an op for all gradients, or a list of one function for each input."""

    def pull_back(arguments: list[Variable], results: list[Variable], gradients: list[Variable]) -> list[Variable]:
        if isinstance(grad_overrides, _OpFromGraph):
            return grad_overrides(*arguments, *gradients, return_list=True)
        if callable(grad_overrides):
            return grad_overrides(arguments, gradients)
        known = dict(zip(_clone(outputs, dict(zip(inputs, arguments))), gradients))
        return [
            root.grad(None, argument, known_grads=known) if override == "default" else override(arguments, gradients)
            for argument, override in zip(arguments, grad_overrides)
        ]

    if grad_overrides not in (None, "default"):
        kwargs["lop_overrides"] = pull_back
    return undeprecated(_OpFromGraph)(inputs, outputs, inline=inline, **kwargs)


DERIVATIVES = {"Rop": undeprecated(_gradient.Rop), "Lop": undeprecated(_gradient.Lop)}
GRADIENT = {**DERIVATIVES, "consider_constant": _gradient.zero_grad}
GRAPH = {
    "Apply": _basic.Apply,
    "Constant": _basic.Constant,
    "Op": module("graph.op").Op,
    "Type": module("graph.type").Type,
    "Variable": stand_in(_basic.Variable, ownerless(_basic.Variable)),
}
WALKS = {"ancestors": _ancestors, "inputs": _inputs, "is_same_graph": _is_same_graph}
LOOPS = {
    **{name: _with_updates(getattr(module("scan.views"), name)) for name in ("map", "reduce", "foldl", "foldr")},
    "clone": _clone,
    "scan": _with_updates(root.scan),
}
SCAN_UTILS = {"clone": _clone, "equal_computations": _basic.equal_computations}
COMPILE = {
    "as_op": undeprecated(module("compile.ops").as_op),
    "function": function,
    "OpFromGraph": stand_in(_OpFromGraph, _op_from_graph),
    "Param": lambda variable, default=None, **kwargs: root.In(variable, value=default, **kwargs),
    "shared": shared,
}
