"""A search for settings: trials on one seed, then the best few again on several."""

import logging
import math
import shutil
import statistics
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tfq.algorithms.conflicts import refuse_conflicts
from tfq.config.settings import Settings
from tfq.evaluation.episodes import episode_seeds
from tfq.experiments.compare.scoring import score
from tfq.experiments.groups import Group, run_all
from tfq.experiments.pools.factory import checked_pool
from tfq.experiments.pools.jobs import Ended, Job, Messages, Pool
from tfq.experiments.tuning.record import RECORD
from tfq.experiments.tuning.search_space import Space
from tfq.experiments.tuning.study import Study
from tfq.policies.export_folder import versions
from tfq.policies.metadata import FILE, Description
from tfq.runs.environments import selection_recipe, training_recipe
from tfq.runs.folder import RunFolder
from tfq.runs.objects import objects_in
from tfq.runs.resolve import changed, to_yaml
from tfq.training.results import Report
from tfq.utils.errors import RunError, UsageError, import_extra
from tfq.utils.files import FolderLock, write_text, writing
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)

_FINAL_EPISODES = 30


class Finalist(NamedTuple):
    trial: int
    changes: dict[str, Any]
    scores: list[float]  # one for each seed that finished
    failures: int

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores or [-math.inf])


@dataclass
class _Running:
    trial: Any
    scores: list[float] = field(default_factory=list)
    is_pruned: bool = False


@dataclass
class Search:
    settings: Settings
    space: Space
    starts_unchanged: bool
    out: Path
    trials: int
    finalists: int
    final_seeds: int
    jobs: int | None
    ray: str | None
    ranking: list[Finalist] = field(default_factory=list)

    def run(self) -> Messages:
        """Continues what `out` holds. At its end, `ranking` is filled and `best.yaml` is written."""
        self._require_fit()
        most_runs = max(self.trials, self.finalists * self.final_seeds)
        with closing(checked_pool(self.settings, most_runs, self.jobs, self.ray)) as pool:
            with writing(self.out):
                self.out.mkdir(parents=True, exist_ok=True)
            with FolderLock(self.out):
                study = Study(self.out, self.settings, self.space, self.starts_unchanged)
                yield from self._run_trials(study, pool)
                # It may have been open in a spreadsheet when the last trial ended, in this sitting or an earlier one.
                study.write_table()
                yield from self._run_final(study.best(self.finalists), pool)

    def _require_fit(self) -> None:
        import_extra("optuna", "tune", "tfq tune")
        if not self.settings.eval_freq:
            raise UsageError("A trial is scored by its evaluations, so eval_freq must be above 0.")
        refuse_conflicts(self.settings, is_tuned=True)
        if not self.space:
            raise UsageError("Every setting of the search is fixed by --set, so there is nothing to tune.")
        if (
            not (self.out / RECORD).exists()
            and self.out.exists()
            and (self.out.is_file() or any(self.out.glob("[!.]*")))
        ):
            raise UsageError(f"{self.out} is neither empty nor a study. Choose another --out.")

    def _run_trials(self, study: Study, pool: Pool) -> Messages:
        running: dict[str, _Running] = {}
        # Where every trial has failed, the cause lay in the environment, and the user may have mended it since.
        scratch, left = self.out.absolute() / ".trials", self.trials - (len(study.finished()) if study.best(1) else 0)
        shutil.rmtree(scratch, ignore_errors=True)
        while left > 0 or running:
            if left > 0 and len(running) < pool.capacity:
                left -= 1
                running |= self._start_trial(study, pool, scratch)
                continue
            job, message = pool.receive()
            each = running[job.name]
            if isinstance(message, Report) and message._score is not None and not each.is_pruned:
                each.scores.append(message._score)
                is_hopeless = study.is_hopeless(each.trial, message.step, each.scores[-1])
                if is_hopeless and message.step < message.total_steps:
                    each.is_pruned = True
                    pool.cancel(job)
            if isinstance(message, Ended):
                log.info(f"{job.name} {study.tell(each.trial, each.scores, each.is_pruned, message.failure)}")
                del running[job.name]
                shutil.rmtree(job.folder, ignore_errors=True)
            yield job, message
        shutil.rmtree(scratch, ignore_errors=True)

    def _start_trial(self, study: Study, pool: Pool, scratch: Path) -> dict[str, _Running]:
        trial, changes = study.ask()
        name = f"trial_{trial.number}"
        try:
            settings = changed(self.settings, changes | {"checkpoint_freq": 0})
        except UsageError as error:
            # Each value is sound alone, and this combination is not.
            log.info(f"{name} {study.tell(trial, [], False, str(error))}")
            return {}
        pool.submit(Job(name, settings, scratch / name, False, self.ray if settings.actors else None))
        return {name: _Running(trial)}

    def _run_final(self, best: dict[int, dict[str, Any]], pool: Pool) -> Messages:
        """On new seeds, since a trial may owe its place to the one seed that all trials share."""
        if not best:
            raise RunError(
                f"No trial ran to its end. {self.out / 'trials.csv'} has the causes. Mend them, and repeat the command."
            )
        seeds = [self.settings.seed + 1 + index for index in range(self.final_seeds)]
        groups = {}
        for trial, changes in best.items():
            path = self.out / "finalists" / f"trial_{trial}"
            groups[trial] = (
                Group(path, objects_in(self.settings))
                if Group.lies_in(path)
                else Group.create(changed(self.settings, changes), seeds, path)
            )
            groups[trial].add_seeds(seeds)
        log.info(f"Running the best {len(best)} again on {len(seeds)} new seeds")
        jobs = [job for trial, group in groups.items() for job in group.jobs_left(self.ray, f"trial_{trial}/")]
        for job, message in run_all(pool, jobs):
            if isinstance(message, Ended) and message.failure:
                log.warning(f"{job.name} failed. {message.failure}")
            yield job, message
        ranking = [self._judged(trial, best[trial], group, seeds) for trial, group in groups.items()]
        self.ranking = sorted(ranking, key=lambda each: (each.failures, -each.mean))
        if not self.ranking[0].scores:
            raise RunError("Every finalist failed on every new seed, so there is no best.yaml.")
        write_text(self.out / "best.yaml", to_yaml(changed(self.settings, self.ranking[0].changes)))

    def _judged(self, trial: int, changes: dict[str, Any], group: Group, seeds: list[int]) -> Finalist:
        runs = [
            run
            for seed, run in zip(group.seeds, group.runs, strict=True)
            if seed in seeds and versions(RunFolder(run).export)
        ]
        return Finalist(trial, changes, [_final_score(group.settings(), run) for run in runs], len(seeds) - len(runs))


def _final_score(settings: Settings, run: Path) -> float:
    if not settings.env:
        newest = max(versions(RunFolder(run).export).items())[1]
        scores = Description.parse((newest / FILE).read_bytes(), str(newest)).scores
        return scores.get("held_out_gain", -scores["held_out_error"])
    recipe = selection_recipe(settings, training_recipe(settings))
    seeds = episode_seeds(settings.seed, Stream.RELEASE, _FINAL_EPISODES)
    return score(run, recipe, seeds, settings.eval_max_steps).mean_return
