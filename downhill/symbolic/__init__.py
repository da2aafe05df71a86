"""One spelling for Aesara and PyTensor: code that imports from here runs on either."""

from .library import NAME, config, function, grad, random_stream, scan, shared, sign, tensor
from .nn.activations import binary_crossentropy, categorical_crossentropy, log_softmax, relu, softmax
from .nn.convolution import conv2d, conv2d_transpose, conv3d
from .nn.matmul import matmul
from .nn.pooling import pool_2d, pool_3d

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
    "matmul",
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
