"""Choosing where jobs run, and how many at once."""

import logging
from collections.abc import Sequence

from tfq.config.settings import Settings
from tfq.envs.isolation.surroundings import Surroundings
from tfq.envs.transforms import Transform
from tfq.experiments.execution import Execution
from tfq.experiments.pools.jobs import Pool
from tfq.experiments.pools.local import LocalPool
from tfq.experiments.pools.local_worker import Setup
from tfq.experiments.pools.ray import RayPool
from tfq.runs.objects import objects_in, require_sendable
from tfq.training.launch import require_cluster_for_actors, require_trainable
from tfq.training.ray.cluster import Cluster
from tfq.training.ray.file_transfer import script_of
from tfq.utils.errors import UsageError
from tfq.utils.machine import jobs_with_room, usable_cores

log = logging.getLogger(__name__)


def checked_pool(settings: Settings, count: int, execution: Execution, is_new: bool = True) -> Pool:
    """Opens a pool for `count` runs. What would fail every run is refused first."""
    # Both run the user's code. Wherever that goes, the runs and their workers start where the caller is.
    with Surroundings():
        require_trainable(settings, is_new)
        require_sendable(objects_in(settings) | {"transforms": execution.transforms})
        return _open_pool(settings, count, execution.jobs, execution.ray, execution.transforms)


def _open_pool(
    settings: Settings, count: int, jobs: int | None, ray: str | None, transforms: Sequence[Transform]
) -> Pool:
    """Runs with actors use the cluster for them, and keep their learners on this machine."""
    require_cluster_for_actors(settings, ray)
    threads = settings.threads or 1
    if ray:
        cluster = Cluster(ray, settings, transforms)
        if settings.actors:
            # Two learners that each held some of their actors' CPUs would wait for one another for ever.
            most = max(1, int(cluster.cpus // settings.actors))
            if jobs and jobs > most:
                log.warning(f"The cluster has CPUs for the actors of {most} runs, so no more than that run at once.")
            return _local_pool(settings, min(count, most, jobs or 1), transforms)
        most = cluster.places_for(threads)
        has_gpu = settings.device == "gpu"
        if has_gpu:
            if cluster.gpus < 1:
                raise UsageError(f"device is gpu, and the Ray cluster at {ray} offers no GPU. Use device=auto or cpu.")
            most = min(most, int(cluster.gpus))
        return RayPool(cluster, min(count, jobs or most), threads, has_gpu)
    capacity = min(count, jobs or max(1, min(usable_cores() // threads, jobs_with_room())))
    if capacity * threads > usable_cores():
        log.warning(f"{capacity} jobs of {threads} threads each are more than this machine's {usable_cores()} cores.")
    return _local_pool(settings, capacity, transforms)


def _local_pool(settings: Settings, capacity: int, transforms: Sequence[Transform]) -> LocalPool:
    has_gpu = settings.device == "gpu" or (settings.device == "auto" and capacity == 1)
    return LocalPool(capacity, Setup(capacity, has_gpu, script_of(settings, transforms)))
