"""Finds the decompositions whose vectors may have any signs, since nothing that is computed from them depends on those.

The others must get the signs that the library would give them, or a model would predict otherwise than it trained.
"""

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from .. import ops
from ..graph.inner_graphs import graph_of, with_body
from ..graph.patterns import squared_in
from ..graph.traversal import constant_scalar, rebuild, walk
from ..library import IS_AESARA, IS_BEFORE_3, Apply, Variable, is_float, linalg, module, tensor
from ..ops import Trait, core_producer, has_trait, producer

_linalg = linalg("nlinalg")
_Eigh, _SVD = linalg("nlinalg", "decomposition.eigen").Eigh, linalg("nlinalg", "decomposition.svd").SVD

# The signs that an array changes with: an axis counted from the last, or zero for the array as a whole, and the slices
# that have been taken of the vectors along it.
Flips: TypeAlias = frozenset[tuple[int, Hashable]]
_EVEN: Flips = frozenset()
# For each decomposition, the outputs that hold vectors, and the axis along which they stand side by side.
_VECTORS: dict[str, dict[int, int]] = {"Eigh": {1: -1}, "Eigvalsh": {}, "SVD": {0: -1, 2: -2}}


def _is_unused(slope: Variable) -> bool:
    return isinstance(slope.type, module("gradient").DisconnectedType)


class AnyEigh(_Eigh):  # type: ignore[misc,valid-type]
    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], slopes: Sequence[Variable]) -> Any:
        """For the values alone, the library's divides zero by zero where two of them are equal."""
        if _is_unused(slopes[0]) or not _is_unused(slopes[1]):
            return (super().L_op if IS_BEFORE_3 else super().pullback)(inputs, outputs, slopes)
        whole = tensor.dot(outputs[1] * slopes[0], outputs[1].T)
        half = tensor.tril(whole) + tensor.tril(whole, -1)
        return [half if ops.is_lower(self) else half.T]

    L_op = pullback


class AnySVD(_SVD):  # type: ignore[misc,valid-type]
    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], slopes: Sequence[Variable]) -> Any:
        """Aesara's has none."""
        if _is_unused(slopes[0]) and _is_unused(slopes[2]) and not _is_unused(slopes[1]):
            return [tensor.dot(outputs[0] * slopes[1], outputs[2])]
        return (super().L_op if IS_BEFORE_3 else super().pullback)(inputs, outputs, slopes)

    L_op = pullback


def with_free_signs(outputs: Sequence[Variable]) -> list[Variable]:
    """The same values, by ``AnyEigh`` and ``AnySVD`` wherever those serve."""
    nodes, new = walk(outputs)[1], dict[Variable, Variable]()
    for place, node in enumerate(nodes):
        kind = core_producer(node.outputs[0]) if node.outputs else None
        if kind == "Scan":
            body = graph_of(node.op)
            if (results := with_free_signs(body.outputs)) != list(body.outputs):
                new |= zip(node.outputs, with_body(node, body.inputs, results).outputs)
        elif kind and kind in _VECTORS and len(node.inputs) == 1 and is_float(node.inputs[0]):
            vectors = _VECTORS[kind] if len(node.outputs) > 1 else {}
            flips: dict[Variable, Flips] = {
                node.outputs[index]: frozenset([(axis, ())]) for index, axis in vectors.items()
            }
            if _cancel(flips, nodes[place + 1 :], outputs):
                new |= zip(node.outputs, _freed(node, kind, nodes, outputs))
    if not new:
        return list(outputs)
    done: dict[Variable, Variable] = {}
    for node in nodes:  # The replacements have the old inputs, which may have been replaced in turn.
        changed = {each: done[each] for each in node.inputs if done.get(each, each) is not each}
        results = [new.get(each, each) for each in node.outputs]
        done |= zip(node.outputs, rebuild(results, changed, stop=set(node.inputs)) if changed else results)
    return [done.get(each, each) for each in outputs]


def _freed(node: Apply, kind: str, nodes: Sequence[Apply], outputs: Sequence[Variable]) -> Sequence[Variable]:
    """Values alone come with their vectors too, which the gradient would otherwise compute all over again."""
    op = ops.core_op(node.op)
    if kind == "SVD":
        read = {*outputs, *(each for other in nodes for each in other.inputs)}
        if op.compute_uv and op.full_matrices and not read.isdisjoint(node.outputs[::2]):
            return node.outputs
        free, signature = AnySVD(full_matrices=False, compute_uv=True), "(m,n)->(m,k),(k),(k,n)"
    else:
        is_lower = ops.is_lower(op)
        free, signature = AnyEigh("UL"[is_lower]) if IS_BEFORE_3 else AnyEigh(lower=is_lower), "(m,m)->(m),(m,m)"
    results = (free if IS_AESARA else module("tensor.blockwise").Blockwise(free, signature))(*node.inputs)
    return results[1:2] if kind == "SVD" and not op.compute_uv else results


def _cancel(flips: dict[Variable, Flips], later: Sequence[Apply], outputs: Sequence[Variable]) -> bool:
    for node in later:
        if any(flips.get(each) for each in node.inputs):
            if (found := _flips_of(node, [flips.get(each, _EVEN) for each in node.inputs])) is None:
                return False
            flips[node.outputs[0]] = found
    return not any(flips.get(each) for each in outputs)


def _flips_of(node: Apply, given: Sequence[Flips]) -> Flips | None:
    """None if the result may change in any other way."""
    result, x = node.outputs[0], node.inputs[0]
    kind = producer(result)
    if ops.reads_only_shapes(node) or kind == "Abs" or squared_in(result) is not None:
        return _EVEN
    if kind in ("Mul", "TrueDiv"):
        return functools.reduce(operator.xor, given)
    if Trait.MATMUL in ops.traits_of(ops.core_op(node.op)):
        return _flips_of_product(node, *given)
    # What remains must be linear, and all that it is linear in must change alike.
    linear = [place for place in range(len(given)) if ops.is_linear_in(node, [place])]
    others = (flips for place, flips in enumerate(given) if place not in linear)
    if len(node.outputs) > 1 or any(others) or len({given[place] for place in linear}) != 1:
        return None
    flips = given[linear[0]]
    if has_trait(node, Trait.IDENTITY, Trait.ELEMENTWISE):
        return flips if ops.is_linear_in(node, linear) else None
    if kind == "DimShuffle":
        return _moved(flips, x.ndim, list(node.op.new_order))
    if has_trait(node, Trait.REDUCES, Trait.ALONG_AXES):
        along, is_kept = ops.axes_of(node), has_trait(node, Trait.ALONG_AXES)
        return _moved(flips, x.ndim, [None if a in along else a for a in range(x.ndim) if is_kept or a not in along])
    return _flips_of_slice(node, flips) if kind == "Subtensor" else None


def _moved(flips: Flips, ndim: int, order: list[Any]) -> Flips | None:
    if any(axis and ndim + axis not in order for axis, _ in flips):
        return None
    return frozenset((axis and order.index(ndim + axis) - len(order), slices) for axis, slices in flips)


def _flips_of_product(node: Apply, left: Flips, right: Flips) -> Flips | None:
    a, b = node.inputs
    if max(a.ndim, b.ndim) > 2 and a.ndim != b.ndim:
        return None
    inner = -min(2, b.ndim)
    if {slices for axis, slices in left if axis == -1} != {slices for axis, slices in right if axis == inner}:
        return None
    ours = frozenset((axis and axis + (b.ndim == 1), slices) for axis, slices in left if axis != -1)
    return ours ^ frozenset(each for each in right if each[0] != inner)


def _flips_of_slice(node: Apply, flips: Flips) -> Flips | None:
    def key(part: Any) -> Hashable:
        number = constant_scalar(part) if hasattr(part, "owner") else None
        return part if number is None else number

    ndim = node.inputs[0].ndim
    index = ops.raw_index_of(node)
    index += [slice(None)] * (ndim - len(index))
    found: set[tuple[int, Hashable]] = set()
    for axis, slices in flips:
        entry = index[axis] if axis else slice(None)
        if not isinstance(entry, slice):
            found ^= {(0, (slices, key(entry)))}
            continue
        parts = tuple(map(key, (entry.start, entry.stop, entry.step)))
        place = axis and -sum(isinstance(each, slice) for each in index[axis:])
        found ^= {(place, (slices, parts) if any(each is not None for each in parts) else slices)}
    return frozenset(found)
