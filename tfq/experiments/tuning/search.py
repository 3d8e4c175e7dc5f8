"""A search for settings: trials on one seed, then the best few again on several."""

import logging
import math
import shutil
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tfq.config.settings import Settings
from tfq.evaluation.episodes import episode_seeds
from tfq.evaluation.score import Score
from tfq.experiments.compare.scoring import evaluate_run
from tfq.experiments.execution import Execution
from tfq.experiments.groups import Group, run_all
from tfq.experiments.pools.factory import checked_pool
from tfq.experiments.pools.jobs import Ended, Job, Messages, Pool
from tfq.experiments.pools.progress import watch_jobs
from tfq.experiments.tuning.record import RECORD, continued
from tfq.experiments.tuning.results import BEST_SETTINGS, Finalist, Tuning
from tfq.experiments.tuning.search_space import Space, built_in_space, read_space
from tfq.experiments.tuning.study import Study
from tfq.policies.export_folder import versions
from tfq.policies.metadata import FILE, Description
from tfq.runs.environments import selection_recipe, stored_name, training_recipe
from tfq.runs.folder import RunFolder
from tfq.runs.objects import objects_in
from tfq.runs.resolve import Request, changed, to_yaml
from tfq.training.results import Report
from tfq.utils.errors import RunError, UsageError, import_extra
from tfq.utils.files import FolderLock, write_text, writing
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)

_FINAL_EPISODES = 30


class Plan(NamedTuple):
    trials: int
    finalists: int
    final_seeds: int


def search(request: Request, space_file: Path | None, out: Path, plan: Plan, execution: Execution) -> Tuning:
    """Runs a study, or continues the one that `out` holds."""
    settings, fixed, in_file = request
    if settings.enforced_eval_share:
        if "eval_share" in fixed:
            raise UsageError("Trials are compared at the same steps, so eval_share cannot leave evaluations out.")
        settings = changed(settings, {"eval_share": None})
    settings = continued(out, settings, fixed | in_file)
    space = read_space(space_file, settings, fixed) if space_file else built_in_space(settings, fixed)
    # An environment may change the working folder.
    out = out.absolute()
    study = _Search(settings, space, space_file is None, out, plan, execution)
    for _ in watch_jobs(study.run(), "The same command continues the study.", execution.shows_progress):
        pass
    if not settings.env:
        return Tuning(out, study.ranking, "", {})
    recipe = selection_recipe(settings, training_recipe(settings))
    return Tuning(out, study.ranking, stored_name(recipe.env), recipe.kwargs)


@dataclass
class _Running:
    trial: Any
    scores: list[Score] = field(default_factory=list)
    is_pruned: bool = False


@dataclass
class _Search:
    settings: Settings
    space: Space
    starts_unchanged: bool
    out: Path
    plan: Plan
    execution: Execution
    ranking: list[Finalist] = field(default_factory=list)

    def run(self) -> Messages:
        """Continues what `out` holds. At its end, `ranking` is filled and `best.yaml` is written."""
        self._require_fit()
        most_runs = max(self.plan.trials, self.plan.finalists * self.plan.final_seeds)
        with closing(checked_pool(self.settings, most_runs, self.execution)) as pool:
            with writing(self.out):
                self.out.mkdir(parents=True, exist_ok=True)
            with FolderLock(self.out):
                study = Study(self.out, self.settings, self.space, self.starts_unchanged)
                yield from self._run_trials(study, pool)
                # A spreadsheet may have had it open when the last trial ended, also before a restart.
                study.write_table()
                yield from self._run_final(study.best(self.plan.finalists), pool)

    def _require_fit(self) -> None:
        import_extra("optuna", "tune", "tfq tune")
        if not self.settings.eval_freq:
            raise UsageError("A trial is scored by its evaluations, so eval_freq must be above 0.")
        if not self.space:
            raise UsageError("Every setting of the search is fixed by --set, so there is nothing to tune.")
        is_used = self.out.is_file() or any(self.out.glob("[!.]*"))
        if is_used and not (self.out / RECORD).exists():
            raise UsageError(f"{self.out} is neither empty nor a study. Choose another --out.")

    def _run_trials(self, study: Study, pool: Pool) -> Messages:
        running: dict[str, _Running] = {}
        # Where every trial has failed, the cause lay in the environment, and the user may have mended it since.
        left = self.plan.trials - (len(study.finished()) if study.best(1) else 0)
        scratch = self.out / ".trials"
        shutil.rmtree(scratch, ignore_errors=True)
        while left > 0 or running:
            if left > 0 and len(running) < pool.capacity:
                left -= 1
                running |= self._start_trial(study, pool, scratch)
                continue
            job, message = pool.receive()
            each = running[job.name]
            if isinstance(message, Report) and message.score is not None and not each.is_pruned:
                each.scores.append(message.score)
                if study.is_hopeless(each.trial, message.step, message.score) and message.step < message.total_steps:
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
        pool.submit(Job(name, settings, scratch / name, False, self.execution.ray if settings.actors else None))
        return {name: _Running(trial)}

    def _run_final(self, best: dict[int, dict[str, Any]], pool: Pool) -> Messages:
        """Runs the best on new seeds, since a trial may owe its place to the one seed that all trials share."""
        if not best:
            raise RunError(
                f"No trial ran to its end. {self.out / 'trials.csv'} has the causes. Mend them, and repeat the command."
            )
        seeds = [self.settings.seed + 1 + index for index in range(self.plan.final_seeds)]
        groups = {}
        for trial, changes in best.items():
            path = self.out / "finalists" / f"trial_{trial}"
            groups[trial] = (
                Group(path, objects_in(self.settings))
                if Group.exists_at(path)
                else Group.create(changed(self.settings, changes), seeds, path)
            )
            groups[trial].add_seeds(seeds)
        log.info(f"Running the best {len(best)} again on {len(seeds)} new seeds")
        jobs = [
            job for trial, group in groups.items() for job in group.jobs_left(self.execution.ray, f"trial_{trial}/")
        ]
        for job, message in run_all(pool, jobs):
            if isinstance(message, Ended) and message.failure:
                log.warning(f"{job.name} failed. {message.failure}")
            yield job, message
        finalists = [_finalist(trial, best[trial], group, seeds) for trial, group in groups.items()]
        self.ranking = sorted(finalists, key=_merit, reverse=True)
        winner = self.ranking[0]
        if winner.score is None:
            raise RunError("Every finalist failed on every new seed, so there is no best.yaml.")
        if not winner.score.keeps_limit:
            log.warning(f"On fresh episodes, the winner scores {winner.score}. Train it for longer.")
        write_text(self.out / BEST_SETTINGS, to_yaml(changed(self.settings, winner.changes)))


def _finalist(trial: int, changes: dict[str, Any], group: Group, seeds: list[int]) -> Finalist:
    runs = [run for seed, run in zip(group.seeds, group.runs, strict=True) if seed in seeds]
    scores = [score_export(group.settings(), run) for run in runs if versions(RunFolder(run).export)]
    values = [each.value for each in scores]
    return Finalist(trial, changes, values, len(seeds) - len(scores), Score.mean(scores) if scores else None)


def _merit(finalist: Finalist) -> tuple[int, float]:
    """A finalist with a failed seed ranks below those with none."""
    return -finalist.failures, finalist.score.rank if finalist.score else -math.inf


def score_export(settings: Settings, run: Path) -> Score:
    """Scores a run's newest export on fresh episodes, or without an environment on its held-out ones."""
    if not settings.env:
        newest = max(versions(RunFolder(run).export).items())[1]
        scores = Description.parse((newest / FILE).read_bytes(), str(newest)).scores
        return Score.held_out(scores["held_out_error"], scores.get("held_out_gain"))
    recipe = selection_recipe(settings, training_recipe(settings))
    seeds = episode_seeds(settings.seed, Stream.RELEASE, _FINAL_EPISODES)
    return evaluate_run(run, recipe, seeds, settings.eval_max_steps, budget=settings.enforced_budget).score
