"""Theano's modules: for each, the library's modules behind it, and the names that were dropped or changed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..symbolic.library import IS_AESARA, module, root, tensor, undeprecated
from .abstract_conv import ABSTRACT_CONV, CONVOLUTION
from .batch_norm import BATCH_NORM, batch_normalization
from .configuration import CONFIG, change_flags
from .graph import COMPILE, DERIVATIVES, GRADIENT, GRAPH, LOOPS, SCAN_UTILS, WALKS, OrderedUpdates
from .linalg import NLINALG, SLINALG, SOURCES
from .nnet import NNET
from .random_streams import MRGRandomStreams, RandomStreams
from .signal import OLDER_CONVOLUTION, POOLING, SIGNAL_CONVOLUTION
from .tensor import ASSERTIONS, ELEMWISE, TENSOR

_SETTINGS = {"change_flags": change_flags, "config": CONFIG}
_ROOT = {
    **COMPILE,
    **DERIVATIVES,
    **GRAPH,
    **LOOPS,
    **_SETTINGS,
    "__version__": "1.0.5",
    "_asarray": np.asarray,
    "dot": tensor.dot,
    "OrderedUpdates": OrderedUpdates,
    "pp": module("printing").pp,
    "pprint": module("printing").pprint,
}
_SPARSE_VARIABLE = module("sparse" if IS_AESARA else "sparse.variable").SparseVariable

MODULES: Mapping[str, tuple[Sequence[Any], Mapping[str, Any]]] = {
    "theano": ([root], _ROOT),
    "theano.compile": ([module("compile")], COMPILE),
    "theano.compile.builders": ([module("compile.builders")], {"OpFromGraph": COMPILE["OpFromGraph"]}),
    "theano.compile.ops": ([module("compile.ops")], {"as_op": COMPILE["as_op"]}),
    "theano.compile.sharedvalue": ([module("compile.sharedvalue")], {"shared": COMPILE["shared"]}),
    "theano.configparser": ([], _SETTINGS),
    "theano.gof": ([module("graph")], GRAPH),
    "theano.gof.graph": ([module("graph.basic")], {**GRAPH, **WALKS}),
    "theano.gradient": ([module("gradient")], GRADIENT),
    "theano.ifelse": ([], {"ifelse": undeprecated(getattr)(undeprecated(module)("ifelse"), "ifelse")}),
    "theano.printing": ([module("printing")], {}),
    "theano.sandbox": ([], {}),
    "theano.sandbox.rng_mrg": ([], {"MRG_RandomStreams": MRGRandomStreams}),
    "theano.scalar": ([module("scalar")], {}),
    "theano.scan_module": ([module("scan.utils")], LOOPS),
    "theano.scan_module.scan_utils": ([module("scan.utils")], SCAN_UTILS),
    "theano.sparse": ([module("sparse")], {"SparseVariable": _SPARSE_VARIABLE}),
    "theano.tensor": ([tensor], TENSOR),
    "theano.tensor.basic": ([tensor, module("tensor.basic")], TENSOR),
    "theano.tensor.elemwise": ([module("tensor.elemwise")], ELEMWISE),
    "theano.tensor.extra_ops": ([module("tensor.extra_ops")], {}),
    "theano.tensor.nlinalg": (SOURCES, NLINALG),
    "theano.tensor.nnet": ([], {**NNET, **CONVOLUTION, "batch_normalization": batch_normalization}),
    "theano.tensor.nnet.abstract_conv": ([], ABSTRACT_CONV),
    "theano.tensor.nnet.bn": ([], BATCH_NORM),
    "theano.tensor.nnet.conv": ([], OLDER_CONVOLUTION),
    "theano.tensor.nnet.nnet": ([], NNET),
    "theano.tensor.nnet.sigm": ([], NNET),
    "theano.tensor.opt": ([], ASSERTIONS),
    "theano.tensor.shared_randomstreams": ([], {"RandomStreams": RandomStreams}),
    "theano.tensor.sharedvar": ([module("tensor.sharedvar")], {}),
    "theano.tensor.signal": ([], {}),
    "theano.tensor.signal.conv": ([], SIGNAL_CONVOLUTION),
    "theano.tensor.signal.downsample": ([], POOLING),
    "theano.tensor.signal.pool": ([], POOLING),
    "theano.tensor.slinalg": (SOURCES, SLINALG),
    "theano.tensor.type": ([module("tensor.type")], {"TensorType": TENSOR["TensorType"]}),
    "theano.tensor.var": ([tensor], {"TensorVariable": TENSOR["TensorVariable"]}),
    "theano.updates": ([], {"OrderedUpdates": OrderedUpdates}),
}
