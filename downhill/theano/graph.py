"""Theano's names for building, walking and compiling graphs."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..symbolic.library import IS_AESARA, Apply, Variable, module, root, undeprecated
from .function import In, function, printable
from .shared_variables import SHARED_VARIABLE, shared
from .stand_ins import ownerless, stand_in

_basic, _gradient = module("graph.basic"), module("gradient")
_OpFromGraph = module("compile.builders").OpFromGraph


class OrderedUpdates(dict):
    def __add__(self, other: Any) -> "OrderedUpdates":
        return OrderedUpdates({**self, **dict(other)})

    def __radd__(self, other: Any) -> "OrderedUpdates":
        return OrderedUpdates(other) + self


def _with_updates(loop: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(loop)
    def call(*args: Any, **kwargs: Any) -> tuple[Any, OrderedUpdates]:
        outputs, updates = undeprecated(loop)(*args, **kwargs)
        return outputs, OrderedUpdates(updates)

    return call


def _clone(
    output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True, copy_inputs: bool | None = None
) -> Any:
    """``copy_inputs`` is the older name of ``share_inputs``."""
    share_inputs = share_inputs if copy_inputs is None else copy_inputs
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


def _nodes(i: Collection[Variable], o: Iterable[Variable]) -> list[Apply]:
    return list(dict.fromkeys(each.owner for each in _ancestors(o, i) if each.owner and each not in i))


def _variables(i: Collection[Variable], o: Collection[Variable]) -> list[Variable]:
    return list(dict.fromkeys([*_ancestors(o, i), *(each for node in _nodes(i, o) for each in node.outputs)]))


def _orphans(i: Collection[Variable], o: Iterable[Variable]) -> list[Variable]:
    return [each for each in _inputs(o, i) if each not in i]


def _is_same_graph(var1: Variable, var2: Variable, givens: Any = None, debug: bool = False) -> bool:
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


def _debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: Any = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: Any = None,
) -> Any:
    options = {"stop_on_name": stop_on_name, "done": done, "print_storage": print_storage, "used_ids": used_ids}
    return module("printing").debugprint(printable(obj), depth, print_type, file=file, id_type=ids, **options)


def _param(
    variable: Variable,
    default: Any = None,
    name: str | None = None,
    mutable: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
    implicit: bool | None = None,
    borrow: bool | None = None,
) -> In:
    return In(variable, name, default, strict=strict, allow_downcast=allow_downcast)


DERIVATIVES = {"Rop": undeprecated(_gradient.Rop), "Lop": undeprecated(_gradient.Lop)}
GRADIENT = {**DERIVATIVES, "consider_constant": _gradient.zero_grad}
VARIABLE = {"Variable": stand_in(_basic.Variable, ownerless(_basic.Variable))}
WALKS = {
    "ancestors": _ancestors,
    "clone": lambda i, o, copy_inputs=True, copy_orphans=None: _basic.clone(i, o, copy_inputs, copy_orphans),
    "inputs": _inputs,
    "is_same_graph": _is_same_graph,
    "list_of_nodes": lambda inputs, outputs: _nodes(inputs, outputs),
    "ops": lambda i, o: set(_nodes(i, o)),
    "orphans": _orphans,
    "variables": _variables,
    "variables_and_orphans": lambda i, o: (_variables(i, o), _orphans(i, o)),
}
LOOPS = {
    **{name: _with_updates(getattr(module("scan.views"), name)) for name in ("map", "reduce", "foldl", "foldr")},
    "clone": _clone,
    "scan": _with_updates(root.scan),
    "scan_checkpoints": _with_updates(module("scan.checkpoints").scan_checkpoints),
}
PRINTING = {"debugprint": _debugprint}
COMPILE = {
    **SHARED_VARIABLE,
    "as_op": undeprecated(module("compile.ops").as_op),
    "function": function,
    "In": In,
    "OpFromGraph": stand_in(_OpFromGraph, _op_from_graph),
    "Param": _param,
    "pfunc": lambda params, *args, **kwargs: function(params, *args, **kwargs),
    "shared": shared,
}
