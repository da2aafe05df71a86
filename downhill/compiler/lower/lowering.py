"""Restates a graph of the library's ops in the primitives of ``ir``. One table says how, op by op."""

import functools
import math
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from ...engines.protocol import Misfit, Uncovered
from ...symbolic import graphs
from ...symbolic.library import IS_AESARA, AnyVariable, Apply, Constant, Variable, kind_of, module, op_name
from ..ir.nodes import Builder, Node
from ..ir.sizes import Dim, Size, compute, fixed, now
from . import elementwise, indexing, products
from .folding import size_at
from .products import SparseRows

# A lowered value is a node, sparse rows, None, a slice, or an object array of sizes for shape arithmetic.
Value = Any
Rule = Callable[..., Value]

RULES: dict[str, Rule] = {}
_MOST_SIZES = 32
_NEVER_NEGATIVE = {"absolute", "exp", "sigmoid", "softplus", "square"}
_REDUCTIONS = {"add", "multiply", "maximum", "minimum", "and", "or"}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _sizes(values: Any) -> np.ndarray:
    return np.array(values, dtype=object)


def _are_sizes(*values: Value) -> bool:
    return all(isinstance(value, np.ndarray) for value in values)


class Lowering:
    """``reported`` are the nodes behind the values that the user sees, as opposed to gradients and rules."""

    def __init__(self, build: Builder, reported: Container[Apply] = ()) -> None:
        self.build, self.reported = build, reported

    def graph(self, outputs: Sequence[Variable], known: dict[Variable, Value]) -> list[Value]:
        leaves, nodes = graphs.walk(outputs, known)
        values = known | {leaf: self._constant(leaf) for leaf in leaves if leaf not in known}
        for node in nodes:
            if (kind := kind_of(node.op)) not in RULES:
                raise Uncovered(str(node.op))
            results = RULES[kind](self, node, *(values[each] for each in node.inputs))
            values.update(zip(node.outputs, results if isinstance(results, list) else [results]))
        return [values[output] for output in outputs]

    def _constant(self, constant: Variable) -> Value:
        assert isinstance(constant, Constant)
        if constant.data is None or isinstance(constant.data, slice):
            return constant.data
        array = np.asarray(constant.data)
        if array.dtype.kind not in "biuf":
            raise Uncovered(f"a constant of type {constant.type}")
        is_small = 0 < array.size <= _MOST_SIZES or array.shape == (0,)
        return (
            _sizes(array.astype("int64").tolist())
            if np.can_cast(array.dtype, "int64") and is_small
            else self.build.constant(array)
        )

    def tensor(self, value: Value, variable: Variable) -> Node:
        """A value as a node of the variable's dtype."""
        build, dtype = self.build, variable.type.dtype
        if isinstance(value, SparseRows):
            raise Uncovered("this use of a sparse matrix")
        if not _are_sizes(value):
            return value
        if not any(isinstance(each, Size) for each in value.flat):
            return build.constant(value.astype(dtype))
        result = build.full(0, (value.size,), dtype)
        for place, each in enumerate(value.flat):
            result = build.paste(build.full(each, (1,), dtype), (place,), result)
        return build.reshape(result, value.shape)

    def tensors(self, node: Apply, values: Sequence[Value], first: int = 0) -> list[Node]:
        return [self.tensor(value, variable) for value, variable in zip(values, node.inputs[first:])]

    def dims(self, value: Value) -> list[Dim]:
        if _are_sizes(value):
            return list(value.flat)
        return [size_at(value, index) for index in np.ndindex(*map(fixed, value.shape))]

    def dim(self, value: Value) -> Dim:
        return self.dims(value)[0]

    def axis(self, value: Value, ndim: int) -> int:
        return fixed(self.dim(value)) % ndim

    def shape(self, values: Sequence[Value]) -> list[Dim]:
        return [self.build.length(self.dim(value)) for value in values]

    def index(self, node: Apply, values: Sequence[Value], first: int) -> list[Any]:
        """The index that an op takes from its inputs after ``first``."""
        given = dict(zip(node.inputs[first:], values))
        entries = node.inputs[first:]
        if hasattr(node.op, "idx_list"):
            entries = module("tensor.subtensor").indices_from_subtensor(entries, node.op.idx_list)

        def convert(entry: Any) -> Any:
            if isinstance(entry, (np.integer, np.ndarray)):  # In a constant slice.
                return int(entry)
            value = given[entry] if isinstance(entry, AnyVariable) else entry
            if isinstance(value, slice):
                parts = [convert(part) for part in (value.start, value.stop, value.step)]
                return slice(*(self.dim(part) if isinstance(part, Node) else part for part in parts))
            if not _are_sizes(value):
                return value
            return self.tensor(value, entry) if value.ndim or entry.type.dtype == "bool" else value.item()

        return [convert(entry) for entry in entries]


# Values that pass through.


@rule(
    "ConsiderConstant", "CpuContiguous", "DeepCopyOp", "DisconnectedGrad", "GradClip", "GradScale", "OutputGuard",
    "ScalarFromTensor", "SpecifyAssumptions", "TensorFromScalar", "Unbroadcast", "UndefinedGrad", "ViewOp", "ZeroGrad",
)  # fmt: skip
def _unchanged(low: Lowering, node: Apply, x: Value) -> Value:
    return x


@rule("OpFromGraph")
def _inline(low: Lowering, node: Apply, *args: Value) -> Value:
    return low.graph(node.op.inner_outputs, dict(zip(node.op.inner_inputs, args)))


@rule("CheckAndRaise")
def _check(low: Lowering, node: Apply, x: Value, *conditions: Value) -> Value:
    for condition, variable in zip(conditions, node.inputs[1:]):
        # One that fails on the shapes alone is compiled too, and fails when it runs.
        if not (_are_sizes(condition) and low.build.sizes.assume(bool, low.dim(condition))):
            holds = low.build.cast(low.tensor(condition, variable), "bool")
            low.build.check(holds, node.op.exc_type, node.op.msg)
    return x


@rule("IfElse")
def _if_else(low: Lowering, node: Apply, condition: Value, *branches: Value) -> Value:
    if not _are_sizes(condition):
        raise Uncovered("ifelse, which evaluates one branch only")
    half = len(branches) // 2
    return list(branches[:half] if low.build.sizes.assume(bool, low.dim(condition)) else branches[half:])


# Shapes and views.


@rule("Shape")
def _shape(low: Lowering, node: Apply, x: Value) -> Value:
    return _sizes(list(x.shape))


@rule("Shape_i")
def _length(low: Lowering, node: Apply, x: Value) -> Value:
    return _sizes(x.shape[node.op.i])


@rule("SpecifyShape")
def _specify_shape(low: Lowering, node: Apply, x: Value, *lengths: Value) -> Value:
    for actual, length in zip(x.shape, lengths):
        if length is not None:
            low.build.same(actual, low.dim(length), "an array whose shape is specified")
    return x


@rule("DimShuffle")
def _shuffle(low: Lowering, node: Apply, x: Value) -> Value:
    order = [None if axis == "x" else axis for axis in node.op.new_order]
    for axis, length in enumerate(x.shape):
        if axis not in order:
            low.build.same(length, 1, "dropping an axis")
    if _are_sizes(x):
        kept = [axis for axis in order if axis is not None]
        moved = x.transpose([*kept, *(axis for axis in range(x.ndim) if axis not in kept)])
        return moved.reshape([1 if axis is None else x.shape[axis] for axis in order])
    return low.build.arrange(x, order)


def _reshaped(low: Lowering, node: Apply, x: Value, shape: Sequence[Dim]) -> Value:
    x = low.tensor(x, node.inputs[0]) if len(shape) > 1 else x
    shape = [fixed(length) if now(length) == -1 else length for length in shape]
    rest = math.prod(length for length in shape if length != -1)
    shape = [math.prod(x.shape) // rest if length == -1 and rest != 0 else length for length in shape]
    if _are_sizes(x):
        return x.reshape([fixed(length) for length in shape])
    return low.build.reshape(x, [low.build.length(length) for length in shape])


@rule("Reshape")
def _reshape(low: Lowering, node: Apply, x: Value, shape: Value) -> Value:
    return _reshaped(low, node, x, low.dims(shape))


@rule("JoinDims")
def _join_dims(low: Lowering, node: Apply, x: Value) -> Value:
    start, end = node.op.start_axis, node.op.start_axis + node.op.n_axes
    return _reshaped(low, node, x, [*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:]])


@rule("SplitDims")
def _split_dims(low: Lowering, node: Apply, x: Value, shape: Value) -> Value:
    return _reshaped(low, node, x, [*x.shape[: node.op.axis], *low.dims(shape), *x.shape[node.op.axis + 1 :]])


@rule("Alloc", "BroadcastTo")
def _broadcast(low: Lowering, node: Apply, x: Value, *shape: Value) -> Value:
    return low.build.broadcast(low.tensor(x, node.inputs[0]), low.shape(shape))


@rule("AllocEmpty")
def _empty(low: Lowering, node: Apply, *shape: Value) -> Value:
    return low.build.full(0, low.shape(shape), node.op.dtype)


@rule("Repeat")
def _repeat(low: Lowering, node: Apply, x: Value, repeats: Value) -> Value:
    counts = set(low.dims(repeats))
    if len(counts) != 1:
        raise Uncovered("repeat with unequal counts")
    x, count = low.tensor(x, node.inputs[0]), low.build.length(counts.pop())
    x = low.build.reshape(x, [math.prod(x.shape)]) if node.op.axis is None else x
    axis = (node.op.axis or 0) % len(x.shape)
    if (given := math.prod(repeats.shape)) != 1:
        low.build.same(given, x.shape[axis], "repeat, with a count for each element,")
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    axes = [*range(axis + 1), None, *range(axis + 1, len(x.shape))]
    spread = low.build.arrange(x, axes, [*before, count, *after])
    return low.build.reshape(spread, [*before[:-1], before[-1] * count, *after])


@rule("ExtractDiag")
def _diagonal(low: Lowering, node: Apply, x: Value) -> Value:
    x = low.tensor(x, node.inputs[0])
    axes = [node.op.axis1 % len(x.shape), node.op.axis2 % len(x.shape)]
    skipped = [max(0, -node.op.offset), max(0, node.op.offset)]
    length = compute(max, 0, compute(min, *(x.shape[axis] - skip for axis, skip in zip(axes, skipped))))
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    return low.build.view(
        x.base,
        [*(x.shape[axis] for axis in others), low.build.length(length)],
        x.offset + sum(x.strides[axis] * skip for axis, skip in zip(axes, skipped)),
        [*(x.strides[axis] for axis in others), sum(x.strides[axis] for axis in axes)],
    )


@rule("AllocDiag")
def _from_diagonal(low: Lowering, node: Apply, x: Value) -> Value:
    build, x = low.build, low.tensor(x, node.inputs[0])
    if len(x.shape) != 1 or node.op.offset:
        raise Uncovered(str(node.op))
    on_diagonal = build.compare("equal", build.iota(x.shape * 2, [-1, 1]), build.scalar(0, "int64"))
    return build.map("switch", on_diagonal, x, build.scalar(0, x.dtype))


# Making, joining and splitting arrays.


def _range_length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


@rule("ARange")
def _arange(low: Lowering, node: Apply, *bounds: Value) -> Value:
    start, stop, step = (low.dim(each) for each in bounds)
    length = low.build.length(compute(_range_length, start, stop, fixed(step)))
    return low.build.cast(low.build.iota([length], [step], start), node.op.dtype)


@rule("Eye", "Tri")
def _eye(low: Lowering, node: Apply, rows: Value, columns: Value, diagonal: Value) -> Value:
    build = low.build
    above = build.iota(low.shape([rows, columns]), [-1, 1])
    test = "equal" if op_name(node.op) == "Eye" else "less_equal"
    offset = build.cast(low.tensor(diagonal, node.inputs[2]), "int64")
    return build.cast(build.compare(test, above, offset), node.op.dtype)


def _concatenate(build: Builder, pieces: Sequence[Node], axis: int, dtype: str) -> Node:
    shape = list(pieces[0].shape)
    for piece in pieces:
        shape = [a if i == axis else build.same(a, b, "a join") for i, (a, b) in enumerate(zip(shape, piece.shape))]
    if len(pieces) > 4:  # Each element tests every piece that is pasted over it, so many are joined as a tree.
        quarter = -(-len(pieces) // 4)
        groups = [pieces[start : start + quarter] for start in range(0, len(pieces), quarter)]
        pieces = [_concatenate(build, group, axis, dtype) for group in groups]
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    result, starts = build.full(0, shape, dtype), [0] * len(shape)
    for piece in pieces:
        fitted = build.broadcast(piece, [*shape[:axis], piece.shape[axis], *shape[axis + 1 :]])
        result = build.paste(build.cast(fitted, dtype), starts, result)
        starts[axis] += piece.shape[axis]
    return result


@rule("MakeVector")
def _make_vector(low: Lowering, node: Apply, *items: Value) -> Value:
    if _are_sizes(*items) and not node.op.dtype.startswith("float"):
        return _sizes([item.item() for item in items])
    pieces = [low.build.reshape(item, [1]) for item in low.tensors(node, items)]
    return _concatenate(low.build, pieces or [low.build.full(0, [0], node.op.dtype)], 0, node.op.dtype)


@rule("Join")
def _join(low: Lowering, node: Apply, *args: Value) -> Value:
    first, result = int(not hasattr(node.op, "axis")), node.outputs[0]  # An input, in Aesara and older PyTensor.
    axis = low.axis(args[0], result.ndim) if first else node.op.axis
    if _are_sizes(*args[first:]):
        return np.concatenate(args[first:], axis)
    return _concatenate(low.build, low.tensors(node, args[first:], first), axis, result.dtype)


@rule("Split")
def _split(low: Lowering, node: Apply, x: Value, *args: Value) -> Value:
    x, lengths = low.tensor(x, node.inputs[0]), [low.build.length(each) for each in low.dims(args[-1])]
    axis = node.op.axis if hasattr(node.op, "axis") else low.axis(args[0], len(x.shape))
    low.build.same(sum(lengths), x.shape[axis], "a split")
    spans = [slice(sum(lengths[:i]), sum(lengths[: i + 1])) for i in range(len(lengths))]
    return [indexing.read(low.build, x, [*[slice(None)] * axis, span]) for span in spans]


# Indexing.


@rule("MakeSlice")
def _make_slice(low: Lowering, node: Apply, *parts: Value) -> Value:
    return slice(*(None if part is None else low.dim(part) for part in parts))


@rule("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
def _read(low: Lowering, node: Apply, x: Value, *args: Value) -> Value:
    index = low.index(node, args, 1)
    if _are_sizes(x) and all(isinstance(entry, int) for entry in index):
        return _sizes(x[tuple(index)])
    if _are_sizes(x) and len(index) == 1 and x.ndim == 1:
        (entry,) = index
        if isinstance(entry, slice):
            return x[slice(*(None if each is None else fixed(each) for each in (entry.start, entry.stop, entry.step)))]
        if _are_sizes(*args) and node.inputs[1].type.dtype != "bool":
            return _sizes(x[np.vectorize(fixed, otypes=[int])(args[0])])
    return indexing.read(low.build, low.tensor(x, node.inputs[0]), index)


@rule("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
def _write(low: Lowering, node: Apply, x: Value, values: Value, *args: Value) -> Value:
    index, adds = low.index(node, args, 2), not node.op.set_instead_of_inc
    if _are_sizes(x, values) and not adds and x.ndim == 1 and len(index) == 1 and isinstance(index[0], int):
        x = x.copy()
        x[index[0]] = values.item()
        return x
    x, values = low.tensors(node, [x, values])
    if adds and getattr(node.op, "ignore_duplicates", False):
        values = low.build.map("add", indexing.read(low.build, x, index), low.build.cast(values, x.dtype))
        adds = False
    return indexing.write(low.build, x, index, values, adds)


# Elementwise functions and reductions.


@rule("Elemwise")
def _elementwise(low: Lowering, node: Apply, *args: Value) -> Value:
    scalar_op = getattr(node.op, "scalar_op", node.op)
    name, dtype = op_name(scalar_op), node.outputs[0].type.dtype
    if name == "Composite":
        return low.graph(scalar_op.outputs, dict(zip(scalar_op.inputs, args)))
    if name not in elementwise.COVERED:
        raise Uncovered(str(scalar_op))
    if _are_sizes(*args) and dtype.startswith(("int", "bool")):
        function = elementwise.function_of(name)
        if name in ("Cast", "Identity", "Second") and (dtype == "int64" or dtype == node.inputs[-1].type.dtype):
            return np.broadcast_arrays(*args)[-1]
        on_sizes = {"cast": bool, "invert": operator.not_}.get(function) if dtype == "bool" else None
        if on_sizes := on_sizes or elementwise.ON_SIZES.get(function):
            apply = functools.partial(compute, on_sizes)
            each = np.frompyfunc(lambda *dims: elementwise.fold(function, apply, dims), len(args), 1)
            return _sizes(each(*args))
    tensors = low.tensors(node, args)
    if not IS_AESARA:
        _refuse_undeclared_broadcast(node, tensors)
    return elementwise.lower(low.build, name, tensors, dtype)


def _refuse_undeclared_broadcast(node: Apply, args: Sequence[Node]) -> None:
    """PyTensor refuses this too: the gradient would not sum over the axis."""
    for arg, variable in zip(args, node.inputs):
        for axis, declared in enumerate(getattr(variable.type, "shape", ())):
            if declared != 1 and now(arg.shape[axis]) == 1 and any(now(each.shape[axis]) != 1 for each in args):
                shapes = " and ".join(str(each.shape) for each in args)
                raise Misfit(f"broadcasting {shapes} needs a length of 1 that is declared, as by tensor.col")


def _axes(axis: Any, x: Value) -> list[int]:
    return (
        list(range(len(x.shape))) if axis is None else sorted(int(each) % len(x.shape) for each in np.atleast_1d(axis))
    )


def _reduced(build: Builder, function: str, x: Node, axes: Sequence[int], has_initial: bool = False) -> Node:
    if function in ("maximum", "minimum") and not has_initial and any(x.shape[axis] == 0 for axis in axes):
        raise Misfit(f"the {function} of an empty axis has no value")
    return build.reduce(function, x, axes)


@rule("All", "Any", "CAReduce", "Max", "Min", "Prod", "Sum")
def _reduce(low: Lowering, node: Apply, x: Value) -> Value:
    build, dtype, axes = low.build, node.outputs[0].dtype, _axes(node.op.axis, x)
    function = elementwise.function_of(op_name(node.op.scalar_op))
    if function not in _REDUCTIONS or (function in ("and", "or") and dtype != "bool"):
        raise Uncovered(str(node.op))
    if _are_sizes(x) and x.size and len(axes) == x.ndim and dtype.startswith(("int", "bool")):
        dims = [compute(bool, each) if dtype == "bool" else each for each in x.flat]
        return _sizes(functools.reduce(functools.partial(compute, elementwise.ON_SIZES[function]), dims))
    x, accumulator = low.tensor(x, node.inputs[0]), getattr(node.op, "acc_dtype", None) or dtype
    may_cancel = node in low.reported and (x.base.op != "map" or x.base.detail not in _NEVER_NEGATIVE)
    if x.dtype == dtype == "float32" and not may_cancel:
        accumulator = dtype  # Faster, and the builder still widens a long sum.
    total = _reduced(build, function, build.cast(x, accumulator), axes, getattr(node.op, "initial", False))
    return build.cast(total, dtype)


def _kept(build: Builder, reduced: Node, x: Node, axes: Sequence[int]) -> Node:
    """A reduction of ``x``, broadcast back over it."""
    places = iter(range(len(x.shape)))
    return build.arrange(reduced, [None if axis in axes else next(places) for axis in range(len(x.shape))], x.shape)


@rule("ProdWithoutZeros")
def _product_without_zeros(low: Lowering, node: Apply, x: Node) -> Value:
    build, axes = low.build, _axes(node.op.axis, x)
    x = build.cast(low.tensor(x, node.inputs[0]), node.outputs[0].dtype)
    is_factor = build.cast(x, "bool")
    product = build.reduce("multiply", build.map("switch", is_factor, x, build.scalar(1, x.dtype)), axes)
    return build.map("switch", build.reduce("or", is_factor, axes), product, build.scalar(0, x.dtype))


@rule("Argmax", "MaxAndArgmax")
def _argmax(low: Lowering, node: Apply, x: Value) -> Value:
    build, x = low.build, low.tensor(x, node.inputs[0])
    axes = _axes(node.op.axis, x)
    peak = _reduced(build, "maximum", x, axes)
    at_peak = build.compare("equal", x, _kept(build, peak, x, axes))
    at_peak = build.map("or", at_peak, build.map("isnan", x, dtype="bool"))
    strides = [
        math.prod(x.shape[later] for later in axes if later > a) if a in axes else 0 for a in range(len(x.shape))
    ]
    places = build.map("switch", at_peak, build.iota(x.shape, strides), build.scalar(2**62, "int64"))
    return [peak, build.reduce("minimum", places, axes)][-len(node.outputs) :]


@rule("Softmax", "LogSoftmax")
def _softmax(low: Lowering, node: Apply, x: Node) -> Value:
    build, axes = low.build, _axes(node.op.axis, x)
    shifted = build.map("subtract", x, _kept(build, build.reduce("maximum", x, axes), x, axes))
    powers = build.map("exp", shifted)
    total = _kept(build, build.reduce("add", powers, axes), x, axes)
    if op_name(node.op) == "Softmax":
        return build.map("divide", powers, total)
    return build.map("subtract", shifted, build.map("log", total))


@rule("SoftmaxGrad")
def _softmax_gradient(low: Lowering, node: Apply, gradient: Node, softmax: Node) -> Value:
    build, axes, dtype = low.build, _axes(node.op.axis, softmax), node.outputs[0].dtype
    softmax = build.cast(softmax, dtype)
    weighted = build.map("multiply", build.cast(gradient, dtype), softmax)
    total = _kept(build, build.reduce("add", weighted, axes), weighted, axes)
    return build.map("subtract", weighted, build.map("multiply", total, softmax))


@rule("CumOp")
def _cumulate(low: Lowering, node: Apply, x: Value) -> Value:
    x = low.build.cast(low.tensor(x, node.inputs[0]), node.outputs[0].dtype)
    x = low.build.reshape(x, [math.prod(x.shape)]) if node.op.axis is None else x
    return low.build.cumulate("add" if node.op.mode == "add" else "multiply", x, (node.op.axis or 0) % len(x.shape))


# Products.


@rule("Blockwise")
def _over_batches(low: Lowering, node: Apply, x: Value, *args: Value) -> Value:
    core, depth = op_name(node.op.core_op), node.op.batch_ndim(node)
    if core == "Dot":
        return _dot(low, node, x, *args)
    if core == "Reshape":  # Every batch must get the same shape, so the first serves.
        shape = indexing.read(low.build, low.tensor(args[0], node.inputs[1]), [0] * depth)
        return _reshaped(low, node, x, [*x.shape[:depth], *low.dims(shape)])
    raise Uncovered(str(node.op))


@rule("Dot", "Dot22", "MatMul", "sparse.Dot", "sparse.StructuredDot")
def _dot(low: Lowering, node: Apply, *args: Value) -> Value:
    if all(isinstance(arg, SparseRows) for arg in args):
        raise Uncovered("a product of two sparse matrices")
    a, b = (arg if isinstance(arg, SparseRows) else low.tensor(arg, each) for arg, each in zip(args, node.inputs))
    if len(a.shape) != len(b.shape) and max(len(a.shape), len(b.shape)) > 2 and 1 in (len(a.shape), len(b.shape)):
        raise Uncovered("matmul of a vector with a stack of matrices")
    return products.dot(low.build, a, b, node.outputs[0].dtype)


@rule("BatchedDot")
def _batched_dot(low: Lowering, node: Apply, *args: Value) -> Value:
    build, (a, b) = low.build, low.tensors(node, args)
    rows = build.same(a.shape[0], b.shape[0], "a batched matrix product")
    left = a if len(a.shape) == 3 else build.arrange(a, [0, None, 1])
    right = b if len(b.shape) == 3 else build.arrange(b, [0, 1, None])
    return build.reshape(products.dot(build, left, right, node.outputs[0].dtype), [rows, *a.shape[1:-1], *b.shape[2:]])


@rule("sparse.Transpose")
def _sparse_transpose(low: Lowering, node: Apply, x: SparseRows) -> Value:
    return x.transposed()
