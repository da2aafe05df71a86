"""Lowers PyTensor's ``xtensor``, whose ops on named axes have no gradients, to ops on plain tensors."""

from collections.abc import Callable, Mapping, Sequence

from ..graph.traversal import rebuild, walk
from ..library import Constant, FunctionGraph, Variable, has_named_axes, module, tensor
from ..ops import producer


def with_plain_axes(outputs: Sequence[Variable], stand_ins: Mapping[Variable, Variable]) -> list[Variable]:
    """The outputs in terms of plain ``stand_ins`` for their inputs. Data with named axes become constants."""
    named = {old: named_like(old, new) for old, new in stand_ins.items()}
    return rebuild(_lowered(rebuild(list(map(values_of, outputs)), named)), {}, _as_plain_data)


def named_like(model: Variable, values: Variable) -> Variable:
    return module("xtensor").as_xtensor(values, dims=model.type.dims) if has_named_axes(model) else values


def values_of(variable: Variable) -> Variable:
    return variable.values if has_named_axes(variable) else variable


def lowered_values(values: Variable, improve: Callable[[Variable], Variable]) -> Variable:
    """``named.values`` by plain ops, each of which goes through ``improve``. Only leaves keep their names."""
    (named,) = values.owner.inputs
    if named.owner is None:
        return values
    leaves = [each for each in walk([named], _PlainArrays())[0] if not isinstance(each, Constant)]
    stand_ins = {each: each.type() for each in leaves}
    lowered = _lowered(rebuild([values], stand_ins, stop=stand_ins))
    if left := [each for each in walk(lowered)[1] if any(map(has_named_axes, each.outputs))]:
        raise NotImplementedError(f"PyTensor cannot restate {left[0].op} without its named axes")
    return rebuild(lowered, dict(zip(stand_ins.values(), leaves)), improve)[0]


class _PlainArrays:
    def __contains__(self, variable: Variable) -> bool:
        return isinstance(variable.type, tensor.TensorType)


def _lowered(outputs: list[Variable]) -> list[Variable]:
    graph = FunctionGraph(outputs=rebuild(outputs, {}, _without_view), clone=True, copy_inputs=False)
    return module("graph.rewriting.utils").rewrite_graph(graph, include=["lower_xtensor"]).outputs


def _without_view(variable: Variable) -> Variable:
    """PyMC names a deterministic by one, which the lowering leaves."""
    return variable.owner.inputs[0] if has_named_axes(variable) and producer(variable) == "ViewOp" else variable


def _as_plain_data(variable: Variable) -> Variable:
    source = variable.owner.inputs[0] if producer(variable) == "xtensor.TensorFromXTensor" else variable
    if source.owner is not None:
        return variable
    return tensor.constant(source.data if isinstance(source, Constant) else source.get_value())
