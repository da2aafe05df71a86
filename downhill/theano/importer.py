"""An import hook that serves ``theano`` from the installed library, through one table of modules."""

import contextlib
import functools
import importlib.machinery
import sys
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..symbolic.library import NAME, module, root
from .configuration import read_flags
from .old_python import restore_removed_aliases

if TYPE_CHECKING:
    from .modules import Served


def use_theano_names() -> None:
    """Make ``import theano`` work, with each name in its Theano meaning.

    Importing ``theano`` then gives the library Theano's casting rules, and its variables Theano's methods. It takes
    ``floatX`` from ``THEANO_FLAGS`` or ``~/.theanorc``, whose ``device`` chooses a GPU for downhill's runs, if there
    is one. Aliases that Python and NumPy have removed, such as ``collections.Iterable`` and ``np.float``, come back.
    """
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        if "theano" in sys.modules:
            raise RuntimeError("another theano is already imported; call use_theano_names() before importing it")
        from .modules import MODULES
        from .patches import PATCHES
        from .renamed import RENAMED

        restore_removed_aliases()
        sys.meta_path.insert(0, _Finder(MODULES, RENAMED, PATCHES))


@functools.cache
def _library_module(path: str) -> ModuleType | None:
    with contextlib.suppress(ModuleNotFoundError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Aesara has deprecated many of them.
        return root if path == "." else module(path)
    return None


class _Module(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds its name, but `tensor.var` and `tensor.sort` must stay functions.
        if not (isinstance(value, _Module) and name in vars(self)):
            super().__setattr__(name, value)


class _Finder:
    def __init__(
        self, modules: Mapping[str, "Served"], renamed: Mapping[str, str], patches: list[tuple[Any, str, Any]]
    ) -> None:
        self._modules, self._renamed, self._patches = modules, renamed, patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True) if self._is_served(name) else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, served: ModuleType) -> None:
        name = served.__name__
        if name == "theano":  # Now and no sooner: scripts set THEANO_FLAGS just before this import.
            for patch in self._patches:
                setattr(*patch)
            read_flags()
        vars(served).update(self._modules[name].own, __getattr__=functools.partial(self._look_up, name))

    def _sources(self, name: str) -> Iterator[ModuleType]:
        return filter(None, map(_library_module, self._modules[name].sources.split()))

    def _is_served(self, name: str) -> bool:
        """Unless it needs a module that this library lacks."""
        if name not in self._modules:
            return False
        sources, own = self._modules[name]
        return bool(own) or not sources or any(self._sources(name))

    def _look_up(self, name: str, attribute: str) -> Any:
        if attribute == "__all__":
            return self._public_names(name)
        if self._is_served(f"{name}.{attribute}"):
            return importlib.import_module(f"{name}.{attribute}")
        if attribute == "config":
            return sys.modules["theano"].config
        for source in () if attribute.startswith("__") else self._sources(name):
            for spelling in (attribute, *self._renamed.get(attribute, "").split()):
                if spelling in vars(source):
                    return vars(source)[spelling]
        raise AttributeError(f"{name}.{attribute} is not among the Theano names that downhill serves")

    def _public_names(self, name: str) -> list[str]:
        names = {
            key
            for source in self._sources(name)
            for key, value in vars(source).items()
            if not isinstance(value, ModuleType) and str(getattr(value, "__module__", NAME)).startswith(NAME)
        }
        children = (each for each in self._modules if each.rpartition(".")[0] == name and self._is_served(each))
        names |= {*self._modules[name].own, *(each.rpartition(".")[2] for each in children)}
        return sorted(each for each in names if not each.startswith("_"))
