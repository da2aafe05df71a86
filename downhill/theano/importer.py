"""Serves ``import theano`` from the installed library, through one table of modules."""

import configparser
import importlib.machinery
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ..symbolic.backends.theano_settings import settings
from ..symbolic.library import config
from .truth import make_variables_true


def use_theano_names() -> None:
    """Make ``import theano`` work, with each name in its Theano meaning.

    Importing ``theano`` changes two things inside the library: it sets ``floatX`` if ``THEANO_FLAGS`` or
    ``~/.theanorc`` names it, and it gives PyTensor's variables a truth value. Their ``device`` chooses a GPU for
    downhill's runs, if there is one.
    """
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        if "theano" in sys.modules:
            raise RuntimeError("another theano is already imported; call use_theano_names() before importing it")
        from .modules import MODULES

        sys.meta_path.insert(0, _Importer(MODULES))


def _honour_settings() -> None:
    files = configparser.ConfigParser(strict=False, interpolation=None)
    paths = os.environ.get("THEANORC", "~/.theanorc").split(os.pathsep)
    files.read([Path(path).expanduser() for path in paths], encoding="utf-8-sig")
    flags = dict(flag.partition("=")[::2] for flag in "".join(os.environ.get("THEANO_FLAGS", "").split()).split(","))
    for owner, name in ((config, "floatX"), (settings, "device")):
        if value := flags.get(name) or files.get("global", name, fallback=None):
            setattr(owner, name, value.strip("'\""))


class _Importer:
    """Makes each module from its own names, and looks up any other in the library's modules behind it."""

    def __init__(self, modules: Mapping[str, tuple[Sequence[ModuleType], Mapping[str, Any]]]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True) if name in self._modules else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sources, own = self._modules[name]
        if name == "theano":  # Now and no sooner: scripts set THEANO_FLAGS just before this import.
            _honour_settings()
            make_variables_true()

        def look_up(attribute: str) -> Any:
            if f"{name}.{attribute}" in self._modules:
                return importlib.import_module(f"{name}.{attribute}")
            for source in () if attribute.startswith("__") else sources:
                if hasattr(source, attribute):
                    return getattr(source, attribute)
            raise AttributeError(f"{name}.{attribute} is not among the Theano names that downhill serves")

        public = {each for source in sources for each in vars(source) if not each.startswith("_")}
        public |= {each.rpartition(".")[2] for each in self._modules if each.rpartition(".")[0] == name}
        vars(module).update(own, __getattr__=look_up, __all__=sorted({*public, *own} - {"__version__"}))
