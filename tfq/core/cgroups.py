"""The limits that a container, a scheduler or systemd puts on this process through Linux's control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_quota() -> float:
    """In cores, and infinite where there is none."""
    quotas = [math.inf]
    for folder in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No limit is `max` in version 2, and -1 in version 1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas)


def memory_limit() -> float:
    """In bytes, and infinite or huge where there is none."""
    limits = [math.inf]
    for folder in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and all above it, since each one's limit holds. A container sees its own as the top."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree for all controllers, and names none.
        if not controllers or controller in controllers.split(","):
            top = MOUNT / controller if controllers else MOUNT
            group = Path(path.lstrip("/"))
            yield from (top / each for each in (group, *group.parents))
