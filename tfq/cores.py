"""How many cores this process should use."""

import os

SHARE = "TFQ_CORES"


def usable_cores() -> int:
    """A job that runs beside others is told its share."""
    if os.environ.get(SHARE, "").isdecimal():
        return max(1, int(os.environ[SHARE]))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
