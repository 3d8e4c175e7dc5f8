"""`tfq.resume`: continuing a run, or what is left of a group."""

from collections.abc import Sequence
from typing import Any

from tfq.envs.factory import EnvSource
from tfq.envs.transforms import Transform
from tfq.experiments.automatic.folder import AutomaticFolder
from tfq.experiments.automatic.run import resume_automatic
from tfq.experiments.execution import Execution, Progress
from tfq.experiments.groups import Group
from tfq.experiments.seeds import Runs, resume_seeds
from tfq.experiments.single import resume_single
from tfq.runs.objects import objects_held_by
from tfq.training.results import TrainedRun
from tfq.utils.arguments import Count, Place, checked, path_of


@checked
def resume(
    run: Place,
    *,
    steps: int | None = None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    jobs: Count | None = None,
    progress: Progress = True,
    **objects: Any,
) -> TrainedRun | Runs:
    """Continues a run exactly where it stopped, or finishes what is left of a group.

    Args:
        run: The folder of a run or of a group, or what `train` returned.
        steps: A new total, which extends the run.
        env: The run's environment, if it had no importable name. Another one with the same spaces moves a single
            run there.
        transforms: The transforms that the run began with, since no run stores them.
        ray: The address of a running Ray cluster, for a group or for a run with `actors`.
        jobs: How many seeds of a group train at once. By default, there is one for each core.
        progress: Whether to show progress, as in `train`.
        **objects: Each setting that was an object without an importable name, such as `encoder=`, unless `run` is
            what `train` returned. `data` and `outcomes` say where a table is now.

    Returns:
        What `train` returns. If nothing was left to do, its `was_finished` is true.
    """
    path = path_of(run, "run")
    at_hand = objects_held_by(run)
    execution = Execution(jobs, ray, transforms, progress)
    if Group.exists_at(path):
        return resume_seeds(Group(path, at_hand), steps, objects | {"env": env}, execution)
    if AutomaticFolder.is_unfinished(path):
        return resume_automatic(path, steps, objects | {"env": env}, at_hand, execution)
    return resume_single(path, steps, env, objects, at_hand, execution)
