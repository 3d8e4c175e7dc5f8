"""Choosing the best policy without an environment, on the episodes that were held out of the log."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfq.algorithms.learner import LogLearner
from tfq.config.groups import LogSettings
from tfq.evaluation.score import Score
from tfq.nn.distributions import ActionValues
from tfq.nn.runtime.global_settings import default_settings
from tfq.replay.batches import Batch
from tfq.replay.offline import LogMemory
from tfq.runs.state import SelectionState, Snapshot
from tfq.training.callbacks.best_policy import BestPolicyCallback, name_of_best
from tfq.training.callbacks.logger import MetricsLogger
from tfq.training.loop import Loop
from tfq.training.results import HELD_OUT_ERROR, HELD_OUT_GAIN, Report
from tfq.utils.errors import UsageError

# How near a continuous choice has to be, to count as the policy's. The bounds are 2 apart.
_NEAR = 0.25
# Times the mean, for one over a logged probability.
_LARGEST_WEIGHT = 20


class ValidationCallback(BestPolicyCallback):
    """The best policy is the one that predicts the held-out steps best.

    Targets grow as values spread back from the rewards, so the best so far is measured again against today's.
    """

    def __init__(self, settings: LogSettings, loop: Loop, logger: MetricsLogger, state: SelectionState | None) -> None:
        super().__init__(loop, settings.eval_freq, bool(settings.init), state)
        assert isinstance(loop.learner, LogLearner) and isinstance(loop.memory, LogMemory)
        self._learner, self._steps, self._logger = loop.learner, loop.memory.held_out, logger
        self._gamma = settings.gamma
        self._uses_rewards = settings.uses_rewards
        if settings.eval_freq and not len(self._steps.rows):
            raise UsageError(f"{settings.data} has too few steps to hold any out. Set eval_freq=0.")

    def _batches(self) -> Iterator[Batch]:
        for batch in map(self._steps.at, self._steps.pieces()):
            yield batch._replace(reward=batch.reward / self._loop.memory.reward_scale.value)

    @default_settings()
    def _report(self) -> Report:
        started, snapshot = time.monotonic(), self._loop.snapshot()
        targets = [np.asarray(self._learner.targets(batch)) for batch in self._batches()]
        error = self._error(targets)
        gain = self._gain() if self._uses_rewards else None
        if self.best:
            try:
                self._loop.policy.load(self.best)
                self.best["held_out"]["error"] = self._error(targets)
            finally:
                self._loop.policy.load(snapshot)
        self._note(error, self.best["held_out"]["error"] if self.best else error)
        scalars = {HELD_OUT_ERROR: error}
        snapshot["held_out"] = {"error": error, "steps": len(self._steps.rows)}
        if gain is not None:
            scalars[HELD_OUT_GAIN] = snapshot["held_out"]["gain"] = gain
        self._keep_if_best(snapshot)
        self._logger.evaluation_seconds += time.monotonic() - started
        return self._logger.report(scalars, Score.held_out(error, gain))

    def score_of(self, policy: Snapshot) -> Score:
        return Score.held_out(policy["held_out"]["error"])

    def describe(self, best: Snapshot) -> str:
        chosen = f"update {best['step']:,}, chosen on {best['held_out']['steps']:,} held-out steps"
        return f"{name_of_best(best['step'])} ({chosen})"

    def _error(self, targets: list[np.ndarray]) -> float:
        errors = np.concatenate(list(map(self._learner.held_out_errors, self._batches(), targets)))
        mean = float(errors.mean(dtype=np.float64))
        return mean**0.5 * self._loop.memory.reward_scale.value if self._uses_rewards else mean

    def _gain(self) -> float:
        """How much more than expected followed the steps on which the log did what the policy would do.

        Values only serve as a baseline here, so runs with different critics can be compared.
        """
        policy, log, rows = self._loop.policy, self._steps.log, self._steps.rows
        weights, values = [], list[Any]()
        for batch in self._batches():
            decision = policy.assess(batch.observation)
            choice = np.asarray(decision.distribution.greedy())
            is_q = isinstance(decision.distribution, ActionValues)
            values.append(decision.distribution.value_of(choice) if is_q else decision.value)
            if policy.spec.actions.is_discrete:
                weights.append((choice == batch.action).all(1))
            else:
                weights.append(np.exp(-0.5 * np.square((choice.clip(-1, 1) - batch.action) / _NEAR).mean(1)))
        weight = np.concatenate(weights).astype(float)
        if log.probability is not None and policy.spec.actions.is_discrete:
            inverse = 1 / log.probability[rows]
            weight *= np.minimum(inverse, _LARGEST_WEIGHT * inverse.mean())
        surprise = self._returns() - np.concatenate(values) * self._loop.memory.reward_scale.value
        return float(np.average(surprise, weights=weight) - surprise.mean()) if weight.any() else 0.0

    def _returns(self) -> np.ndarray:
        """Returns the discounted sum of the rewards from each held-out step on."""
        rows, log = self._steps.rows, self._steps.log
        discounts = self._gamma * (~log.terminated[rows] & np.append(np.diff(rows) == 1, False))
        returns, following = self._steps.rewards[rows].tolist(), 0.0
        for index, discount in reversed(list(enumerate(discounts.tolist()))):
            following = returns[index] = returns[index] + discount * following
        return np.array(returns)
