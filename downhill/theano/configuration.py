"""Theano's ``config``, ``change_flags``, ``THEANO_FLAGS`` and ``.theanorc``."""

import configparser
import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..symbolic.backends.theano_settings import settings
from ..symbolic.library import config

# Settings that change results, and who follows each. Those of Theano's compiler and debugger are only kept.
_OWNERS = {"floatX": config, "cast_policy": config, "on_unused_input": config, "device": settings}
# Theano's defaults, of what programs read and the libraries have dropped.
_DEFAULTS: dict[str, Any] = {
    "compute_test_value": "off",
    "compute_test_value_opt": "off",
    "contexts": "",
    "deterministic": "default",
    "force_device": False,
    "init_gpu_device": "",
    "int_division": "int",
    "print_active_device": True,
    "print_test_value": False,
    "reoptimize_unpickled_function": False,
    "dnn__enabled": "auto",
    "gpuarray__preallocate": 0.0,
    "lib__amdlibm": False,
    "warn__round": True,
}
_SECTIONS = """DebugMode NanGuardMode blas cmodule compile conv cuda dnn dnn__conv experimental gcc gpuarray lib magma
nvcc optdb profiling scan tensor traceback unittests vm warn""".split()


class _Config:
    """The settings of one section. The libraries join a section's name to theirs with two underscores."""

    def __init__(self, prefix: str = "") -> None:
        vars(self)["_prefix"] = prefix

    def __getattr__(self, name: str) -> Any:
        path = vars(self).get("_prefix", "") + name
        if path in _SECTIONS:
            return vars(self).setdefault(name, _Config(f"{path}__"))
        return _DEFAULTS[path] if path in _DEFAULTS else getattr(_OWNERS.get(path, config), path)

    def __setattr__(self, name: str, value: Any) -> None:
        if (path := self._prefix + name) in _OWNERS:
            setattr(_OWNERS[path], name, value)
        else:
            vars(self)[name] = value


CONFIG = _Config()


def read_flags() -> None:
    files = configparser.ConfigParser(strict=False, interpolation=None)
    paths = os.environ.get("THEANORC", "~/.theanorc").split(os.pathsep)
    files.read([Path(path).expanduser() for path in paths], encoding="utf-8-sig")
    flags = dict(flag.partition("=")[::2] for flag in "".join(os.environ.get("THEANO_FLAGS", "").split()).split(","))
    for name in _OWNERS:
        if value := flags.get(name) or files.get("global", name, fallback=None):
            setattr(CONFIG, name, value.strip("'\""))


@contextlib.contextmanager
def change_flags(args: Any = (), **flags: Any) -> Iterator[None]:
    """Other settings within a ``with`` block, or a decorated function. A name may be dotted."""
    with contextlib.ExitStack() as restore:
        for path, value in dict(args, **flags).items():
            *sections, name = path.split(".")
            owner = functools.reduce(getattr, sections, CONFIG)
            restore.callback(setattr, owner, name, getattr(owner, name, None))
            setattr(owner, name, value)
        yield
