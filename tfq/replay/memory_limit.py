"""How much memory this process may still take."""

from contextlib import suppress
from pathlib import Path

import psutil

from tfq.cores import jobs_on_machine

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Inside a container, the machine's free memory says nothing of the limit at which the process is killed."""
    available = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available.append(int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    # Jobs that start together each see the same free memory, since a buffer takes its own only as it fills.
    return min(*available, psutil.virtual_memory().total // jobs_on_machine())
