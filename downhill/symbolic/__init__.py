"""One spelling for Aesara and PyTensor: code that imports from here runs on either."""

from .convolution import conv2d, conv2d_transpose, conv3d
from .library import NAME, config, function, grad, random_stream, scan, shared, sign, tensor
from .nnet import binary_crossentropy, categorical_crossentropy, log_softmax, relu, softmax
from .pooling import pool_2d, pool_3d

__all__ = [
    "NAME",
    "binary_crossentropy",
    "categorical_crossentropy",
    "config",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "function",
    "grad",
    "log_softmax",
    "pool_2d",
    "pool_3d",
    "random_stream",
    "relu",
    "scan",
    "shared",
    "sign",
    "softmax",
    "tensor",
]
