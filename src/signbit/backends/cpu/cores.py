"""How many threads are worth starting."""

import os
from contextlib import suppress
from pathlib import Path

from signbit.sizes import ceil_div

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may use, under its affinity and its container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            text = " ".join((CGROUP / name).read_text() for name in files)
            quota, period = map(int, text.split())
            count = min(count, ceil_div(quota, period)) if quota > 0 else count
    return count
