"""Imports PyTensor's translations to JAX, and leaves JAX's settings as they were."""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any

import jax

from ...helpers.locks import compile_lock
from ..library import config, module

_PACKAGE = "pytensor.link.jax.dispatch"


class _Postponed:
    """The package's first import makes JAX's width follow ``floatX``. The user's own import must still do that."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True) if name == _PACKAGE else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return self._package

    def exec_module(self, package: ModuleType) -> None:
        sys.meta_path.remove(self)
        jax.config.update("jax_enable_x64", config.floatX == "float64")


def import_translations() -> Any:
    """Import the package, and with that the translations of any library that waits for it, as pytensor-ml does."""
    if _PACKAGE in sys.modules:
        return sys.modules[_PACKAGE]
    with compile_lock:
        was_wide = jax.enable_x64.get_global()
        package = importlib.import_module(_PACKAGE)
        jax.config.update("jax_enable_x64", was_wide)
        sys.meta_path.insert(0, _Postponed(sys.modules.pop(_PACKAGE)))
    return package


_dispatch = import_translations()
jax_funcify = _dispatch.jax_funcify
jax_sample_fn = _dispatch.random.jax_sample_fn


def translation_of(node: Any) -> Any:
    """A subclass from elsewhere that has its own ``perform`` does not inherit the translation of the library's op."""
    kind: Any = type(node.op)
    parent = next(each for each in kind.__mro__ if each.__module__.startswith("pytensor."))
    if kind.perform is not parent.perform and jax_funcify.dispatch(kind) is jax_funcify.dispatch(parent):
        raise NotImplementedError(kind.__name__)
    return jax_funcify(node.op, node=node)


def has_own_translation(op: Any) -> bool:
    """Whether an op that holds a graph is translated as a whole."""
    return jax_funcify.dispatch(type(op)) is not jax_funcify.dispatch(module("compile.builders").OpFromGraph)
