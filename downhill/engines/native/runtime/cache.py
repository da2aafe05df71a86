"""Machine code on disk. The cache is optional: one that is damaged, read-only or not trusted costs only time."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32
_DAY = 86400
MOST_DAYS_UNUSED, MOST_BYTES = 60, 2**28
# The folder may be one with other files of the user's, so only names like these are ever deleted.
_ENTRIES = "downhill_" + "[0-9a-f]" * 40


def folder() -> Path:
    return Path(os.environ.get("DOWNHILL_CACHE_DIR") or platformdirs.user_cache_dir("downhill"))


def _is_trusted(path: Path, status: os.stat_result) -> bool:
    """Whether only this user and root can write a file. The digest is no defence, since anyone can work it out."""
    if sys.platform == "win32":  # A status there names no owner, but a user's own folders are closed to others.
        own = Path.home(), platformdirs.user_cache_path()
        return any(path.resolve().is_relative_to(each.resolve()) for each in own)
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def trusted_folder() -> Path | None:
    """The folder, which is made if need be; None if that fails, or if another user could put code in it."""
    with contextlib.suppress(OSError):
        (path := folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_trusted(path, path.stat()):
            return path
    return None


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


@functools.cache  # Once in a process, and only in one that adds something.
def _prune(home: Path) -> None:
    """Delete what has long been unused, and then the least recently used until the rest is small enough."""
    entries = []
    for path in home.glob(_ENTRIES):
        with contextlib.suppress(OSError):  # Another process may be pruning too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total, oldest = 0, time.time() - MOST_DAYS_UNUSED * _DAY
    for used, size, path in sorted(entries, reverse=True):
        total += size
        if used < oldest or total > MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The code stored under ``key``, built and stored first unless an intact copy is there."""
    if (home := trusted_folder()) is None:
        return build()
    path = home / key
    with contextlib.suppress(OSError), path.open("rb") as entry:
        # Asked of the open file, which nobody can swap for another.
        status = os.fstat(entry.fileno())
        stored = entry.read() if _is_trusted(path, status) else b""
        if stored[:_DIGEST_BYTES] == _digest(key, stored[_DIGEST_BYTES:]):
            if status.st_mtime < time.time() - _DAY:
                with contextlib.suppress(OSError):  # Times of access are often not kept, so use is noted this way.
                    os.utime(path)
            return stored[_DIGEST_BYTES:]
    code = build()
    _prune(home)
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=home) as private:
        draft = Path(private, key)
        draft.write_bytes(_digest(key, code) + code)
        draft.chmod(0o644)  # The umask may let the group write.
        draft.replace(path)
    return code
