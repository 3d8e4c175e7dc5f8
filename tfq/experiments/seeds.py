"""`tfq.train` and `tfq.resume`: one run in this process, or a group of seeds in a pool of workers."""

import itertools
import logging
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from tfq.config.settings import Settings
from tfq.core.arguments import MOST_RUNS, Place, path_of, whole
from tfq.core.errors import RunError, UsageError
from tfq.envs.recipe import EnvSource
from tfq.envs.transforms import Transform
from tfq.experiments.following import followed
from tfq.experiments.groups import Group
from tfq.experiments.jobs import Pool
from tfq.experiments.pools import checked_pool
from tfq.storage.folder import Run, RunFolder
from tfq.storage.objects import objects_held_by, restored
from tfq.training.launch import begin, reopen, request_for
from tfq.training.progress import Display, is_watched
from tfq.training.trained import TrainedRun

if TYPE_CHECKING:
    from tfq.training.training import Training

log = logging.getLogger(__name__)

Algo = str | type | None


@dataclass(frozen=True, repr=False)
class Runs:
    """A group's finished runs, by seed."""

    path: Path
    runs: dict[int, TrainedRun]
    _objects: Mapping[str, Any] = field(compare=False)

    def __repr__(self) -> str:
        return "\n".join(f"{run.path.name}: {_outcome(run)}" for run in self.runs.values())


def _outcome(run: Run) -> str:
    best = "" if run.best_return is None else f", best evaluation return {run.best_return:.6g}"
    reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
    return f"{run.steps:,} steps{reason}{best}"


@overload
def train(algo: Algo = ..., env: EnvSource | None = ..., *, seeds: Iterable[int], **settings: Any) -> Runs: ...
@overload
def train(algo: Algo = ..., env: EnvSource | None = ..., *, seeds: None = ..., **settings: Any) -> TrainedRun: ...
def train(
    algo: Algo = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    seeds: Iterable[int] | None = None,
    jobs: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> TrainedRun | Runs:
    """Trains, exports, and returns the finished run. With `seeds`, it trains one for each, `jobs` at a time.

    `algo` is a name or a class. `env` is an id, an environment, or a function that makes one.
    """
    resolved, keys, _ = request_for(algo, env, config, settings)
    if seeds is None:
        refuse_jobs(jobs)
        return _complete(begin(resolved, out, transforms, ray), progress)
    return Sitting.begin(resolved, keys, seeds, out, jobs, ray, transforms).complete(progress)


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


def _complete(training: "Training", progress: bool) -> TrainedRun:
    with training:
        with Display() if progress and is_watched() else nullcontext() as display:
            for report in training:
                if display:
                    display.show(report)
        return training.finish()


def refuse_jobs(jobs: int | None) -> None:
    if jobs is not None:
        raise UsageError("--jobs says how many seeds run at once, and this is one run. A group is made with --seeds.")


@dataclass
class Sitting:
    """A group that is ready to be trained to its end."""

    group: Group
    pool: Pool
    ray: str | None
    transforms: Sequence[Transform]
    steps: Any = None
    failed: dict[str, str] = field(default_factory=dict)  # the cause, by the seed's folder

    @classmethod
    def begin(
        cls,
        settings: Settings,
        keys: set[str],
        seeds: Iterable[int],
        out: str | Path | None,
        jobs: int | None,
        ray: str | None,
        transforms: Sequence[Transform] = (),
    ) -> Self:
        if "seed" in keys:
            raise UsageError("--seeds and --seed both give the seed. Keep one.")
        seeds = _checked_seeds(seeds)
        pool = checked_pool(settings, len(seeds), jobs, ray, transforms)
        return cls(Group.create(settings, seeds, out), pool, ray, transforms)

    @classmethod
    def reopen(
        cls,
        group: Group,
        steps: Any,
        jobs: int | None,
        ray: str | None,
        objects: Mapping[str, Any],
        transforms: Sequence[Transform] = (),
    ) -> Self | None:
        """None if the group has nothing left to do."""
        group.take_again(objects, transforms)
        left = len(group.jobs_left(ray) if steps is None else group.seeds)
        if not left:
            return None
        pool = checked_pool(group.settings(), left, jobs, ray, transforms, is_new=False)
        return cls(group, pool, ray, transforms, steps)

    def run(self, again: str, progress: bool) -> Runs:
        """Returns the seeds that have not failed. `again` says how to go on."""
        messages = self.group.train(self.pool, self.ray, self.steps, self.transforms)
        for job, failure in followed(messages, f"Continue with: {again}", progress):
            self.failed |= {job.name: failure} if failure else {}
            log.info(f"{job.name} failed. {failure}" if failure else f"{job.name} finished")
        return _runs_of(self.group, self.failed)

    def require_success(self, again: str, with_cause: bool = False) -> None:
        for name, failure in self.failed.items():
            count = f"{len(self.failed)} of {len(self.group.seeds)} seeds failed: {', '.join(self.failed)}"
            raise RunError(f"{count}. Mend the cause, then: {again}" + f"\n{name}: {failure}" * with_cause)

    def complete(self, progress: bool) -> Runs:
        again = f"tfq.resume({str(self.group.given_path)!r}" + (f", ray={self.ray!r})" if self.ray else ")")
        runs = self.run(again, progress and is_watched())
        # Python shows no INFO records unless it is asked to.
        self.require_success(again, with_cause=True)
        return runs


def _runs_of(group: Group, without: Container[str] = ()) -> Runs:
    paths = dict(zip(group.seeds, group.runs, strict=True))
    settings = group.settings()
    runs = {seed: TrainedRun.of(RunFolder(path), settings) for seed, path in paths.items() if path.name not in without}
    return Runs(group.path, runs, group.objects)


def _checked_seeds(given: Iterable[int]) -> list[int]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UsageError(f"seeds must list the seeds, such as [0, 1, 2] or range(5), not {given!r:.80}.")
    seeds = [whole(seed, "A seed", 0, 10**18 - 1) for seed in itertools.islice(given, MOST_RUNS + 1)]
    if not seeds:
        raise UsageError("seeds is empty.")
    if len(seeds) > MOST_RUNS:
        raise UsageError(f"--seeds names over {MOST_RUNS:,} seeds, which is the limit.")
    if len(set(seeds)) < len(seeds):
        twice = Counter(seeds).most_common(1)[0][0]
        raise UsageError(f"--seeds names {twice} twice, which would give the same run twice.")
    return seeds
