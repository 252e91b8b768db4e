"""What this machine has for a worker."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def cpu_count() -> int:
    """Return the CPUs that this process may use, within its affinity and its container's quota.

    `OMP_NUM_THREADS` lowers the number, as it does for other numerical programs.
    """
    import joblib

    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(joblib.cpu_count(), (asked.isdecimal() and int(asked)) or sys.maxsize)


def memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(Path(file).read_text()))
    return min(limits)
