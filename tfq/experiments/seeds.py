"""`tfq.train` and `tfq.resume`: one run goes to `training/launch.py`, and a group of seeds to a pool of workers."""

import itertools
import logging
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, overload

from tfq.algorithms.resolve import own_keys, resolve
from tfq.config.settings import Settings
from tfq.core.arguments import MOST_RUNS, Place, path_of, whole
from tfq.core.errors import RunError, UsageError
from tfq.envs.recipe import EnvSource
from tfq.envs.transforms import Transform
from tfq.experiments.following import followed
from tfq.experiments.groups import Group
from tfq.experiments.jobs import Pool, Unstored
from tfq.experiments.pools import checked_pool
from tfq.storage.folder import Run, RunFolder
from tfq.storage.recipes import stored_name
from tfq.training import launch

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Runs:
    """A group's finished runs, by seed."""

    path: Path
    runs: dict[int, Run]

    def __repr__(self) -> str:
        return "\n".join(f"{run.path.name}: {_outcome(run)}" for run in self.runs.values())


def _outcome(run: Run) -> str:
    best = "" if run.best_return is None else f", best evaluation return {run.best_return:.6g}"
    reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
    return f"{run.steps:,} steps{reason}{best}"


@overload
def train(algo: str | None = ..., env: EnvSource | None = ..., *, seeds: Iterable[int], **settings: Any) -> Runs: ...
@overload
def train(algo: str | None = ..., env: EnvSource | None = ..., *, seeds: None = ..., **settings: Any) -> Run: ...
def train(
    algo: str | None = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    seeds: Iterable[int] | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> Run | Runs:
    """Trains, exports, and returns the finished run. With `seeds`, it trains one for each, `jobs` at a time."""
    if seeds is None:
        refuse_jobs(jobs)
        return launch.train(algo, env, out=out, config=config, transforms=transforms, ray=ray, **settings)
    progress = settings.pop("progress", True)
    resolved, keys = settings_of(algo, env, config, settings)
    return Sitting.begin(resolved, keys, seeds, out, jobs, ray, Unstored.of(env, transforms)).complete(progress)


def resume(
    run: Place,
    *,
    steps: int | None = None,
    env: EnvSource | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    jobs: int | None = None,
    **others: Any,
) -> Run | Runs:
    """Continues a run, or what is left of a group, to its end or to a new total of `steps`.

    Functions are not stored, so `transforms` has to be given again, and so does an `env` without an importable name.
    Another `env` with the same spaces moves a single run there.
    """
    path = path_of(run, "run")
    if not Group.lies_in(path):
        refuse_jobs(jobs)
        return launch.resume(path, steps=steps, env=env, transforms=transforms, ray=ray, **others)
    progress = others.pop("progress", True)
    if others:
        raise UsageError(f"A group is resumed without {', '.join(others)}.")
    group = Group(path)
    sitting = Sitting.reopen(group, steps, jobs, ray, Unstored.of(env, transforms))
    return sitting.complete(progress) if sitting else _runs_of(group)


def settings_of(
    algo: str | None, env: EnvSource | None, config: str | Path | None, given: dict[str, Any]
) -> tuple[Settings, set[str]]:
    """What a call's arguments say, and the keys that the call itself sets."""
    named = {"algo": algo, "env": None if env is None else stored_name(env)}
    overrides = {key: value for key, value in named.items() if value} | given
    return resolve(overrides, config), own_keys(overrides)


def refuse_jobs(jobs: int | None) -> None:
    if jobs is not None:
        raise UsageError("--jobs says how many seeds run at once, and this is one run. A group is made with --seeds.")


@dataclass
class Sitting:
    """A group that is ready to be trained to its end."""

    group: Group
    pool: Pool
    ray: str | None
    unstored: Unstored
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
        unstored: Unstored,
    ) -> Self:
        if "seed" in keys:
            raise UsageError("--seeds and --seed both give the seed. Keep one.")
        seeds = _checked_seeds(seeds)
        pool = checked_pool(settings, len(seeds), jobs, ray, unstored)
        return cls(Group.create(settings, seeds, out), pool, ray, unstored)

    @classmethod
    def reopen(cls, group: Group, steps: Any, jobs: int | None, ray: str | None, unstored: Unstored) -> Self | None:
        """None if the group has nothing left to do."""
        group.require_same(unstored)
        left = len(group.jobs_left(ray) if steps is None else group.seeds)
        if not left:
            return None
        return cls(group, checked_pool(group.settings(), left, jobs, ray, unstored, is_new=False), ray, unstored, steps)

    def run(self, again: str, progress: bool) -> Runs:
        """Returns the seeds that have not failed. `again` says how to go on."""
        messages = self.group.train(self.pool, self.ray, self.steps, self.unstored)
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
        runs = self.run(again, progress)
        # Python shows no INFO records unless it is asked to.
        self.require_success(again, with_cause=True)
        return runs


def _runs_of(group: Group, without: Container[str] = ()) -> Runs:
    paths = dict(zip(group.seeds, group.runs, strict=True))
    return Runs(group.path, {seed: RunFolder(path).run() for seed, path in paths.items() if path.name not in without})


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
