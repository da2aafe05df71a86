"""Activations and losses that the libraries dropped or changed, with their Theano meanings."""

from ..library import IS_AESARA, Variable, module, tensor
from .labels import checked

_special = module("tensor.special")


def softmax(logits: Variable, axis: int = -1) -> Variable:
    """Probabilities that sum to one along ``axis``, by default within each row."""
    if IS_AESARA:  # Its function warns of a vector.
        return _special.Softmax(axis)(logits)
    return _special.softmax(logits, axis=axis)


def log_softmax(logits: Variable, axis: int = -1) -> Variable:
    """The logarithm of :func:`softmax`, finite for any finite logits."""
    if IS_AESARA:
        return _special.LogSoftmax(axis)(logits)
    return _special.log_softmax(logits, axis=axis)


def relu(x: Variable, alpha: Variable = 0) -> Variable:
    """``x`` where it is positive and ``alpha * x`` elsewhere; the slope at zero is the mean of the two."""
    x = tensor.as_tensor_variable(x)
    half = tensor.constant(0.5, dtype="float32")
    if isinstance(alpha, (int, float)):
        if alpha == 0:
            return half * (x + abs(x))
        alpha = tensor.constant(alpha, dtype=(half * x).dtype)
    return half * (x + abs(x)) + half * alpha * (x - abs(x))


def binary_crossentropy(probability: Variable, target: Variable) -> Variable:
    """The elementwise cross-entropy of predicted probabilities against targets in [0, 1]."""
    return -(target * tensor.log(probability) + (1 - target) * tensor.log(1 - probability))


def categorical_crossentropy(probabilities: Variable, targets: Variable) -> Variable:
    """The cross-entropy of each row, against rows of probabilities or a vector of integer labels.

    A label that is negative or too large is an error.
    """
    probabilities, targets = tensor.as_tensor_variable(probabilities), tensor.as_tensor_variable(targets)
    if targets.ndim == probabilities.ndim:
        return -(targets * tensor.log(probabilities)).sum(axis=-1)
    if (probabilities.ndim, targets.ndim) != (2, 1):
        raise TypeError(
            "targets must have as many dimensions as probabilities, or be a vector of labels for a matrix; "
            f"got {targets.ndim} and {probabilities.ndim} dimensions"
        )
    return -tensor.log(probabilities[tensor.arange(targets.shape[0]), checked(targets, probabilities.shape[1])])
