"""How many threads can run at once."""

import contextlib
import functools
import os
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
# The files that hold a quota and its period, in versions 2 and 1 of Linux's control groups.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


@functools.cache
def _quota(cgroups: Path) -> int | None:
    """A container's share in whole cores. joblib knows it too, but importing that is a third of a warm start."""
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # No quota is written as "max", or as -1.
            quota, period = (int(word) for name in names for word in (cgroups / name).read_text().split())
            return -(-quota // period) if quota > 0 else None
    return None


def usable_cores() -> int:
    """The cores that this process may run on, or a container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota(CGROUPS) or cores)
