"""The op table: each op's one name across Aesara and PyTensor, its traits, and accessors for its attributes.

Analyses ask for a trait, so an op that is entered here is known to all of them. Only rules spell an op's name.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from .library import NAME, AnyVariable, Apply, Constant, Variable, is_sparse, module, tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Trait(Enum):
    # Where the elements of the result come from. Each of the first three implies the next.
    IDENTITY = auto()  # Its value is its first input.
    RESHAPES = auto()  # The elements of its first input, in the same flat order.
    REARRANGES = auto()  # Each element of its first input, once.
    SELECTS = auto()  # Elements of its first input, which may be left out or repeated.
    INDEXES = auto()  # It selects by `index_of`.
    SCATTERS = auto()  # It writes its second input into its first, at `index_of`.
    JOINS = auto()  # Each element of all its `operands`, once.

    # How the axes of the result follow from those of the inputs.
    ELEMENTWISE = auto()  # Place by place, with broadcasting.
    REDUCES = auto()  # It drops `axes_of` its first input, and treats the places of the others apart and alike.
    ALONG_AXES = auto()  # The same, but it keeps those axes, perhaps with other lengths.
    SYMMETRIC = auto()  # With one of those two: no place along these axes is special, as it is for an argmax.
    PER_ITEM = auto()  # The first axis of its first input is a batch, and stays first.

    # What it computes.
    MULTILINEAR = auto()  # It is linear in only one of its linear inputs at a time.
    CONTRACTS = auto()  # Sums of products of its first two inputs.
    MATMUL = auto()  # It contracts them as NumPy's `matmul` does.
    SOLVES = auto()  # Its first input gives a matrix, and its second the right-hand sides.
    HOLDS_GRAPH = auto()  # What its inner graph does, once or in a loop.
    CHECKS = auto()  # It is there to raise an error.
    ALTERS_GRADIENT = auto()  # Its gradient is not the derivative of its value.

    # The range of its values, for real inputs.
    ARITHMETIC = auto()  # Sums, products, powers and choices, whose size follows from the sizes of the inputs.
    FINITE = auto()  # It is defined for all of them, and grows at most like a power.
    MONOTONE = auto()  # An elementwise function of one input that only rises, or only falls.
    POSITIVE = auto()
    POLE_AT_ZERO = auto()  # It is infinite where its last input is zero.
    SATURATES = auto()  # It rounds to a limit for inputs of moderate size.
    OVERFLOWS = auto()  # It overflows or underflows for inputs of moderate size.
    HAS_COMPLEMENT = auto()  # The engines compute `1 - f(x)` by a function of its own, such as `erfc`.


class Entry(NamedTuple):
    traits: frozenset[Trait]
    linear: slice | Callable[[Apply], slice]  # The inputs in which it is linear, the others being fixed.
    shape_only: slice  # The inputs whose values it does not read.
    aliases: tuple[str, ...]  # What other releases call it.
    axis_input: int | None  # Where the releases that take its axis as an input have that.


NONE, FIRST, SECOND, FIRST_TWO, LATER, ALL = slice(0), slice(1), slice(1, 2), slice(2), slice(1, None), slice(None)
_IMPLIED = {
    Trait.IDENTITY: Trait.RESHAPES,
    Trait.RESHAPES: Trait.REARRANGES,
    Trait.REARRANGES: Trait.SELECTS,
    Trait.INDEXES: Trait.SELECTS,
    Trait.MATMUL: Trait.CONTRACTS,
    Trait.CONTRACTS: Trait.MULTILINEAR,
}
_IMPLIED_LINEAR = {
    Trait.SELECTS: FIRST,
    Trait.JOINS: ALL,
    Trait.SCATTERS: FIRST_TWO,
    Trait.CONTRACTS: FIRST_TWO,
    Trait.SOLVES: SECOND,
}


def entry(
    *traits: Trait,
    linear: slice | Callable[[Apply], slice] = NONE,
    shape_only: slice = NONE,
    aliases: str = "",
    axis_input: int | None = None,
) -> Entry:
    """What selects, joins, scatters, contracts or solves is linear without saying so."""
    found = set(traits)
    for trait, implied in _IMPLIED.items():
        found.update([implied] * (trait in found))
    if Trait.ALTERS_GRADIENT not in found:
        linear = next((inputs for trait, inputs in _IMPLIED_LINEAR.items() if trait in found), linear)
    return Entry(frozenset(found), linear, shape_only, tuple(aliases.split()), axis_input)


def _linear_unless_rounding(cast: Apply) -> slice:
    return FIRST if cast.outputs[0].dtype.startswith(("float", "complex")) else NONE


# The names are PyTensor's. An op of another package has its full path, and one of ours "downhill." and its class.
# An op needs an entry only if it has an alias, or a trait that its kind (see `kind_of`) does not give it.
TABLE: dict[str, Entry] = {
    "Elemwise": entry(Trait.ELEMENTWISE),
    "Add": entry(Trait.ARITHMETIC, linear=ALL),
    "Sub": entry(Trait.ARITHMETIC, linear=ALL),
    "Neg": entry(Trait.ARITHMETIC, linear=ALL),
    "Mul": entry(Trait.ARITHMETIC, Trait.MULTILINEAR, linear=ALL),
    "TrueDiv": entry(Trait.ARITHMETIC, Trait.POLE_AT_ZERO, linear=FIRST, aliases="TrueDivide"),
    "IntDiv": entry(aliases="FloorDivide"),
    "Abs": entry(Trait.ARITHMETIC, Trait.FINITE),
    "Pow": entry(Trait.ARITHMETIC),
    "Reciprocal": entry(Trait.ARITHMETIC),
    "Sqr": entry(Trait.ARITHMETIC, Trait.FINITE),
    "Sqrt": entry(Trait.ARITHMETIC),
    "Cast": entry(Trait.ARITHMETIC, linear=_linear_unless_rounding),
    "Second": entry(Trait.ARITHMETIC, linear=SECOND, shape_only=FIRST),
    "Composite": entry(aliases="downhill.ThreefryBlock"),
    "Switch": entry(Trait.ARITHMETIC, linear=LATER),
    "Clip": entry(Trait.FINITE),
    "Maximum": entry(Trait.FINITE, aliases="ScalarMaximum"),
    "Minimum": entry(Trait.FINITE, aliases="ScalarMinimum"),
    "GammaInc": entry(aliases="downhill.GammaInc"),
    "GammaIncC": entry(aliases="downhill.GammaIncC"),
    "GammaIncDer": entry(aliases="downhill.GammaIncDer"),
    "Sign": entry(Trait.FINITE, aliases="Sgn"),
    "Exp": entry(Trait.MONOTONE, Trait.POSITIVE, Trait.OVERFLOWS, Trait.HAS_COMPLEMENT),
    "Exp2": entry(Trait.MONOTONE),
    "Expm1": entry(Trait.MONOTONE, Trait.OVERFLOWS),
    "Log": entry(Trait.MONOTONE, Trait.POLE_AT_ZERO),
    "Log10": entry(Trait.MONOTONE, Trait.POLE_AT_ZERO),
    "Log1p": entry(Trait.MONOTONE),
    "Log2": entry(Trait.MONOTONE, Trait.POLE_AT_ZERO),
    "Sigmoid": entry(Trait.FINITE, Trait.POSITIVE, Trait.SATURATES, Trait.HAS_COMPLEMENT),
    "Softplus": entry(Trait.FINITE, Trait.POSITIVE, Trait.SATURATES),
    "Erf": entry(Trait.FINITE, Trait.MONOTONE, Trait.SATURATES, Trait.HAS_COMPLEMENT),
    "Erfc": entry(Trait.FINITE, Trait.POSITIVE, Trait.SATURATES),
    "Sin": entry(Trait.FINITE),
    "Cos": entry(Trait.FINITE),
    "ArcTan": entry(Trait.FINITE, Trait.MONOTONE),
    "Sinh": entry(Trait.MONOTONE, Trait.OVERFLOWS),
    "Cosh": entry(Trait.POSITIVE, Trait.OVERFLOWS),
    "Tanh": entry(Trait.FINITE, Trait.MONOTONE, Trait.SATURATES),
    "ArcSinh": entry(Trait.MONOTONE),
    # Control flow.
    "IfElse": entry(linear=LATER),
    "OpFromGraph": entry(Trait.HOLDS_GRAPH),
    "Scan": entry(Trait.HOLDS_GRAPH),
    # Values that are passed through.
    "Identity": entry(Trait.IDENTITY),
    "CpuContiguous": entry(Trait.IDENTITY),
    "DeepCopyOp": entry(Trait.IDENTITY),
    "ScalarFromTensor": entry(Trait.IDENTITY),
    "SpecifyAssumptions": entry(Trait.IDENTITY),
    "TensorFromScalar": entry(Trait.IDENTITY),
    "Unbroadcast": entry(Trait.IDENTITY),
    "ViewOp": entry(Trait.IDENTITY, aliases="OutputGuard"),
    "CheckAndRaise": entry(Trait.IDENTITY, Trait.CHECKS, aliases="Assert"),
    "SpecifyShape": entry(Trait.IDENTITY, Trait.CHECKS),
    "DisconnectedGrad": entry(Trait.IDENTITY, Trait.ALTERS_GRADIENT),
    "GradClip": entry(Trait.IDENTITY, Trait.ALTERS_GRADIENT),
    "GradScale": entry(Trait.IDENTITY, Trait.ALTERS_GRADIENT),
    "UndefinedGrad": entry(Trait.IDENTITY, Trait.ALTERS_GRADIENT),
    "ZeroGrad": entry(Trait.IDENTITY, Trait.ALTERS_GRADIENT, aliases="ConsiderConstant"),
    # Shapes and indices.
    "Shape": entry(shape_only=FIRST),
    "Shape_i": entry(shape_only=FIRST),
    "Reshape": entry(Trait.RESHAPES),
    "JoinDims": entry(Trait.RESHAPES),
    "SplitDims": entry(Trait.RESHAPES),
    "DimShuffle": entry(Trait.REARRANGES),
    "Alloc": entry(Trait.SELECTS, aliases="BroadcastTo"),
    "ExtractDiag": entry(Trait.SELECTS),
    "PermuteRowElements": entry(Trait.SELECTS),
    "Repeat": entry(Trait.SELECTS, Trait.ALONG_AXES),
    "Split": entry(Trait.SELECTS, Trait.ALONG_AXES, axis_input=1),
    "Subtensor": entry(Trait.INDEXES),
    "AdvancedSubtensor": entry(Trait.INDEXES, aliases="AdvancedSubtensor1"),
    "IncSubtensor": entry(Trait.SCATTERS),
    "AdvancedIncSubtensor": entry(Trait.SCATTERS, aliases="AdvancedIncSubtensor1"),
    "Join": entry(Trait.JOINS, axis_input=0),
    "MakeVector": entry(Trait.JOINS),
    "AllocDiag": entry(linear=FIRST),
    "BlockDiagonal": entry(linear=ALL),
    # Along axes.
    "CAReduce": entry(Trait.REDUCES, Trait.SYMMETRIC),
    "Sum": entry(Trait.ARITHMETIC, linear=FIRST),
    "Prod": entry(Trait.OVERFLOWS),
    "Mean": entry(linear=ALL),
    "Argmax": entry(Trait.REDUCES),
    "MaxAndArgmax": entry(Trait.REDUCES),
    "LogSumExp": entry(Trait.REDUCES, Trait.SYMMETRIC),
    "Softmax": entry(Trait.ALONG_AXES, Trait.SYMMETRIC, Trait.POSITIVE, Trait.SATURATES),
    "LogSoftmax": entry(Trait.ALONG_AXES, Trait.SYMMETRIC),
    "CumOp": entry(Trait.ALONG_AXES, linear=lambda node: FIRST if core_op(node.op).mode == "add" else NONE),
    "SortOp": entry(Trait.ALONG_AXES, axis_input=1),
    "ArgSortOp": entry(Trait.ALONG_AXES, axis_input=1),
    # Products and matrices. Aesara's `MatMul` is a `Dot` that may have leading axes.
    "Dot": entry(Trait.MATMUL, aliases="Dot22 MatMul"),
    "BatchedDot": entry(Trait.CONTRACTS),
    "Det": entry(Trait.OVERFLOWS),
    "MatrixInverse": entry(aliases="Inv"),
    "QR": entry(aliases="QRFull"),
    "Solve": entry(Trait.SOLVES),
    "SolveTriangular": entry(Trait.SOLVES),
    "CholeskySolve": entry(Trait.SOLVES),
    # Windows.
    "AbstractConv2d": entry(Trait.PER_ITEM),
    "AbstractConv3d": entry(Trait.PER_ITEM),
    "Pool": entry(Trait.PER_ITEM),
    "pytensor_ml.layers.conv.Im2Col": entry(Trait.PER_ITEM),
    "Convolve": entry(Trait.MULTILINEAR, linear=FIRST_TWO),
    "Convolve1d": entry(Trait.MULTILINEAR, linear=FIRST_TWO),
    "Convolve2d": entry(Trait.MULTILINEAR, linear=FIRST_TWO),
    "RFFTOp": entry(linear=FIRST),
    "IRFFTOp": entry(linear=FIRST),
    "downhill.Unfold": entry(Trait.PER_ITEM, linear=lambda node: NONE if node.op.fill else FIRST),
    "downhill.Fold": entry(linear=FIRST),
    "downhill.Correlate": entry(Trait.CONTRACTS, Trait.PER_ITEM),
    "downhill.CorrelateToImages": entry(Trait.CONTRACTS, Trait.PER_ITEM),
    "downhill.CorrelateToFilters": entry(Trait.CONTRACTS),
    # Sparse matrices.
    "sparse.AddSparseDense": entry(Trait.ELEMENTWISE, linear=ALL, aliases="sparse.AddSD"),
    "sparse.AddSparseSparse": entry(Trait.ELEMENTWISE, linear=ALL, aliases="sparse.AddSS"),
    "sparse.MultiplySparseDense": entry(Trait.ELEMENTWISE, aliases="sparse.MulSD sparse.SparseDenseMultiply"),
    "sparse.MultiplySparseSparse": entry(Trait.ELEMENTWISE, aliases="sparse.MulSS sparse.SparseSparseMultiply"),
    "sparse.Cast": entry(Trait.ELEMENTWISE),
    "sparse.Neg": entry(Trait.ELEMENTWISE, linear=FIRST),
    "sparse.DenseFromSparse": entry(Trait.ELEMENTWISE),
    "sparse.SparseFromDense": entry(Trait.ELEMENTWISE),
    "sparse.Transpose": entry(Trait.REARRANGES),
    "sparse.SpSum": entry(Trait.REDUCES, Trait.SYMMETRIC),
    "sparse.Dot": entry(Trait.MATMUL),
    "sparse.StructuredDot": entry(Trait.MATMUL),
    "sparse.TrueDot": entry(Trait.MATMUL),
}
_PLAIN = entry()
_ALIASES = {alias: name for name, each in TABLE.items() for alias in each.aliases}
_PACKAGE = __name__.partition(".")[0]

OpFromGraph = module("compile.builders").OpFromGraph
ScalarOp = module("scalar.basic").ScalarOp
_Elemwise = module("tensor.elemwise").Elemwise
_KINDS = {
    OpFromGraph: "OpFromGraph",
    module("raise_op").CheckAndRaise: "CheckAndRaise",
    ScalarOp: "Elemwise",
    module("tensor.elemwise").CAReduce: "CAReduce",
    module("tensor.random.op").RandomVariable: "RandomVariable",
}


# Names.


@functools.cache
def class_name(cls: type) -> str:
    """The one name of the ops of a class. A subclass from elsewhere has its own, as it may compute something else."""
    package, *path = cls.__module__.split(".")
    if package == NAME:
        name = f"{path[0]}.{cls.__name__}" if path[:1] in (["sparse"], ["xtensor"]) else cls.__name__
    else:
        name = f"{package if package == _PACKAGE else cls.__module__}.{cls.__name__}"
    return _ALIASES.get(name, name)


@functools.cache
def _class_kind(cls: Any) -> str:
    base = next((each for each in cls.__mro__ if each in _KINDS), None)
    if base is None or class_name(cls) == class_name(base):
        return class_name(cls)
    is_foreign = cls.__module__.partition(".")[0] != NAME
    has_own_code = cls.perform is not base.perform or cls.make_thunk is not base.make_thunk
    is_abstract = _KINDS[base] in ("Elemwise", "RandomVariable")  # Their subclasses are meant to have it.
    return class_name(cls) if is_foreign and has_own_code and not is_abstract else _KINDS[base]


def op_name(op: Any) -> str:
    return class_name(op.__class__)


def kind_of(op: Any) -> str:
    """The family of an op, such as ``"CAReduce"`` for a sum, or else its name."""
    return _class_kind(op.__class__)


def core_op(op: Any) -> Any:
    """The op that a ``Blockwise`` applies over batches, or the op itself."""
    return op.core_op if op_name(op) == "Blockwise" else op


def producer(variable: Variable) -> str | None:
    """The name of the op that computes a variable, or of its scalar op if that is elementwise."""
    if variable.owner is None:
        return None
    op = variable.owner.op
    return class_name((op.scalar_op if op.__class__ is _Elemwise else op).__class__)


def core_producer(variable: Variable) -> str | None:
    """The same, seen through a ``Blockwise``."""
    name = producer(variable)
    return op_name(variable.owner.op.core_op) if name == "Blockwise" else name


# Traits.


def _entry_of(op: Any) -> Entry:
    return TABLE.get(op_name(op.scalar_op if op.__class__ is _Elemwise else op)) or TABLE.get(kind_of(op), _PLAIN)


def traits_of(op: Any) -> frozenset[Trait]:
    """Its own, and those of its kind."""
    return _entry_of(op).traits | TABLE.get(kind_of(op), _PLAIN).traits


def has_trait(node: Apply | None, *traits: Trait) -> bool:
    """Whether a node has one of these. The owner of a leaf, which is None, has none."""
    return node is not None and not traits_of(node.op).isdisjoint(traits)


def names_with(trait: Trait, *, but: Collection[Trait] = ()) -> list[str]:
    """To register one rule for all the ops that have a trait."""
    return [name for name, each in TABLE.items() if trait in each.traits and each.traits.isdisjoint(but)]


def passes_through(node: Apply | None) -> bool:
    """Whether the result is the first input, and has its gradient."""
    return has_trait(node, Trait.IDENTITY) and not has_trait(node, Trait.ALTERS_GRADIENT)


def rearranges(node: Apply | None) -> bool:
    """Whether the result has each element of the first input once, with its gradient."""
    return has_trait(node, Trait.REARRANGES) and not has_trait(node, Trait.ALTERS_GRADIENT)


def selects(node: Apply | None) -> bool:
    """Whether each element of the results is one of the first input, with its gradient."""
    return has_trait(node, Trait.SELECTS) and not has_trait(node, Trait.ALTERS_GRADIENT)


def contracts(node: Apply | None) -> bool:
    """Whether it sums products of its first two inputs, perhaps over batches."""
    return node is not None and Trait.CONTRACTS in traits_of(core_op(node.op))


def is_dense_product(node: Apply) -> bool:
    """Whether it is the matrix product of two vectors or matrices."""
    is_matmul = Trait.MATMUL in traits_of(core_op(node.op))
    return is_matmul and all(1 <= each.ndim <= 2 and not is_sparse(each) for each in node.inputs)


def is_linear_in(node: Apply, places: Collection[int]) -> bool:
    """Whether the results are a linear function of these inputs together, plus what the other inputs give."""
    found = _entry_of(core_op(node.op))
    linear = range(len(node.inputs))[found.linear(node) if callable(found.linear) else found.linear]
    return all(place in linear for place in places) and (len(places) < 2 or Trait.MULTILINEAR not in found.traits)


def value_inputs(node: Apply) -> list[Variable]:
    """The inputs whose values it reads, and not only their shapes."""
    if (shape_only := _entry_of(node.op).shape_only) is NONE:
        return node.inputs
    skipped = range(len(node.inputs))[shape_only]
    return [each for place, each in enumerate(node.inputs) if place not in skipped]


def reads_only_shapes(node: Apply | None) -> bool:
    return node is not None and bool(node.inputs) and not value_inputs(node)


# Accessors.


def _axis_input(node: Apply) -> int | None:
    return None if hasattr(node.op, "axis") else _entry_of(node.op).axis_input


def operands(node: Apply) -> list[Variable]:
    """The inputs, without an axis that this release takes as one."""
    skipped = _axis_input(node)
    return [each for place, each in enumerate(node.inputs) if place != skipped]


def axes_of(node: Apply, value_of: Callable[[Variable], Any] | None = None) -> tuple[int, ...]:
    """The axes of its first operand along which an op works, from zero.

    An axis that is an input must be a constant, or be found by ``value_of``.
    """
    place, ndim = _axis_input(node), operands(node)[0].type.ndim
    axis = node.op.axis if place is None else (value_of or tensor.get_scalar_constant_value)(node.inputs[place])
    if axis is None or not ndim:  # NumPy lets a scalar be reduced along 0 or -1.
        return tuple(range(ndim))
    return tuple(int(each) % ndim for each in (axis if isinstance(axis, (list, tuple)) else [axis]))


def axis_of(node: Apply, value_of: Callable[[Variable], Any] | None = None) -> int:
    """The same for an op that has exactly one, such as a join, a split or a sort."""
    (axis,) = axes_of(node, value_of)
    return axis


def raw_index_of(node: Apply, values: Sequence[Any] | None = None) -> list[Any]:
    """The index of an op that indexes or scatters, with the inputs that make it up, or their values, in place."""
    parts = node.inputs[2 if has_trait(node, Trait.SCATTERS) else 1 :] if values is None else values
    if hasattr(node.op, "idx_list"):
        parts = module("tensor.subtensor").indices_from_subtensor(parts, node.op.idx_list)
    return list(parts)


def index_of(node: Apply) -> Iterator[Any]:
    """The same, alike on all releases: slices, None for a new axis, numbers and variables."""

    def plain(part: Any) -> Any:
        return part.data if isinstance(part, Constant) and not hasattr(part.type, "dtype") else part

    for part in raw_index_of(node):
        is_made = isinstance(part, AnyVariable) and producer(part) == "MakeSlice"
        part = slice(*part.owner.inputs) if is_made else plain(part)
        yield slice(*map(plain, (part.start, part.stop, part.step))) if isinstance(part, slice) else part


def is_lower(op: Any) -> bool:
    """Whether an op on a symmetric or triangular matrix reads its lower triangle."""
    return op.lower if hasattr(op, "lower") else op.UPLO == "L"


def infer_shape(node: Apply, shapes: Sequence[Any]) -> Sequence[Any]:
    """The op's own ``infer_shape``, which in Aesara and older PyTensor takes a graph first."""
    takes_graph = len(inspect.signature(node.op.infer_shape).parameters) == 3
    return node.op.infer_shape(*[None] * takes_graph, node, list(shapes))


def reapplied(variable: Variable, x: Variable) -> Variable:
    """What the op behind ``variable`` gives for ``x`` as its first input, which may have another type."""
    node = variable.owner
    if op_name(node.op) == "DimShuffle":  # Aesara's holds the broadcast pattern of its input.
        return x.dimshuffle(node.op.new_order)
    return node.op(x, *node.inputs[1:], return_list=True)[variable.index]


# Rules.


class Rules(dict[str | Trait, Rule]):
    """The rules of one pass, by the name of an op, by its kind, or by a trait."""

    def register(self, *keys: str | Trait) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            self.update(dict.fromkeys(keys, rule))
            return rule

        return add

    def find(self, node: Apply) -> Rule | None:
        """The rule for its name; or else for the first of its traits, as `Trait` lists them; or else for its kind."""
        if (named := self.get(op_name(node.op))) is not None:
            return named
        traits = [each for each in traits_of(node.op) if each in self]
        return self.get(min(traits, key=lambda each: each.value) if traits else kind_of(node.op))
