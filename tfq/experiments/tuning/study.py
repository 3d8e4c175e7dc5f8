"""The trials of a search: Optuna's study, kept in a journal of JSON lines that survives a kill."""

import csv
import io
import warnings
from pathlib import Path
from typing import Any

from tfq.config.settings import Settings
from tfq.evaluation.score import Score
from tfq.experiments.tuning.record import require_same_search
from tfq.experiments.tuning.search_space import Space
from tfq.runs.monitor import warn_if_unwritable
from tfq.utils.errors import import_extra
from tfq.utils.files import write_text

_CHANGES, _FAILURE, _SCORE = "changes", "failure", "score"
_TRIALS_BEFORE_PRUNING = 4


class _HeldAlready:
    """The study's folder is locked as a whole. Optuna's own lock file would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        """There is nothing to give back."""


class Study:
    """Needs its folder locked. With `starts_unchanged`, the first trial runs the settings as they are."""

    def __init__(self, folder: Path, settings: Settings, space: Space, starts_unchanged: bool) -> None:
        self._optuna = optuna = import_extra("optuna", "tune", "tfq tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._folder, self._settings, self._space, self._starts_unchanged = folder, settings, space, starts_unchanged
        require_same_search(folder, settings, space)
        journal = folder / "journal.log"
        if journal.exists():
            # A kill may have cut the last line short, and the next would be joined to it.
            with journal.open("r+b") as file:
                file.truncate(file.read().rfind(b"\n") + 1)
        backend = optuna.storages.journal.JournalFileBackend(str(journal), _HeldAlready())
        self._study = optuna.create_study(
            storage=optuna.storages.JournalStorage(backend),
            study_name="tfq",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, settings.steps // settings.eval_freq // 3),
        )
        self._state = optuna.trial.TrialState
        for trial in self._study.get_trials(states=[self._state.RUNNING]):
            self._study.enqueue_trial(
                trial.params, {_CHANGES: trial.user_attrs[_CHANGES]} if _CHANGES in trial.user_attrs else {}
            )
            self._study.tell(trial.number, state=self._state.FAIL)

    def finished(self) -> list[Any]:
        """Returns the trials that have ended, without those that a kill cut off, which are run again."""
        trials = self._study.get_trials(deepcopy=False)
        return [
            each
            for each in trials
            if each.state in (self._state.COMPLETE, self._state.PRUNED) or _FAILURE in each.user_attrs
        ]

    def ask(self) -> tuple[Any, dict[str, Any]]:
        """Returns a new trial, and its changes to the settings."""
        # A seed for each trial, or a study that is reopened would draw its first trials again.
        seed = (self._settings.seed * 1_000_003 + len(self._study.get_trials(deepcopy=False))) % 2**32
        with warnings.catch_warnings(action="ignore"):
            self._study.sampler = self._optuna.samplers.TPESampler(seed=seed, n_startup_trials=8, constant_liar=True)
            trial = self._study.ask()
        if trial.user_attrs.get(_CHANGES) == {} or (self._starts_unchanged and trial.number == 0):
            changes = {}
        else:
            changes = {key: each.suggest(trial, key) for key, each in self._space.items()}
        trial.set_user_attr(_CHANGES, changes)
        return trial, changes

    def is_hopeless(self, trial: Any, step: int, score: Score) -> bool:
        """Notes an evaluation. True if the trial's best so far is below the median of others at this point."""
        with warnings.catch_warnings(action="ignore"):
            trial.report(score.rank, step // self._settings.eval_freq)
        trial.set_user_attr(_SCORE, [score.value, score.cost])
        return bool(trial.should_prune())

    def tell(self, trial: Any, scores: list[Score], pruned: bool, failure: str | None) -> str:
        """Returns the outcome in words."""
        if pruned:
            self._study.tell(trial, state=self._state.PRUNED)
        elif failure:
            trial.set_user_attr(_FAILURE, failure)
            self._study.tell(trial, state=self._state.FAIL)
        else:
            score = trial_score(scores)
            trial.set_user_attr(_SCORE, [score.value, score.cost])
            self._study.tell(trial, score.rank)
        self.write_table()
        return "pruned" if pruned else f"failed. {failure}" if failure else f"scored {score}"

    def best(self, count: int) -> dict[int, dict[str, Any]]:
        """Returns the changes of the best trials that differ from one another, by trial number."""
        best: dict[int, dict[str, Any]] = {}
        for trial in sorted(self._study.get_trials(states=[self._state.COMPLETE]), key=lambda each: -each.value):
            if len(best) < count and trial.user_attrs[_CHANGES] not in best.values():
                best[trial.number] = trial.user_attrs[_CHANGES]
        return best

    def write_table(self) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        has_costs = bool(self._settings.enforced_budget)
        table.writerow(["trial", "state", "score", *["cost"] * has_costs, *self._space, "failure"])
        for trial in self.finished():
            values = dict(self._settings) | trial.user_attrs[_CHANGES]
            failure = trial.user_attrs.get(_FAILURE, " ").splitlines()[-1].strip()
            state = "failed" if failure else trial.state.name.lower()
            # Optuna's value is the score's rank, which is the score itself unless that breaks a limit.
            score = trial.user_attrs.get(_SCORE, [None, None]) if has_costs else [trial.value]
            table.writerow(map(_cell, [trial.number, state, *score, *(values[key] for key in self._space), failure]))
        with warn_if_unwritable(path := self._folder / "trials.csv"):
            write_text(path, text.getvalue())


def trial_score(evaluations: list[Score]) -> Score:
    """Returns the mean of the later half. The best alone would reward luck, and not a quick learner.

    Only a policy that keeps `cost_limit` is ever exported, so the others count only where there is none.
    """
    later = evaluations[len(evaluations) // 2 :]
    return Score.mean([each for each in later if each.keeps_limit] or later)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
