"""Safe forms of indexing by arrays."""

from collections.abc import Sequence
from typing import Any

from ..library import Apply, Constant, Variable, module, tensor
from ..ops import index_of, op_name


def _operands(node: Apply) -> int:
    """How many inputs come before the index: the array, and the values if any are written."""
    return 1 if op_name(node.op) == "AdvancedSubtensor" else 2


def _is_mask(entry: Any) -> bool:
    return getattr(entry, "dtype", None) == "bool"


def _axes_taken(entry: Any) -> int:
    return 0 if entry is None else entry.ndim if _is_mask(entry) else 1


def with_masks_checked(node: Apply) -> Apply:
    """Rewrites and engines turn a constant mask into the places where it is true, whatever its length."""
    x, *others = node.inputs
    lengths: list[int | None] = []
    for entry in index_of(node):
        lengths += entry.data.shape if _is_mask(entry) and isinstance(entry, Constant) else [None] * _axes_taken(entry)
    checked = with_lengths(x, lengths, "a boolean mask")
    return node if checked is x else node.op.make_node(checked, *others)


def with_lengths(x: Variable, lengths: Sequence[int | None], source: str) -> Variable:
    """``x``, which must have these lengths along its first axes."""
    lengths = [*lengths, *[None] * (x.ndim - len(lengths))]
    for axis, (wanted, known) in enumerate(zip(lengths, x.type.shape)):
        if None not in (wanted, known) and wanted != known:
            raise ValueError(f"{source} of length {wanted} is applied to axis {axis}, whose length is {known}")
    is_known = all(wanted in (None, known) for wanted, known in zip(lengths, x.type.shape))
    return x if is_known else tensor.specify_shape(x, lengths)


def plain_indexing(node: Apply) -> Variable:
    """The same with slices first, and then with the indexed axes in front and arrays alone as the index.

    Where arrays stand among slices, Aesara infers the wrong shape, and its rewrites crash or compute with that.
    """
    index = list(index_of(node))
    places = [place for place, entry in enumerate(index) if entry is not None and not isinstance(entry, slice)]
    arrays = [index[place] for place in places]
    if _operands(node) == 1 and places and places[-1] == len(places) - 1:
        return _picked_first(node.inputs[0], arrays, index[len(places) :], node.outputs[0])
    if len(places) == len(index) or not places:
        return node.outputs[0] if _operands(node) == 1 else with_values_fitted(node)
    x = node.inputs[0]
    slices: list[slice] = []
    indexed: list[int] = []
    new_order: list[Any] = []
    for place, entry in enumerate(index):
        first, count = len(slices), 1 if entry is None else _axes_taken(entry)
        indexed += range(first, first + count) if place in places else []
        slices += [entry if isinstance(entry, slice) else slice(None)] * count
        new_order += ["x"] if entry is None else [None] * count
    axes = iter(range(x.ndim))
    new_order = [each or next(axes) for each in new_order] + list(axes)
    padded = _shuffled(x, new_order)
    is_sliced = any(each != slice(None) for each in slices)
    sliced = padded[tuple(slices)] if is_sliced else padded
    to_front = [*indexed, *(axis for axis in range(sliced.ndim) if axis not in indexed)]
    source = _shuffled(sliced, to_front)
    picked = source[tuple(arrays)]
    # NumPy puts the axes of the arrays first, unless the arrays stand together.
    count = picked.ndim - (sliced.ndim - len(indexed))
    picked = _with_ones(picked, source.broadcastable[len(indexed) :])
    before = indexed[0] if places[-1] - places[0] + 1 == len(places) else 0
    to_numpy = [*range(count, count + before), *range(count), *range(count + before, picked.ndim)]
    if _operands(node) == 1:
        return _shuffled(picked, to_numpy)

    values = tensor.shape_padleft(node.inputs[1], picked.ndim - node.inputs[1].ndim)
    values = _fitted(_shuffled(values, _inverse(to_numpy)), picked)
    written = _shuffled(node.op(source, values, *arrays), _inverse(to_front))
    written = tensor.set_subtensor(sliced, written) if is_sliced else written
    added = [axis for axis, each in enumerate(new_order) if each == "x"]
    written = with_lengths(written, [1 if each == "x" else None for each in new_order], "a new axis")
    return _shuffled(written, [axis for axis in range(written.ndim) if axis not in added])


def _with_ones(picked: Variable, others: Sequence[bool]) -> Variable:
    """Aesara forgets which of the axes that are not indexed have length one, and would not sum a gradient over them."""
    ones = [1 if is_one else None for is_one in others]
    return with_lengths(picked, [*[None] * (picked.ndim - len(ones)), *ones], "a new axis")


def _picked_first(x: Variable, arrays: Sequence[Any], rest: Sequence[Any], original: Variable) -> Variable:
    """Where the arrays lead, slices come after them, so that a table's gradient has only the rows that were picked."""
    others = x.broadcastable[sum(map(_axes_taken, arrays)) :]
    picked = _with_ones(x[tuple(arrays)] if rest else original, others)
    is_whole = all(isinstance(each, slice) and each == slice(None) for each in rest)
    return picked if is_whole else picked[(*[slice(None)] * (picked.ndim - len(others)), *rest)]


def with_values_fitted(node: Apply) -> Variable:
    """Aesara's gradient of a write crashes unless the values have each length of one that their place has."""
    (x, values, *index), subtensor = node.inputs, module("tensor.subtensor")
    read = subtensor.Subtensor(node.op.idx_list) if hasattr(node.op, "idx_list") else subtensor.advanced_subtensor
    fitted = _fitted(values, read(x, *index))
    return node.outputs[0] if fitted is values else node.op(x, fitted, *index)


def _fitted(values: Variable, place: Variable) -> Variable:
    values = tensor.shape_padleft(values, place.ndim - values.ndim) if values.ndim < place.ndim else values
    ones = [1 if ours or theirs else None for ours, theirs in zip(values.broadcastable, place.broadcastable)]
    # Indexing leaves NumPy's integers in a static shape, and the gradient tests their flags with `is True`.
    odd = [axis for axis, flag in enumerate(values.broadcastable) if flag and flag is not True]
    return with_lengths(module("tensor.shape").unbroadcast(values, *odd) if odd else values, ones, "a place")


def _shuffled(x: Variable, order: Sequence[Any]) -> Variable:
    return x if list(order) == list(range(x.ndim)) else x.dimshuffle(order)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
