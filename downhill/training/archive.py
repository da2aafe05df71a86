"""Writes NumPy's archives so that a reader finds the old file or the new one, whole."""

import contextlib
import os
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)


def write_archive(path: Path, partial: Path, arrays: Mapping[str, Any]) -> None:
    """By way of ``partial``. ``numpy.savez`` would take an array named ``file`` for its own argument."""
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while any program has either file open, as a virus scanner or a backup does for a moment."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return os.replace(new, old)
        time.sleep(pause)
    os.replace(new, old)
