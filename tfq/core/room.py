"""How much memory this process may still take."""

from collections.abc import Mapping

import psutil

from tfq.core.cgroups import memory_limit
from tfq.core.errors import UsageError
from tfq.core.processors import jobs_on_machine

# TensorFlow, a small run, and its export.
_BYTES_FOR_A_JOB = 10**9


def jobs_with_room() -> int:
    """How many runs may go side by side, if nobody says."""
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
