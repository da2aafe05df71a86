"""How many threads can run at once."""

import contextlib
import functools
import os
from pathlib import Path

CGROUPS, CPUS = Path("/sys/fs/cgroup"), Path("/sys/devices/system/cpu")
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


@functools.cache
def _core_of(cpus: Path, number: int) -> str:
    """A name that the logical CPUs of one core share. Only Linux tells."""
    with contextlib.suppress(OSError):
        return (cpus / f"cpu{number}/topology/thread_siblings_list").read_text()
    return str(number)


def usable_cores() -> int:
    """The physical cores that this process may run on, or a container's quota if that is less.

    Two threads of a core share its multipliers, and wait for each other. They still beat a single thread.
    """
    logical = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = max(len({_core_of(CPUS, number) for number in logical}), min(2, len(logical)))
    return min(cores, _quota(CGROUPS) or cores)
