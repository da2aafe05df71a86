"""Imports Aesara or PyTensor, whichever is present, and names what differs between them."""

import functools
import importlib
import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

# The two libraries share no base class that an annotation could name.
Variable: TypeAlias = Any
Apply: TypeAlias = Any

_CANDIDATES = ("pytensor", "aesara")
_TITLES = {"aesara": "Aesara", "pytensor": "PyTensor"}
_NOISY_LOGGERS = ("aesara.configdefaults", "aesara.tensor.blas", "pytensor.configdefaults")


def _choose() -> str:
    imported = [name for name in _CANDIDATES if name in sys.modules]
    found = imported or [name for name in _CANDIDATES if importlib.util.find_spec(name)]
    if not found:
        raise ImportError("downhill needs PyTensor or Aesara; install one of them")
    return found[0]


def _import_quietly(name: str) -> ModuleType:
    def drop(record: logging.LogRecord) -> bool:
        return False

    for logger in _NOISY_LOGGERS:
        logging.getLogger(logger).addFilter(drop)
    try:
        # Recorded as well as ignored: numpy.distutils resets the filters while Aesara imports it.
        with warnings.catch_warnings(record=True):
            warnings.simplefilter("ignore")
            importlib.import_module(f"{name}.tensor")
            return importlib.import_module(name)
    finally:
        for logger in _NOISY_LOGGERS:
            logging.getLogger(logger).removeFilter(drop)


NAME = _choose()
IS_AESARA = NAME == "aesara"
root = _import_quietly(NAME)
RELEASE = tuple(map(int, root.__version__.split(".")[:2]))
IS_BEFORE_3 = RELEASE < (3, 0)  # Aesara, and the PyTensor of Python 3.11.


@functools.cache
def module(path: str) -> Any:
    """A submodule of the library in use, such as ``module("tensor.random.utils")``."""
    return importlib.import_module(f"{NAME}.{path}")


def linalg(old: str, part: str = "") -> Any:
    """``nlinalg`` or ``slinalg``; or from PyTensor 3, which has joined them in a package, a ``part`` of that."""
    return module(f"tensor.{old}" if IS_BEFORE_3 else f"tensor.linalg.{part}".rstrip("."))


config = root.config
function = root.function
grad = root.grad
shared = root.shared
tensor = module("tensor")
ifelse = (module("ifelse") if IS_BEFORE_3 else root).ifelse
sign = tensor.sgn if IS_AESARA else tensor.sign

AnyVariable = module("graph.basic").Variable
Constant = module("graph.basic").Constant
SharedVariable = module("compile.sharedvalue").SharedVariable
RandomType = module("tensor.random.type").RandomType
FunctionGraph = module("graph.fg").FunctionGraph
Mode = module("compile.mode").Mode
get_mode = module("compile.mode").get_mode
debugprint = module("printing").debugprint
ScalarType = module("scalar.basic").ScalarType


def refuse_other_library(value: Any, argument: str) -> None:
    """Raise if ``value`` is a variable of the library that is not in use."""
    (other,) = set(_CANDIDATES) - {NAME}
    if any(kind.__module__.partition(".")[0] == other for kind in type(value).__mro__):
        raise TypeError(
            f"{argument} was built with {_TITLES[other]}, but downhill is using {_TITLES[NAME]}, as both are "
            f"installed; build it with {_TITLES[NAME]}, or import {other} before downhill and {NAME} only after"
        )


def is_sparse(variable: Variable) -> bool:
    return hasattr(variable.type, "format")


def has_named_axes(variable: Variable) -> bool:
    """Whether it is one of PyTensor's ``xtensor``, whose value is a plain array."""
    return hasattr(variable.type, "dims")


def in_declared_formats(inputs: Sequence[Variable], batch: Sequence[Any]) -> list[Any]:
    """A batch for the library's own ``function``, which takes a sparse matrix only in the format of its input."""
    return [array.asformat(each.type.format) if is_sparse(each) else array for each, array in zip(inputs, batch)]


def is_random(variable: Variable) -> bool:
    return isinstance(variable.type, RandomType)


def is_float(variable: Variable) -> bool:
    return str(getattr(variable.type, "dtype", "")).startswith("float")  # That of a list is a type.


def undeprecated(deprecated: Callable[..., Any]) -> Callable[..., Any]:
    """A function of the library without its warning that it is deprecated."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings():
            for category in (DeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            return deprecated(*args, **kwargs)

    return call


def scan(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """The library's ``scan``. On both libraries it returns the outputs and the updates."""
    return undeprecated(root.scan)(*args, **kwargs)


def random_stream(seed: int | None = None) -> Any:
    """The library's ``RandomStream``, whose draws are renewed with each batch. Pass shapes as ``size=``."""
    return undeprecated(module("tensor.random.utils").RandomStream)(seed)


def evaluate(expression: Variable) -> Any:
    """The value of an expression without inputs; interpreted, since compiling takes seconds."""
    if isinstance(expression, SharedVariable):
        return expression.get_value()
    return function([], expression, mode=Mode("py", None))()
