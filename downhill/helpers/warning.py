"""Warnings that point at the user's line, however deep in the package they arise."""

import sys
import warnings
from types import FrameType

_NOT_THE_USERS = (__name__.partition(".")[0], "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame: FrameType | None = sys._getframe(1)
    level = 2
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
