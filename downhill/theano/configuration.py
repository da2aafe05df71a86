"""Theano's ``config`` and ``change_flags``."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from ..symbolic.backends.theano_settings import settings
from ..symbolic.library import config


class _Config:
    """Settings that change results reach the library. Those of Theano's compiler and debugger are only kept."""

    _FORWARDED = ("floatX", "cast_policy", "on_unused_input")
    _GROUPS = ("blas", "dnn", "gcc", "gpuarray", "lib", "nvcc", "scan", "warn")

    def __init__(self) -> None:
        vars(self).update({name: SimpleNamespace() for name in self._GROUPS}, compute_test_value="off")

    def __getattr__(self, name: str) -> Any:
        return getattr(settings if name == "device" else config, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "device":
            settings.device = str(value)
        elif name in self._FORWARDED:
            setattr(config, name, value)
        else:
            vars(self)[name] = value


CONFIG = _Config()


@contextlib.contextmanager
def change_flags(args: Any = (), **flags: Any) -> Iterator[None]:
    """Other settings within a ``with`` block, or a decorated function. A name may be dotted."""
    with contextlib.ExitStack() as restore:
        for path, value in dict(args, **flags).items():
            *groups, name = path.split(".")
            owner = functools.reduce(getattr, groups, CONFIG)
            restore.callback(setattr, owner, name, getattr(owner, name, None))
            setattr(owner, name, value)
        yield
