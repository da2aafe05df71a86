"""Lowers PyTensor's ``xtensor``, whose ops on named axes have no gradients, to ops on plain tensors."""

from collections.abc import Mapping, Sequence

from ..graph.traversal import rebuild
from ..library import Constant, Variable, module, tensor
from ..ops import producer


def with_plain_axes(outputs: Sequence[Variable], stand_ins: Mapping[Variable, Variable]) -> list[Variable]:
    """The outputs in terms of plain ``stand_ins`` for their inputs. Data with named axes become constants."""
    named = {
        old: module("xtensor").as_xtensor(new, dims=old.type.dims) if hasattr(old.type, "dims") else new
        for old, new in stand_ins.items()
    }
    outputs = rebuild([getattr(each, "values", each) for each in outputs], named)
    outputs = module("graph.rewriting.utils").rewrite_graph(outputs, include=["lower_xtensor"], clone=True)
    return rebuild(outputs, {}, _as_plain_data)


def _as_plain_data(variable: Variable) -> Variable:
    source = variable.owner.inputs[0] if producer(variable) == "xtensor.TensorFromXTensor" else variable
    if source.owner is not None:
        return variable
    return tensor.constant(source.data if isinstance(source, Constant) else source.get_value())
