"""A pickle names each class by its module. This serves the names that stored fits, graphs and optimizers have."""

import importlib
import sys
from types import ModuleType
from typing import Any

# For each former module, the present one, and the classes that have been renamed.
_HOMES: dict[str, tuple[str, dict[str, str]]] = {
    "compiled": ("engines.native.function", {}),
    "objective": ("updates.objective", {}),
    "options": ("updates.options", {}),
    "solvers.result": ("fitting.result", {}),
    "symbolic.convolution": ("symbolic.nn.convolution", {}),
    "symbolic.determinants": ("symbolic.rewrite.log_determinant", {}),
    "symbolic.function_graphs": ("symbolic.backends.function_arguments", {}),
    "symbolic.label_checks": ("symbolic.nn.labels", {}),
    "symbolic.pooling": ("symbolic.nn.pooling", {}),
    "symbolic.signs": ("symbolic.rewrite.sign_invariance", {}),
    "symbolic.windows": ("symbolic.nn.windows", {}),
    "theano.compiling_names": ("theano.function", {}),
    "trace": ("training.upgrade", {"Setup": "FormerSettings", "Override": "FormerOverride"}),
    "transforms": ("updates.transforms", {"Shaping": "Stages"}),
}


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        home, renamed = _HOMES[self.__name__.partition(".")[2]]
        return getattr(importlib.import_module(f".{home}", __package__), renamed.get(name, name))


sys.modules.update({f"{__package__}.{name}": _FormerModule(f"{__package__}.{name}") for name in _HOMES})
