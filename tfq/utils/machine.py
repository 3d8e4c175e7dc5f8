"""This process's share of the machine: its cores and its memory, also under the limits of a container."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from tfq.utils.errors import UsageError

# Set for a job that runs beside others. Its own subprocesses inherit it.
_JOBS = "TFQ_JOBS"

# TensorFlow, a small run, and its export.
_BYTES_FOR_A_JOB = 10**9

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_quota() -> float:
    """Returns it in cores, and infinity where there is none."""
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
    """Returns it in bytes, and infinity or a huge number where there is none."""
    limits = [math.inf]
    for folder in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """Yields this process's group and all above it, since each one's limit holds. A container's is the top."""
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


def cpu_features() -> list[str]:
    """Returns none where the system does not list them, as on macOS and Windows."""
    with suppress(OSError):
        if found := re.search(r"(?m)^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text()):
            return found[1].split()
    return []


def has_bfloat16() -> bool:
    """Without instructions for it, bfloat16 is slower than float32."""
    return "avx512_bf16" in cpu_features()


def share_machine(jobs: int) -> None:
    os.environ[_JOBS] = str(max(1, jobs))


def hide_gpus() -> None:
    """Must be called before TensorFlow loads. An empty value would not do, since Windows takes it for none."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def jobs_on_machine() -> int:
    return int(os.environ.get(_JOBS, 1))


def machine_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed_cores() -> int:
    """A container sees all of its host's cores, and may keep only its quota of them busy."""
    return math.ceil(min(machine_cores(), cpu_quota()))


def usable_cores() -> int:
    return max(1, allowed_cores() // jobs_on_machine())


def jobs_with_room() -> int:
    """Returns how many runs may go side by side, if nobody says."""
    return max(1, int(min(psutil.virtual_memory().total, memory_limit()) // _BYTES_FOR_A_JOB))


def available_bytes() -> int:
    """Inside a container, the machine's free memory says nothing of the limit at which the process is killed."""
    machine, process = psutil.virtual_memory(), psutil.Process()
    # Jobs that start together each see the same free memory, since a buffer takes its own only as it fills.
    share = min(machine.total, memory_limit()) / jobs_on_machine()
    available = [machine.available, share - process.memory_info().rss]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        available.append(limit - process.memory_info().vms)
    return max(0, int(min(available)))


def require_room(needs: Mapping[str, float], remedies: Mapping[str, str] | None = None) -> None:
    """`needs` are bytes, by the settings that ask for them. The largest is blamed."""
    total, available = sum(needs.values()), available_bytes()
    if total > available:
        largest = max(needs, key=needs.__getitem__)
        rest = total - needs[largest]
        beside = f" beside {rest / 1e9:,.1f} GB for the rest of the run" if rest >= 1e8 else ""
        jobs = jobs_on_machine()
        shared = f" to each of {jobs} jobs, so fewer --jobs may do" if jobs > 1 else ""
        raise UsageError(
            f"{largest} needs {needs[largest] / 1e9:,.1f} GB{beside}, and the limit is the {available / 1e9:,.1f} GB "
            f"of memory that is available{shared}. {(remedies or {}).get(largest, '')}".rstrip()
        )
