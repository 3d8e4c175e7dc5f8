"""This process's share of the machine."""

import math
import os

from tfq.core.cgroups import cpu_quota

# Set for a job that runs beside others. Its own subprocesses inherit it.
_JOBS = "TFQ_JOBS"


def share_machine(jobs: int) -> None:
    os.environ[_JOBS] = str(max(1, jobs))


def hide_gpus() -> None:
    """Before TensorFlow loads. An empty value would not do, since Windows takes it for none."""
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
