"""Tensor types and their constructors, which in Theano have broadcast flags and no static shapes."""

from collections.abc import Callable, Sequence
from typing import Any

from ..symbolic.library import IS_AESARA, Constant, SharedVariable, Variable, config, module, tensor
from .stand_ins import ownerless, stand_in

_shape, _sparse = module("tensor.shape"), module("sparse")
_SparseVariable = module("sparse" if IS_AESARA else "sparse.variable").SparseVariable
_PATTERNS = {
    "scalar": (),
    "vector": (False,),
    "matrix": (False, False),
    "row": (True, False),
    "col": (False, True),
    **{f"tensor{ndim}": (False,) * ndim for ndim in range(3, 8)},
}


def _tensor_type(dtype: Any, broadcastable: Sequence[Any], name: str | None = None, sparse_grad: bool = False) -> Any:
    return tensor.TensorType(dtype, [1 if is_one else None for is_one in broadcastable], name=name)


def _constructor(broadcastable: Sequence[bool]) -> Callable[..., Variable]:
    """``shape`` is PyTensor's."""
    return lambda name=None, dtype=None, **shape: _tensor_type(dtype or config.floatX, broadcastable)(name, **shape)


def as_type(x: Variable, kind: Any) -> Variable:
    """A view of ``x`` whose type knows less of its shape."""
    return x if x.type == kind else module("graph.basic").Apply(module("compile.ops").view_op, [x], [kind()]).out


def retyped(x: Variable, broadcastable: Sequence[bool]) -> Variable:
    """The result of the same op, with flags that the library failed to infer."""
    shape = [1 if is_one else length for is_one, length in zip(broadcastable, x.type.shape)]
    return module("graph.basic").Apply(x.owner.op, x.owner.inputs, [x.type.clone(shape=shape)()]).out


def _unbroadcast(x: Any, *axes: int) -> Variable:
    x = tensor.as_tensor_variable(x)
    if IS_AESARA:
        return _shape.unbroadcast(x, *axes)
    shape = [None if length == 1 and axis in axes else length for axis, length in enumerate(x.type.shape)]
    return as_type(x, x.type.clone(shape=shape))


def _rebroadcast(*axis: tuple[int, bool]) -> Callable[[Any], Variable]:
    ones, others = ([each for each, flag in axis if bool(flag) is side] for side in (True, False))
    return lambda x: _unbroadcast(_shape.specify_broadcastable(x, *ones), *others)


REBROADCAST = {"Rebroadcast": _rebroadcast}
TYPES = {"TensorType": stand_in(tensor.TensorType, _tensor_type, (_sparse.SparseTensorType,))}
# Programs tell an expression from a parameter by this class.
_NOT_EXPRESSIONS = (Constant, SharedVariable, _SparseVariable)
VARIABLES = {"TensorVariable": stand_in(tensor.TensorVariable, ownerless(tensor.TensorVariable), _NOT_EXPRESSIONS)}
CONSTRUCTORS = {
    **{name: _constructor(pattern) for name, pattern in _PATTERNS.items()},
    **REBROADCAST,
    **TYPES,
    **VARIABLES,
    "addbroadcast": _shape.specify_broadcastable,
    "patternbroadcast": lambda x, broadcastable: _rebroadcast(*enumerate(broadcastable))(x),
    "Tensor": TYPES["TensorType"],
    "tensor": lambda dtype, broadcastable, name=None: _tensor_type(dtype, broadcastable)(name),
    "unbroadcast": _unbroadcast,
}
SPARSE = {
    "constant": lambda x, name=None: _sparse.as_sparse_variable(x, name),
    "SparseVariable": stand_in(_SparseVariable, ownerless(_SparseVariable)),
}
