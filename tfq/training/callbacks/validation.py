"""Choosing the best policy without an environment, on the episodes that were held out of the log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from tfq.algorithms.learner import LogLearner
from tfq.config.groups import LogSettings
from tfq.datasets.splits import held_out_part
from tfq.evaluation.ope.log_model import LogModel, affordable_part
from tfq.evaluation.ope.verdict import LogVerdict, verdict_from
from tfq.evaluation.score import Score
from tfq.nn.runtime.global_settings import default_settings
from tfq.policies.batches import row_pieces
from tfq.policies.policy import InferencePolicy
from tfq.replay.offline import LogMemory
from tfq.runs.state import SelectionState, Snapshot
from tfq.training.callbacks.best_policy import BestPolicyCallback, name_of_best
from tfq.training.callbacks.logger import MetricsLogger
from tfq.training.loop import Loop
from tfq.training.results import HELD_OUT_ERROR, HELD_OUT_GAIN, Report
from tfq.utils.errors import UsageError


class ValidationCallback(BestPolicyCallback):
    """The best policy has the highest estimated return. One that only imitates is the one that imitates best.

    The TD error is logged, and never chooses: it often falls while the policy gets worse.
    """

    def __init__(self, settings: LogSettings, loop: Loop, logger: MetricsLogger, state: SelectionState | None) -> None:
        super().__init__(loop, settings.eval_freq, bool(settings.init), state)
        assert isinstance(loop.learner, LogLearner) and isinstance(loop.memory, LogMemory)
        self._settings, self._learner, self._memory, self._logger = settings, loop.learner, loop.memory, logger
        self._by_value = not loop.learner.imitates
        self._is_best_confirmed = False
        # A run that is given more steps goes on.
        self._stalled_within = state.get("stalled_within") if state else None
        if settings.eval_freq and not len(self._memory.held_out.rows):
            raise UsageError(f"{settings.data} has too few steps to hold any out. Set eval_freq=0.")

    @property
    def has_stalled(self) -> bool:
        return self._stalled_within == self._settings.steps

    @default_settings()
    def verdict(self, exported: Snapshot, live: InferencePolicy) -> LogVerdict:
        log = self._memory.logged.log
        if not (log.has_rewards and self._settings.held_out) or log.spec.agents:
            return super().verdict(exported, live)
        assert live.description
        scores = exported.get("held_out")
        if scores and "contenders" in scores:
            live.description.scores["held_out_steps"] = scores["steps"]
            live.description.scores["held_out_contenders"] = scores["contenders"]
        with self._loaded(exported):
            return verdict_from(log, live, self._settings.held_out, self._settings.against)

    @contextmanager
    def _loaded(self, snapshot: Snapshot) -> Iterator[None]:
        current = self._loop.snapshot()
        try:
            self._loop.policy.load(snapshot)
            yield
        finally:
            self._loop.policy.load(current)

    def state(self) -> SelectionState:
        return {**super().state(), "imitates": not self._by_value, "stalled_within": self._stalled_within}

    def score_of(self, policy: Snapshot) -> Score:
        scores = policy["held_out"]
        return Score.held_out(scores["error"], scores.get("gain") if self._by_value else None)

    def describe(self, best: Snapshot) -> str:
        how = "by its estimated return" if self._by_value else "as the closest imitation"
        chosen = f"update {best['step']:,}, chosen {how} on {best['held_out']['steps']:,} held-out steps"
        return f"{name_of_best(best['step'])} ({chosen})"

    @default_settings()
    def _report(self) -> Report:
        started, snapshot, settings = time.monotonic(), self._loop.snapshot(), self._settings
        scores = snapshot["held_out"] = {"error": self._error(), "steps": len(self._memory.held_out.rows)}
        scalars = {HELD_OUT_ERROR: scores["error"]}
        if settings.uses_rewards:
            scalars[HELD_OUT_GAIN] = scores["gain"] = self._gain()
        self._confirm_best()
        self._note(scores["gain" if self._by_value else "error"])
        self._keep_if_best(snapshot)
        assert self.best
        if (contenders := settings.competing_runs * (len(self.history) if self._by_value else 1)) > 1:
            self.best["held_out"]["contenders"] = contenders
        if self._has_run_out_of_patience():
            self._stalled_within = settings.steps
        self._logger.evaluation_seconds += time.monotonic() - started
        return self._logger.report(scalars, Score.held_out(scores["error"], scores.get("gain")))

    def _has_run_out_of_patience(self) -> bool:
        """A tie is no improvement, though it goes to the later policy."""
        scores = np.array([row[1] for row in self.history]) * (1 if self._by_value else -1)
        since, patience = len(scores) - 1 - int(scores.argmax()), self._settings.patience
        return bool(patience and since and since % patience == 0) and self._loop.step < self._settings.steps

    def _confirm_best(self) -> None:
        """An earlier release may have estimated the gain of the best policy so far in another way."""
        if self.best and self._by_value and not self._is_best_confirmed:
            with self._loaded(self.best):
                self.best["held_out"]["gain"] = self._gain()
        self._is_best_confirmed = True

    def _error(self) -> float:
        steps, scale, errors = self._memory.held_out, self._memory.reward_scale, []
        for batch in map(steps.at, steps.pieces()):
            scaled = batch._replace(reward=scale.units.for_learner(batch.reward, batch.discount))
            errors.append(self._learner.held_out_errors(scaled, np.asarray(self._learner.targets(scaled))))
        mean = float(np.concatenate(errors).mean(dtype=np.float64))
        return mean**0.5 * scale.value if self._by_value else mean

    @cached_property
    def _model(self) -> LogModel:
        logged = self._memory.logged
        held_out = held_out_part(replace(logged.log, reward=logged.rewards), self._settings.held_out_share)
        return LogModel(affordable_part(held_out), self._settings.gamma)

    def _gain(self) -> float:
        policy, log, choices = self._loop.policy, self._model.log, []
        for rows in row_pieces(len(log.reward), policy.spec.observations.leaves):
            decision = policy.decide(log.observe(rows, policy.spec), None, np.zeros(len(rows), bool))
            choices.append(policy.spec.actions.to_choice(policy.to_env(np.asarray(decision.distribution.greedy()))))
        return self._model.gain(np.concatenate(choices)).estimate
