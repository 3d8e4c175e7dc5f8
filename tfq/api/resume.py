"""`tfq.resume`: continuing a run, or what is left of a group."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfq.api.train import _complete, refuse_jobs
from tfq.envs.factory import EnvSource
from tfq.envs.transforms import Transform
from tfq.experiments.groups import Group
from tfq.experiments.seeds import Runs, Sitting, _runs_of
from tfq.runs.folder import RunFolder
from tfq.runs.objects import objects_held_by, restored
from tfq.training.launch import reopen
from tfq.training.results import TrainedRun
from tfq.utils.arguments import Place, path_of

if TYPE_CHECKING:
    pass


log = logging.getLogger(__name__)


def resume(
    run: Place,
    *,
    steps: int | None = None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    jobs: int | None = None,
    progress: bool = True,
    **objects: Any,
) -> TrainedRun | Runs:
    """Continues a run, or what is left of a group, to its end or to a new total of `steps`.

    Objects are not stored, so `transforms` has to be given again. So does each setting that was an object without an
    importable name, such as `encoder=`, unless `run` is what `train` returned. Another `env` with the same spaces
    moves a single run there.
    """
    path, at_hand = path_of(run, "run"), objects_held_by(run)
    if Group.lies_in(path):
        group = Group(path, at_hand)
        sitting = Sitting.reopen(group, steps, jobs, ray, objects | {"env": env}, transforms)
        return sitting.complete(progress) if sitting else _runs_of(group)
    refuse_jobs(jobs)
    if training := reopen(path, steps, env, transforms, ray, objects, at_hand):
        return _complete(training, progress)
    folder = RunFolder(path)
    return TrainedRun.of(folder, restored(folder.config, "tfq.resume", objects, at_hand))
