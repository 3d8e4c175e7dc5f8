"""How much memory this process may still take."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from tfq.core.errors import UsageError
from tfq.core.processors import jobs_on_machine

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Inside a container, the machine's free memory says nothing of the limit at which the process is killed."""
    available = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available.append(int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        available.append(limit - psutil.Process().memory_info().vms)
    # Jobs that start together each see the same free memory, since a buffer takes its own only as it fills.
    return min(*available, psutil.virtual_memory().total // jobs_on_machine())


def require_room(needs: Mapping[str, float], remedies: Mapping[str, str] | None = None) -> None:
    """`needs` are bytes, by the settings that ask for them. The largest is blamed."""
    total, available = sum(needs.values()), available_bytes()
    if total > available:
        largest = max(needs, key=needs.__getitem__)
        rest = total - needs[largest]
        beside = f" beside {rest / 1e9:,.1f} GB for the rest of the run" if rest >= 1e8 else ""
        raise UsageError(
            f"{largest} needs {needs[largest] / 1e9:,.1f} GB{beside}, and the limit is the {available / 1e9:,.1f} GB "
            f"of memory that is available. {(remedies or {}).get(largest, '')}".rstrip()
        )
