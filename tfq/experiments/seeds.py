"""Training a group of seeds to its end in a pool of workers."""

import itertools
import logging
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tfq.config.settings import Settings
from tfq.envs.transforms import Transform
from tfq.experiments.groups import Group
from tfq.experiments.pools.factory import checked_pool
from tfq.experiments.pools.jobs import Pool
from tfq.experiments.pools.progress import followed
from tfq.runs.folder import Run, RunFolder
from tfq.training.progress import is_watched
from tfq.training.results import TrainedRun
from tfq.utils.arguments import MOST_RUNS, whole
from tfq.utils.errors import RunError, UsageError

if TYPE_CHECKING:
    pass


log = logging.getLogger(__name__)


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
