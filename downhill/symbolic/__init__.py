"""One spelling for Aesara and PyTensor: code that imports from here runs on either."""

from .library import NAME, config, function, grad, scan, shared, sign, tensor
from .nnet import binary_crossentropy, categorical_crossentropy, log_softmax, relu, softmax

__all__ = [
    "NAME",
    "binary_crossentropy",
    "categorical_crossentropy",
    "config",
    "function",
    "grad",
    "log_softmax",
    "relu",
    "scan",
    "shared",
    "sign",
    "softmax",
    "tensor",
]
