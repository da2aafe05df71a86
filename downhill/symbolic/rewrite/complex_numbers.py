"""Restates arithmetic on complex numbers over their real and imaginary parts, which the libraries can differentiate."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph.traversal import constant_scalar, remake, walk
from ..library import Apply, Constant, SharedVariable, Variable, tensor
from ..ops import Trait, axes_of, has_trait, is_linear_in, producer


class Parts(NamedTuple):
    real: Variable
    imag: Variable


def is_complex(variable: Variable) -> bool:
    return isinstance(variable.type, tensor.TensorType) and variable.dtype.startswith("complex")


def over_real_parts(outputs: Sequence[Variable]) -> list[Variable]:
    """With no complex array that depends on a shared variable, unless one of its ops has no rule here."""
    leaves, nodes = walk(outputs)
    if not any(is_complex(node.outputs[0]) for node in nodes):
        return list(outputs)
    moved = {leaf for leaf in leaves if isinstance(leaf, SharedVariable)}
    parts: dict[Variable, Parts] = {}
    new: dict[Variable, Variable] = {}

    def parts_of(variable: Variable) -> Parts:
        if variable in parts:
            return parts[variable]
        value: Variable = new.get(variable, variable)
        if not is_complex(value):
            return Parts(value, value.zeros_like())
        source, order = value, None
        if producer(value) == "DimShuffle":
            source, order = value.owner.inputs[0], value.owner.op.new_order
        if isinstance(source, Constant):
            found = [tensor.constant(each.copy()) for each in (source.data.real, source.data.imag)]
            return Parts(*(each if order is None else each.dimshuffle(order) for each in found))
        return Parts(tensor.real(value), tensor.imag(value))

    for node in nodes:
        inputs, result = [new.get(each, each) for each in node.inputs], node.outputs[0]
        new |= zip(node.outputs, node.outputs if inputs == node.inputs else remake(node, inputs))
        moved.update(() if moved.isdisjoint(node.inputs) else node.outputs)
        if result in moved and any(map(is_complex, [result, *node.inputs])) and len(node.outputs) == 1:
            found = _restated(node, inputs, parts_of)
            if isinstance(found, Parts):
                parts[result] = found = Parts(*(each.astype(result.real.dtype) for each in found))
                new[result] = tensor.complex(*found)
            elif found is not None:
                new[result] = found.astype(result.dtype)
    return [new.get(each, each) for each in outputs]


def _restated(node: Apply, inputs: list[Variable], parts_of: Callable[[Variable], Parts]) -> Parts | Variable | None:
    kind = producer(node.outputs[0]) or ""
    if kind == "Pow" and (exponent := constant_scalar(node.inputs[1])) in range(-4, 5) and exponent:
        power = functools.reduce(_times, [parts_of(node.inputs[0])] * int(abs(exponent)))
        return power if exponent.real > 0 else _reciprocal(power)
    if kind in _RULES:
        return _RULES[kind](*map(parts_of, node.inputs))
    if kind == "Sum":
        return Parts(*(each.sum(axes_of(node)) for each in parts_of(node.inputs[0])))
    if has_trait(node, Trait.MULTILINEAR) or producer(node.outputs[0]) == "Blockwise":
        if not is_linear_in(node, [0]):
            return None
        left, right = map(parts_of, node.inputs)
        return _times(left, right, lambda *pair: remake(node, list(pair))[0])
    places = [place for place, each in enumerate(node.inputs) if is_complex(each) or is_linear_in(node, [place])]
    if not places or not is_linear_in(node, places) or not is_complex(node.outputs[0]):
        return None
    pairs = [
        parts_of(old) if place in places else (now, now) for place, (old, now) in enumerate(zip(node.inputs, inputs))
    ]
    return Parts(*(remake(node, list(side))[0] for side in zip(*pairs)))


def _times(a: Parts, b: Parts, product: Callable[[Variable, Variable], Variable] = operator.mul) -> Parts:
    return Parts(product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real))


def _squared_size(z: Parts) -> Variable:
    return z.real**2 + z.imag**2


def _reciprocal(z: Parts) -> Parts:
    return Parts(z.real / _squared_size(z), -z.imag / _squared_size(z))


def _exp(z: Parts) -> Parts:
    return Parts(tensor.exp(z.real) * tensor.cos(z.imag), tensor.exp(z.real) * tensor.sin(z.imag))


def _log(z: Parts) -> Parts:
    return Parts(tensor.log(_squared_size(z)) / 2, tensor.arctan2(z.imag, z.real))


def _sinh(z: Parts) -> Parts:
    return Parts(tensor.sinh(z.real) * tensor.cos(z.imag), tensor.cosh(z.real) * tensor.sin(z.imag))


def _cosh(z: Parts) -> Parts:
    return Parts(tensor.cosh(z.real) * tensor.cos(z.imag), tensor.sinh(z.real) * tensor.sin(z.imag))


def _tanh(z: Parts) -> Parts:
    """By the sum of its arguments, since its hyperbolic sine and cosine overflow."""
    real, imag = tensor.tanh(z.real), tensor.tan(z.imag)
    return _times(Parts(real, imag), _reciprocal(Parts(real.ones_like(), real * imag)))


_RULES: dict[str, Callable[..., Parts | Variable]] = {
    "Abs": lambda z: tensor.sqrt(_squared_size(z)),
    "Angle": lambda z: _log(z).imag,
    "Cast": lambda z: z,
    "Complex": lambda real, imag: Parts(tensor.second(imag.real, real.real), tensor.second(real.real, imag.real)),
    "Conj": lambda z: Parts(z.real, -z.imag),
    "Cos": lambda z: _cosh(Parts(-z.imag, z.real)),
    "Cosh": _cosh,
    "Exp": _exp,
    "Imag": lambda z: z.imag,
    "Log": _log,
    "Mul": lambda *factors: functools.reduce(_times, factors),
    "Pow": lambda base, exponent: _exp(_times(exponent, _log(base))),
    "Real": lambda z: z.real,
    "Reciprocal": _reciprocal,
    "Sin": lambda z: Parts(*_sinh(Parts(z.imag, z.real))[::-1]),
    "Sinh": _sinh,
    "Sqr": lambda z: _times(z, z),
    "Sqrt": lambda z: _exp(Parts(*(each / 2 for each in _log(z)))),
    "Tanh": _tanh,
    "TrueDiv": lambda a, b: _times(a, _reciprocal(b)),
}
