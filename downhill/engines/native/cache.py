"""Machine code on disk. The cache is optional: one that is damaged or read-only costs only time."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("DOWNHILL_CACHE_DIR") or platformdirs.user_cache_dir("downhill"))


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The code stored under ``key``, built and stored first unless an intact copy is there."""
    path = folder() / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(key, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            draft = Path(private, key)
            draft.write_bytes(_digest(key, code) + code)
            draft.replace(path)
    return code
