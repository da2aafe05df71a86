"""Theano's modules: for each, the library's modules behind it, and the names that were dropped or changed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..symbolic.library import IS_AESARA, IS_BEFORE_3, tensor
from .abstract_conv import ABSTRACT_CONV, CONVOLUTION
from .batch_norm import BATCH_NORM, batch_normalization
from .configuration import CONFIG, change_flags
from .custom_ops import OP, SCALAR_OPS
from .graph import COMPILE, DERIVATIVES, GRADIENT, LOOPS, PRINTING, VARIABLE, WALKS, OrderedUpdates
from .linalg import NLINALG, SLINALG
from .nnet import NNET
from .random_streams import MRGRandomStreams, RandomStreams
from .shared_variables import SHARED
from .signal import CONV3D2D, OLDER_CONVOLUTION, POOLING, SIGNAL_CONVOLUTION
from .sort import SORT
from .tensor import ASSERTIONS, ELEMWISE, EXTRA_OPS, TENSOR
from .types import REBROADCAST, SPARSE, TYPES, VARIABLES

_VERSION = "1.0.5"


class Served(NamedTuple):
    """One of Theano's modules: our own names, and the library's modules in which any other is looked up."""

    sources: str = ""  # Paths in the library, which is ".". They differ between releases, so some may not exist.
    own: Mapping[str, Any] = {}


def _only(names: Mapping[str, Any], chosen: str) -> dict[str, Any]:
    return {name: names[name] for name in chosen.split()}


def _within(package: str, names: str) -> str:
    return "".join(f" {package}.{name}" for name in names.split()) + " "


def _same(paths: str) -> dict[str, Served]:
    """Modules that the library has under Theano's own paths."""
    return {path: Served(path) for path in paths.split()}


_FUNCTIONS = "compile.function.types compile.function.pfunc compile.function" if IS_BEFORE_3 else ""
_FUNCTIONS += _within("compile", "maker executor aliasing rebuild debug.dump")
_COMPILE = "compile " + _FUNCTIONS + _within("compile", "io mode ops builders debugmode debug.debugmode profiling")
_COMPILE += _within("compile.debug", "profiling monitormode") + "tensor.shape "
_GRAPH = _within("graph", "basic traversal op type fg utils features destroyhandler null_type")
_REWRITING = _within("graph.rewriting", "basic db utils")
_LINKING = _within("link", "basic utils c.basic c.interface c.op c.type c.params_type")
_GOF = _GRAPH + _REWRITING + _LINKING
_VARIABLE = "tensor.var " if IS_AESARA else "tensor.variable "
_TENSOR = "tensor " + _VARIABLE + _within("tensor", "math basic shape subtensor type type_other exceptions elemwise")
_TENSOR += "gradient printing graph.basic tensor.io"
_TENSOR_REWRITES = _within("tensor.rewriting", "basic math shape subtensor elemwise") + "tensor.basic tensor.shape"
_LINALG = "tensor.nlinalg tensor.slinalg" if IS_BEFORE_3 else "tensor.linalg"
_LINALG += _within("tensor.linalg", "inverse summary products decomposition.eigen decomposition.svd solvers.general")
_SPARSE = "sparse" + _within("sparse", "basic math variable type utils sharedvar")
_SCALAR = "scalar scalar.basic scalar.math"
_NNET = _within("tensor.nnet", "basic sigm conv")

_SETTINGS = {"change_flags": change_flags, "config": CONFIG}
_ROOT = {
    **COMPILE,
    **DERIVATIVES,
    **LOOPS,
    **OP,
    **VARIABLE,
    **_SETTINGS,
    "__version__": _VERSION,
    "_asarray": np.asarray,
    "dot": tensor.dot,
    "sparse_grad": lambda var: var,  # The native engine finds for itself which rows a gradient touches.
    "get_scalar_constant_value": TENSOR["get_scalar_constant_value"],
    "OrderedUpdates": OrderedUpdates,
}

_MODULES = {
    "compat": Served("utils"),
    "configparser": Served("configparser", _SETTINGS),
    "gradient": Served("gradient", GRADIENT),
    "ifelse": Served("ifelse" if IS_BEFORE_3 else "conditional.op conditional ifelse"),
    "printing": Served("printing", PRINTING),
    "updates": Served(own={"OrderedUpdates": OrderedUpdates}),
    "version": Served(own=dict.fromkeys(["version", "full_version", "short_version"], _VERSION)),
    **_same("configdefaults d3viz d3viz.d3viz d3viz.formatting typed_list.basic typed_list.type"),
    "typed_list": Served("typed_list typed_list.basic typed_list.type"),
    "misc": Served(),
    "misc.safe_asarray": Served(own=_only(_ROOT, "_asarray")),
    "misc.windows": Served("utils"),
    **_same("misc.frozendict misc.may_share_memory misc.ordered_set misc.pkl_utils"),
    # Functions.
    "compile": Served(_COMPILE, {**COMPILE, **REBROADCAST}),
    "compile.builders": Served("compile.builders", _only(COMPILE, "OpFromGraph")),
    "compile.function": Served(_FUNCTIONS, _only(COMPILE, "function In")),
    "compile.function_module": Served(_FUNCTIONS, _only(COMPILE, "In")),
    "compile.io": Served("compile.io", _only(COMPILE, "In")),
    "compile.mode": Served("compile.mode"),
    "compile.ops": Served("compile.ops tensor.shape", {**_only(COMPILE, "as_op"), **REBROADCAST}),
    "compile.pfunc": Served(_FUNCTIONS, _only(COMPILE, "In Param pfunc")),
    "compile.sharedvalue": Served("compile.sharedvalue", _only(COMPILE, "shared SharedVariable")),
    **{
        f"compile.{name}": Served(f"compile.debug.{name} compile.{name}")
        for name in ("debugmode", "monitormode", "nanguardmode", "profiling")
    },
    # Graphs.
    "gof": Served(_GOF, {**OP, **VARIABLE}),
    "gof.cc": Served("link.c.basic link.c.interface"),
    "gof.cmodule": Served("link.c.cmodule"),
    "gof.compiledir": Served("compile.compiledir"),
    "gof.compilelock": Served("compile.compilelock"),
    "gof.destroyhandler": Served("graph.destroyhandler"),
    "gof.fg": Served("graph.fg graph.utils"),
    "gof.graph": Served(_GRAPH, {**VARIABLE, **WALKS}),
    "gof.link": Served("link.basic link.utils"),
    "gof.null_type": Served("graph.null_type"),
    "gof.op": Served("graph.op link.c.op link.c.interface", OP),
    "gof.opt": Served(_REWRITING),
    "gof.optdb": Served("graph.rewriting.db"),
    "gof.params_type": Served("link.c.params_type"),
    "gof.sched": Served("graph.sched"),
    "gof.toolbox": Served("graph.features"),
    "gof.type": Served("graph.type link.c.type link.c.interface"),
    "gof.unify": Served("graph.rewriting.unify"),
    "gof.utils": Served("graph.utils utils"),
    "gof.vm": Served("link.vm"),
    # Loops.
    "scan_module": Served("scan.utils", LOOPS),
    "scan_module.scan": Served("scan.basic", _only(LOOPS, "scan")),
    "scan_module.scan_checkpoints": Served(own=_only(LOOPS, "scan_checkpoints")),
    "scan_module.scan_op": Served("scan.op"),
    "scan_module.scan_opt": Served("scan.rewriting"),
    "scan_module.scan_utils": Served("scan.utils scan.basic graph.basic", _only(LOOPS, "clone")),
    "scan_module.scan_views": Served(own=_only(LOOPS, "foldl foldr map reduce")),
    # Scalars and sparse matrices.
    **dict.fromkeys(["scalar", "scalar.basic"], Served(_SCALAR, SCALAR_OPS)),
    "scalar.basic_scipy": Served("scalar.math"),
    **dict.fromkeys(["sparse", "sparse.basic"], Served(_SPARSE, SPARSE)),
    "sparse.opt": Served("sparse.rewriting"),
    **_same("scalar.sharedvar sparse.sharedvar sparse.type sparse.utils"),
    **_same("sparse.sandbox sparse.sandbox.sp sparse.sandbox.sp2"),
    # Tensors.
    **dict.fromkeys(["tensor", "tensor.basic"], Served(_TENSOR, TENSOR)),
    "tensor.elemwise": Served("tensor.elemwise tensor.math", ELEMWISE),
    "tensor.extra_ops": Served("tensor.extra_ops", EXTRA_OPS),
    "tensor.nlinalg": Served(_LINALG, NLINALG),
    "tensor.opt": Served(_TENSOR_REWRITES, ASSERTIONS),
    "tensor.opt_uncanonicalize": Served("tensor.rewriting.uncanonicalize"),
    "tensor.raw_random": Served("tensor.random.type", {"RandomStreamsBase": RandomStreams}),
    "tensor.shared_randomstreams": Served("tensor.random.var", {"RandomStreams": RandomStreams}),
    "tensor.sharedvar": Served("tensor.sharedvar", SHARED),
    "tensor.slinalg": Served(_LINALG + "tensor.linalg.decomposition.cholesky", SLINALG),
    "tensor.sort": Served("tensor.sort", SORT),
    "tensor.subtensor": Served("tensor.subtensor tensor.exceptions tensor.type_other"),
    "tensor.type": Served("tensor.type", TYPES),
    "tensor.var": Served(_VARIABLE, VARIABLES),
    **_same(_within("tensor", "blas fft fourier inplace io type_other utils xlogx")),
    # Neural networks.
    "tensor.nnet": Served(_NNET, {**NNET, **CONVOLUTION, "batch_normalization": batch_normalization}),
    "tensor.nnet.abstract_conv": Served("tensor.nnet.abstract_conv", ABSTRACT_CONV),
    "tensor.nnet.bn": Served("tensor.nnet.batchnorm", BATCH_NORM),
    "tensor.nnet.conv": Served("tensor.nnet.conv", OLDER_CONVOLUTION),
    "tensor.nnet.conv3d2d": Served("tensor.nnet.conv3d2d", CONV3D2D),
    **dict.fromkeys(
        ["tensor.nnet.nnet", "tensor.nnet.sigm"], Served(_NNET + "tensor.special tensor.rewriting.math", NNET)
    ),
    **_same(_within("tensor.nnet", "blocksparse corr corr3d ctc neighbours")),
    "tensor.signal": Served(),
    "tensor.signal.conv": Served(own=SIGNAL_CONVOLUTION),
    **dict.fromkeys(["tensor.signal.downsample", "tensor.signal.pool"], Served("tensor.signal.pool", POOLING)),
    "sandbox": Served(),
    "sandbox.blocksparse": Served("tensor.nnet.blocksparse"),
    **dict.fromkeys(["sandbox.linalg", "sandbox.linalg.ops"], Served(_LINALG, NLINALG | SLINALG)),
    "sandbox.neighbours": Served("tensor.nnet.neighbours"),
    "sandbox.rng_mrg": Served(own={"MRG_RandomStreams": MRGRandomStreams}),
    "sandbox.softsign": Served(own=_only(NNET, "softsign")),
    "sandbox.solve": Served(_LINALG),
    **_same("sandbox.fourier sandbox.multinomial"),
}
MODULES = {
    "theano": Served(". printing gradient " + _COMPILE + _GOF, _ROOT),
    **{f"theano.{path}": served for path, served in _MODULES.items()},
}
