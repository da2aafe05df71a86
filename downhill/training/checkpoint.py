"""The checkpoint file: a NumPy archive of plain arrays, and one JSON document that refers to them."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..engines.on_device import OnDevice
from ..helpers.warning import warn
from .archive import write_archive
from .upgrade import upgraded

FORMAT = "downhill checkpoint"
VERSION = 2
_DOCUMENT = "document"
_ARRAY = "$array"


def is_checkpoint(arrays: Mapping[str, np.ndarray]) -> bool:
    return _DOCUMENT in arrays and FORMAT.encode() in arrays[_DOCUMENT].tobytes()


def read_checkpoint(path: Path, name: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            text = archive[_DOCUMENT].tobytes()
            header = json.loads(text)
            kind, version = header["format"], int(header["version"])
            if kind == FORMAT and 1 <= version <= VERSION:
                saved = json.loads(text, object_hook=lambda item: archive[item[_ARRAY]] if _ARRAY in item else item)
                return upgraded(saved)
    except Exception as error:  # Damage surfaces as nearly any error, from zipfile, NumPy or json.
        raise ValueError(f"the checkpoint {name!r} is damaged or is no checkpoint: {error}") from error
    raise ValueError(
        f"the checkpoint {name!r} has format version {version}, and this release reads up to "
        f"version {VERSION}; a newer downhill wrote it, so upgrade"
    )


class CheckpointFile:
    def __init__(self, path: str | os.PathLike, resume: bool) -> None:
        self.name = os.fspath(path)
        self._path = Path(path).expanduser().resolve()
        # One fixed name, so that killed processes leave no pile of files behind.
        self._partial = self._path.with_name(f".{self._path.name}.partial")
        if self._path.is_dir():
            raise IsADirectoryError(f"the checkpoint {self.name!r} is a folder; name a file")
        if self._path.exists() and not resume:
            raise FileExistsError(
                f"the checkpoint {self.name!r} exists; pass resume=True to continue it, or name another file"
            )
        try:
            self._partial.touch()
            self._partial.unlink()
        except OSError as error:
            raise type(error)(f"the checkpoint {self.name!r} cannot be written: {error.strerror}") from error
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int] | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns

    def was_replaced(self) -> bool:
        """Whether something else has written the file since this object did."""
        return self._current_stamp() not in (None, self._stamp)

    def read(self) -> dict[str, Any] | None:
        return read_checkpoint(self._path, self.name) if self._path.exists() else None

    def read_own(self) -> dict[str, Any] | None:
        """What this run has written or resumed, if that is still there."""
        with contextlib.suppress(ValueError):
            return None if self.was_replaced() else self.read()
        return None

    def write(self, snapshot: dict[str, Any]) -> None:
        arrays: dict[str, Any] = {}

        def set_aside(value: Any) -> dict[str, str]:
            if not isinstance(value, (np.ndarray, np.generic, OnDevice)):
                raise TypeError(f"a checkpoint cannot hold a {type(value).__name__}")
            name = f"array{len(arrays)}"
            arrays[name] = value
            return {_ARRAY: name}

        document = json.dumps({"format": FORMAT, "version": VERSION, **snapshot}, default=set_aside)
        arrays[_DOCUMENT] = np.frombuffer(document.encode(), "uint8")
        try:
            write_archive(self._path, self._partial, arrays)
            self._stamp = self._current_stamp()
        except OSError as error:
            warn(f"the checkpoint {self.name!r} was not saved, and training goes on: {error}")
