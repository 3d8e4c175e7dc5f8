"""Training a group of seeds to its end in a pool of workers."""

import itertools
import logging
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from tfq.config.settings import Settings
from tfq.experiments.execution import MOST_RUNS, Execution
from tfq.experiments.groups import Group
from tfq.experiments.pools.factory import checked_pool
from tfq.experiments.pools.jobs import Pool
from tfq.experiments.pools.progress import watch_jobs
from tfq.runs.folder import Run, RunFolder
from tfq.training.results import TrainedRun
from tfq.utils.arguments import Expected, check_argument
from tfq.utils.errors import RunError, UsageError
from tfq.utils.text import shell_path

log = logging.getLogger(__name__)

_Seed = Annotated[int, Interval(ge=0, lt=10**18), Expected("a whole number from 0, of at most 18 digits")]


@dataclass(frozen=True, repr=False)
class Runs:
    """A finished group of seeds, as `train` and `resume` return it. `compare`, `plot` and `resume` take it.

    Attributes:
        path: The group's folder.
        runs: Each finished run, by its seed.
        objects: The Python objects among its settings that have no importable name, by key.
        was_finished: Whether `resume` found nothing left to do.
    """

    path: Path
    runs: dict[int, TrainedRun]
    objects: Mapping[str, Any] = field(compare=False)
    was_finished: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        return "\n".join(f"{run.path.name}: {_outcome(run)}" for run in self.runs.values())


class SeedsFailed(RunError):
    """Some seeds of a group have failed. `finished` holds the others."""

    finished: Runs


def train_seeds(settings: Settings, seeds: list[int], out: str | Path | None, execution: Execution) -> Runs:
    pool = checked_pool(settings, len(seeds), execution)
    return _train_to_end(Group.create(settings, seeds, out), pool, execution)


def resume_seeds(group: Group, steps: int | None, given: Mapping[str, Any], execution: Execution) -> Runs:
    """Finishes what is left of a group. `given` holds the objects that its `config.yaml` cannot."""
    group.restore_objects(given, execution.transforms)
    left = len(group.jobs_left(execution.ray) if steps is None else group.seeds)
    if not left:
        return Runs(group.path, _finished_runs(group), group.objects, was_finished=True)
    return _train_to_end(group, checked_pool(group.settings(), left, execution, is_new=False), execution, steps)


def _train_to_end(group: Group, pool: Pool, execution: Execution, steps: int | None = None) -> Runs:
    settings = group.settings()
    log.info(f"Training {settings.algo} on {settings.subject} in {group.given_path}, {pool.capacity} at a time")
    command = f"tfq resume {shell_path(group.given_path)}" + (f" --ray {execution.ray}" if execution.ray else "")
    messages = group.train(pool, execution.ray, steps, execution.transforms)
    failures = {}
    for job, failure in watch_jobs(messages, f"Continue with: {command}", execution.shows_progress):
        if failure:
            failures[job.name] = failure
        log.info(f"{job.name} failed. {failure}" if failure else f"{job.name} finished")
    runs = Runs(group.path, _finished_runs(group, failures), group.objects)
    if not failures:
        return runs
    count = f"{len(failures)} of {len(group.seeds)} seeds failed: {', '.join(failures)}"
    name, failure = next(iter(failures.items()))
    # The cause has been logged too, but Python shows no INFO records unless it is asked to.
    error = SeedsFailed(f"{count}. Mend the cause, then: {command}\n{name}: {failure}")
    error.finished = runs
    raise error


def _finished_runs(group: Group, failed: Container[str] = ()) -> dict[int, TrainedRun]:
    settings = group.settings()
    paths = zip(group.seeds, group.runs, strict=True)
    return {seed: TrainedRun.of(RunFolder(path), settings) for seed, path in paths if path.name not in failed}


def _outcome(run: Run) -> str:
    best = "" if run.best_return is None else f", best evaluation return {run.best_return:.6g}"
    reason = "" if run.stopped_by == "steps" else f", stopped by {run.stopped_by}"
    return f"{run.steps:,} steps{reason}{best}"


def checked_seeds(given: Iterable[int]) -> list[int]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UsageError(f"seeds must list the seeds, such as [0, 1, 2] or range(5), not {given!r:.80}.")
    seeds = [check_argument(seed, "A seed", _Seed) for seed in itertools.islice(given, MOST_RUNS + 1)]
    if not seeds:
        raise UsageError("seeds is empty.")
    if len(seeds) > MOST_RUNS:
        raise UsageError(f"--seeds names over {MOST_RUNS:,} seeds, which is the limit.")
    if len(set(seeds)) < len(seeds):
        twice = Counter(seeds).most_common(1)[0][0]
        raise UsageError(f"--seeds names {twice} twice, which would give the same run twice.")
    return seeds
