"""One spelling for Aesara and PyTensor: code that imports from here runs on either."""

from .library import NAME, config, function, grad, random_stream, scan, shared, sign, tensor
from .nnet import binary_crossentropy, categorical_crossentropy, log_softmax, relu, softmax

__all__ = [
    "NAME",
    "binary_crossentropy",
    "categorical_crossentropy",
    "config",
    "function",
    "grad",
    "log_softmax",
    "random_stream",
    "relu",
    "scan",
    "shared",
    "sign",
    "softmax",
    "tensor",
]
