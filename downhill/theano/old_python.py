"""Deprecated aliases that Python and NumPy have removed, and that programs of Theano's time use."""

import builtins
import collections
import collections.abc
import inspect
from typing import Any, NamedTuple

import numpy as np


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple | None


_REMOVED: dict[Any, dict[str, Any]] = {
    collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"},
    inspect: {"getargspec": lambda func: ArgSpec(*inspect.getfullargspec(func)[:4])},
    np: {
        **{name: getattr(builtins, name) for name in ("bool", "complex", "float", "int", "object", "str")},
        **dict.fromkeys(["Inf", "Infinity", "infty"], np.inf),
        **dict.fromkeys(["NaN", "NAN"], np.nan),
        "alltrue": np.all,
        "asscalar": lambda a: a.item(),
        "cast": {
            key: lambda x, dtype=dtype: np.asarray(x).astype(dtype)
            for dtype in np.sctypeDict.values()
            for key in (dtype, np.dtype(dtype), np.dtype(dtype).name)
        },
        "float_": np.float64,
        "product": np.prod,
    },
}


def restore_removed_aliases() -> None:
    for owner, aliases in _REMOVED.items():
        for name, value in aliases.items():
            vars(owner).setdefault(name, value)
