"""Theano's modules: for each, the library's modules behind it, and the names that were dropped or changed."""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..symbolic import convolution, nnet, pooling
from ..symbolic.library import IS_AESARA, Variable, config, module, root, shared, sign, tensor, undeprecated
from ..symbolic.theano_settings import settings
from .random_streams import MRGRandomStreams, RandomStreams

_gradient, _shape, _views = module("gradient"), module("tensor.shape"), module("scan.views")


class _Config:
    """Settings that change results reach the library. Those of Theano's compiler and debugger are only kept."""

    _FORWARDED = ("floatX", "cast_policy", "on_unused_input")

    def __init__(self) -> None:
        groups = {name: SimpleNamespace() for name in ("blas", "dnn", "gcc", "lib", "nvcc", "scan", "warn")}
        vars(self).update(groups, compute_test_value="off")

    def __getattr__(self, name: str) -> Any:
        return getattr(settings if name == "device" else config, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "device":
            settings.device = str(value)
        elif name in self._FORWARDED:
            setattr(config, name, value)
        else:
            vars(self)[name] = value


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


def _shared(value: Any, *args: Any, broadcastable: Sequence[bool] | None = None, **kwargs: Any) -> Variable:
    if broadcastable is not None:
        kwargs["shape"] = [1 if is_one else None for is_one in broadcastable]
    return shared(value, *args, **kwargs)


def _clone(output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True) -> Any:
    clone_replace = root.clone_replace if IS_AESARA else module("graph.replace").clone_replace
    return clone_replace(output, replace, rebuild_strict=strict, copy_inputs_over=share_inputs)


def _stack(*tensors: Any, axis: int = 0) -> Variable:
    if isinstance(tensors[0], (list, tuple)):
        return tensor.stack(tensors[0], axis=tensors[1] if len(tensors) > 1 else axis)
    return tensor.stack(tensors, axis=axis)


def _batched_dot(a: Variable, b: Variable) -> Variable:
    product = tensor.matmul(a if a.ndim == 3 else a[:, None], b if b.ndim == 3 else b[:, :, None])
    return product[:, slice(None) if a.ndim == 3 else 0, slice(None) if b.ndim == 3 else 0]


def _unbroadcast(x: Variable, *axes: int) -> Variable:
    return _shape.unbroadcast(x, *axes) if IS_AESARA else x  # PyTensor accepts a known length anywhere.


def _patternbroadcast(x: Variable, broadcastable: Sequence[bool]) -> Variable:
    ones, others = ([axis for axis, flag in enumerate(broadcastable) if bool(flag) is side] for side in (True, False))
    return _unbroadcast(_shape.specify_broadcastable(x, *ones), *others)


def _as_rows(x: Any) -> Variable:
    """Theano's softmax takes a vector as a matrix of one row, and programs index the result so."""
    x = tensor.as_tensor_variable(x)
    return tensor.shape_padleft(x) if x.ndim == 1 else x


def _left_out(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("downhill does not serve this older convolution of Theano; use theano.tensor.nnet.conv2d")


_CONFIG = _Config()
_DERIVATIVES = {"Rop": undeprecated(_gradient.Rop), "Lop": undeprecated(_gradient.Lop)}
_GRAPH = {name: getattr(module("graph.basic"), name) for name in ("Apply", "Constant", "Variable")}
_GRAPH["Op"] = module("graph.op").Op
_LOOPS = {name: _with_updates(getattr(_views, name)) for name in ("map", "reduce", "foldl", "foldr")}
_LOOPS["scan"] = _with_updates(root.scan)
_CONVOLUTION = {name: getattr(convolution, name) for name in ("conv2d", "conv2d_transpose", "conv3d")}
_POOLING = {"max_pool_2d": pooling.pool_2d, "pool_2d": pooling.pool_2d, "pool_3d": pooling.pool_3d}
_ROOT = {
    **_DERIVATIVES,
    **_GRAPH,
    **_LOOPS,
    "__version__": "1.0.5",
    "_asarray": np.asarray,
    "clone": _clone,
    "config": _CONFIG,
    "dot": tensor.dot,
    "OrderedUpdates": OrderedUpdates,
    "pp": module("printing").pp,
    "shared": _shared,
}
_TENSOR = {
    **_DERIVATIVES,
    "abs_": tensor.abs,
    "addbroadcast": _shape.specify_broadcastable,
    "batched_dot": tensor.batched_dot if IS_AESARA else _batched_dot,
    "config": _CONFIG,
    "flatten": lambda x, ndim=None, outdim=None: tensor.flatten(x, ndim or outdim or 1),
    "floor_div": operator.floordiv,
    "int_div": operator.floordiv,
    "inv": tensor.reciprocal,
    "patternbroadcast": _patternbroadcast,
    "sgn": sign,
    "sqr": tensor.square,
    "stack": _stack,
    "true_div": operator.truediv,
    "unbroadcast": _unbroadcast,
}
_NNET = {
    **_CONVOLUTION,
    "binary_crossentropy": lambda output, target: nnet.binary_crossentropy(output, target),
    "categorical_crossentropy": lambda coding_dist, true_dist: nnet.categorical_crossentropy(coding_dist, true_dist),
    "elu": lambda x, alpha=1: tensor.switch(x > 0, x, alpha * tensor.expm1(tensor.minimum(x, 0))),
    "hard_sigmoid": lambda x: tensor.clip(x / 5 + np.float32(0.5), 0, 1),
    "logsoftmax": lambda c: nnet.log_softmax(_as_rows(c)),
    "relu": nnet.relu,
    "sigmoid": tensor.sigmoid,
    "softmax": lambda c: nnet.softmax(_as_rows(c)),
    "softplus": tensor.softplus,
    "softsign": lambda x: x / (1 + abs(x)),
}
_LINEAR_ALGEBRA = [module(f"tensor.{name}") for name in (("nlinalg", "slinalg") if IS_AESARA else ("linalg",))]
_NLINALG = {
    "diag": tensor.diag,
    "matrix_inverse": module("tensor.linalg").inv,
    "trace": lambda x: tensor.diagonal(x).sum(),
}
_SPARSE_VARIABLE = module("sparse" if IS_AESARA else "sparse.variable").SparseVariable

MODULES: Mapping[str, tuple[Sequence[Any], Mapping[str, Any]]] = {
    "theano": ([root], _ROOT),
    "theano.compile": ([module("compile")], {"shared": _shared, "function": root.function}),
    "theano.compile.sharedvalue": ([module("compile.sharedvalue")], {"shared": _shared}),
    "theano.gof": ([module("graph")], _GRAPH),
    "theano.gradient": ([_gradient], {**_DERIVATIVES, "consider_constant": _gradient.zero_grad}),
    "theano.ifelse": ([], {"ifelse": undeprecated(getattr)(undeprecated(module)("ifelse"), "ifelse")}),
    "theano.printing": ([module("printing")], {}),
    "theano.sandbox": ([], {}),
    "theano.sandbox.rng_mrg": ([], {"MRG_RandomStreams": MRGRandomStreams}),
    "theano.scalar": ([module("scalar")], {}),
    "theano.scan_module": ([module("scan.utils")], _LOOPS),
    "theano.sparse": ([module("sparse")], {"SparseVariable": _SPARSE_VARIABLE}),
    "theano.tensor": ([tensor], _TENSOR),
    "theano.tensor.basic": ([tensor], _TENSOR),
    "theano.tensor.extra_ops": ([module("tensor.extra_ops")], {}),
    "theano.tensor.nlinalg": (_LINEAR_ALGEBRA, _NLINALG),
    "theano.tensor.nnet": ([], _NNET),
    "theano.tensor.nnet.conv": ([], _CONVOLUTION),
    "theano.tensor.nnet.nnet": ([], _NNET),
    "theano.tensor.shared_randomstreams": ([], {"RandomStreams": RandomStreams}),
    "theano.tensor.sharedvar": ([module("tensor.sharedvar")], {}),
    "theano.tensor.signal": ([], {}),
    "theano.tensor.signal.conv": ([], {"conv2d": _left_out}),
    "theano.tensor.signal.downsample": ([], _POOLING),
    "theano.tensor.signal.pool": ([], _POOLING),
    "theano.tensor.slinalg": (_LINEAR_ALGEBRA, {}),
}
