"""The activations and losses of ``theano.tensor.nnet``."""

from typing import Any

import numpy as np

from ..symbolic.library import Variable, tensor
from ..symbolic.nn import activations
from ..symbolic.nn.labels import checked


def _as_rows(x: Any) -> Variable:
    """Theano's softmax takes a vector as a matrix of one row, and programs index the result so."""
    x = tensor.as_tensor_variable(x)
    return tensor.shape_padleft(x) if x.ndim == 1 else x


def _like(x: Variable, number: float) -> Variable:
    """A constant that leaves float32 as it is."""
    return tensor.constant(number, dtype=(x * np.float32(1)).dtype)


def _softmax(c: Any) -> Variable:
    return activations.softmax(_as_rows(c))


def _relu(x: Any, alpha: Any = 0) -> Any:
    if isinstance(x, (np.ndarray, np.number, int, float)) and alpha == 0:
        return 0.5 * (x + np.abs(x))
    return activations.relu(x, alpha)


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
    "crossentropy_categorical_1hot": activations.categorical_crossentropy,
    "crossentropy_softmax_1hot": _crossentropy_softmax_1hot,
    "crossentropy_softmax_1hot_with_bias": lambda x, b, y_idx: _crossentropy_softmax_1hot(x + b, y_idx),
    "elu": _elu,
    "h_softmax": _h_softmax,
    "hard_sigmoid": lambda x: tensor.clip(x / 5 + np.float32(0.5), 0, 1),
    "logsoftmax": lambda c: activations.log_softmax(_as_rows(c)),
    "relu": _relu,
    "selu": _selu,
    "sigmoid": tensor.sigmoid,
    "sigmoid_binary_crossentropy": _sigmoid_binary_crossentropy,
    "softmax": _softmax,
    "softmax_with_bias": lambda x, b: _softmax(x + b),
    "softplus": tensor.softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "ultra_fast_sigmoid": _ultra_fast_sigmoid,
}
