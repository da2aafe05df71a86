"""The activations and losses of ``theano.tensor.nnet``."""

from typing import Any

import numpy as np

from ..symbolic.library import Variable, is_float, module, tensor
from ..symbolic.nn import activations
from ..symbolic.nn.labels import checked
from .stand_ins import stand_in


def _as_rows(x: Any) -> Variable:
    """Theano's softmax takes a vector as a matrix of one row, and programs index the result so."""
    x = tensor.as_tensor_variable(x)
    return tensor.shape_padleft(x) if x.ndim == 1 else x


def _like(x: Variable, number: float) -> Variable:
    """A constant that leaves float32 as it is."""
    return tensor.constant(number, dtype=(x * np.float32(1)).dtype)


def _as_float(x: Any) -> Variable:
    x = tensor.as_tensor_variable(x)
    return x.astype(module("scalar").upcast(x.dtype, "float32")) if not is_float(x) else x


def _softmax(c: Any) -> Variable:
    return activations.softmax(_as_rows(c))


def _relu(x: Any, alpha: Any = 0) -> Any:
    if isinstance(x, (np.ndarray, np.number, int, float)) and alpha == 0:
        return 0.5 * (x + np.abs(x))
    return activations.relu(x, alpha if isinstance(alpha, int) else tensor.as_tensor_variable(alpha))


def _elu(x: Variable, alpha: Any = 1) -> Variable:
    return tensor.switch(x > 0, x, alpha * tensor.expm1(tensor.minimum(x, 0)))


def _selu(x: Any) -> Variable:
    x = tensor.as_tensor_variable(x)
    return _like(x, 1.0507009873554805) * _elu(x, _like(x, 1.6732632423543772))


def _ultra_fast_sigmoid(x: Any) -> Variable:
    """Theano's approximation of ``(1 + tanh(x / 2)) / 2``, in three pieces."""
    x = tensor.as_tensor_variable(x)
    half = x * _like(x, 0.5)
    size, knee = abs(half), _like(x, 1.7)
    line = _like(x, 0.935409070603099) + _like(x, 0.0458812946797165) * (size - knee)
    outer = tensor.switch(size < 3, line, _like(x, 0.99505475368673))
    tanh = tensor.switch(size < knee, 3 * half / (2 + 2 * size), tensor.switch(half < 0, -outer, outer))
    return (1 + tanh) / 2


def _sigmoid_binary_crossentropy(output: Any, target: Any) -> Variable:
    return target * tensor.softplus(-output) + (1 - target) * tensor.softplus(output)


def _crossentropy_softmax_1hot(x: Any, y_idx: Any) -> list[Variable]:
    probabilities = _softmax(x)
    return [activations.categorical_crossentropy(probabilities, y_idx), probabilities]


def _log_softmax(c: Any) -> Variable:
    return activations.log_softmax(_as_rows(c))


def _crossentropy_and_argmax(x: Any, b: Any, y_idx: Any) -> list[Variable]:
    return [*_crossentropy_softmax_1hot(x + b, y_idx), tensor.argmax(x + b, axis=-1).astype(y_idx.dtype)]


def _crossentropy_and_max(x: Any, y_idx: Any) -> tuple[Variable, ...]:
    losses, probabilities = _crossentropy_softmax_1hot(x, y_idx)
    return losses, probabilities, *tensor.max_and_argmax(probabilities, axis=-1)


def _confusion_matrix(actual: Variable, pred: Variable) -> list[Variable]:
    """The counts by actual and predicted label, and those labels in order."""
    labels = module("tensor.extra_ops").unique(tensor.concatenate([actual, pred]))
    is_actual, is_predicted = (tensor.eq(each[:, None], labels).astype("int64") for each in (actual, pred))
    return [tensor.dot(is_actual.T, is_predicted), labels]


def _prepend_to_rows(val: Any, mat: Variable) -> Variable:
    return tensor.concatenate([tensor.alloc(tensor.cast(val, mat.dtype), mat.shape[0], 1), mat], axis=1)


def _h_softmax(
    x: Variable,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Variable,
    b1: Variable,
    W2: Variable,
    b2: Variable,
    target: Variable = None,
) -> Variable:
    """A softmax over classes times one within each class: of every output, or only of ``target``."""
    x, W2, b2 = map(tensor.as_tensor_variable, (x, W2, b2))
    of_class = activations.softmax(tensor.dot(x, W1) + b1)
    if target is None:
        within = activations.softmax(tensor.tensordot(x, W2, ([1], [1])) + b2)
        return (of_class[:, :, None] * within).flatten(2)[:, :n_outputs]
    target = checked(tensor.flatten(target), tensor.as_tensor_variable(n_outputs))
    rows, classes = tensor.arange(x.shape[0]), target // n_outputs_per_class
    within = activations.softmax((x[:, :, None] * W2[classes]).sum(axis=1) + b2[classes])
    return of_class[rows, classes] * within[rows, target % n_outputs_per_class]


NNET = {
    "binary_crossentropy": lambda output, target: activations.binary_crossentropy(output, target),
    "categorical_crossentropy": lambda coding_dist, true_dist: activations.categorical_crossentropy(
        coding_dist, true_dist
    ),
    "confusion_matrix": _confusion_matrix,
    "crossentropy_categorical_1hot": activations.categorical_crossentropy,
    "crossentropy_softmax_1hot": _crossentropy_softmax_1hot,
    "crossentropy_softmax_1hot_with_bias": lambda x, b, y_idx: _crossentropy_softmax_1hot(x + b, y_idx),
    "crossentropy_softmax_argmax_1hot_with_bias": _crossentropy_and_argmax,
    "crossentropy_softmax_max_and_argmax_1hot": _crossentropy_and_max,
    "crossentropy_softmax_max_and_argmax_1hot_with_bias": lambda x, b, y_idx: _crossentropy_and_max(x + b, y_idx),
    "elu": _elu,
    "h_softmax": _h_softmax,
    "hard_sigmoid": lambda x: tensor.clip(_as_float(x) / 5 + np.float32(0.5), 0, 1),
    **dict.fromkeys(["logsoftmax", "logsoftmax_op"], _log_softmax),
    "LogSoftmax": stand_in(module("tensor.special").LogSoftmax, lambda: _log_softmax),
    "prepend_0_to_each_row": lambda mat: _prepend_to_rows(0, mat),
    "prepend_1_to_each_row": lambda mat: _prepend_to_rows(1, mat),
    "prepend_scalar_to_each_row": _prepend_to_rows,
    "relu": _relu,
    "scalar_sigmoid": tensor.sigmoid.scalar_op,
    "scalar_softplus": tensor.softplus.scalar_op,
    "selu": _selu,
    "sigmoid": tensor.sigmoid,
    "sigmoid_binary_crossentropy": _sigmoid_binary_crossentropy,
    **dict.fromkeys(["softmax", "softmax_graph", "softmax_op"], _softmax),
    "Softmax": stand_in(module("tensor.special").Softmax, lambda: _softmax),
    "softmax_grad": lambda dy, sm: sm * (dy - (dy * sm).sum(axis=-1, keepdims=True)),
    "softmax_with_bias": lambda x, b: _softmax(x + b),
    "softplus": tensor.softplus,
    "softsign": lambda x: _as_float(x) / (1 + abs(_as_float(x))),
    "ultra_fast_sigmoid": _ultra_fast_sigmoid,
}
