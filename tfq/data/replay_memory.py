"""The memory of DQN, SAC and TD3: when a block of updates is due, what it holds, and what comes back."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfq.config.settings import ReplaySettings
from tfq.core.errors import RunError, UsageError
from tfq.core.rollout import Rollout
from tfq.data.buffer import Batch, ReplayBuffer
from tfq.data.normalizer import RewardScale
from tfq.nn.policy import Policy
from tfq.training.actor import CHOICE
from tfq.training.priorities import TD_ERROR, Scorer, for_learner, scaling
from tfq.training.updater import Block


class ReplayMemory:
    def __init__(self, settings: ReplaySettings, policy: Policy, td_errors: Callable[[Batch, Any], Any]) -> None:
        self._settings, self._policy = settings, policy
        self.buffer = ReplayBuffer(
            settings.buffer_size,
            settings.all_envs,
            gamma=settings.gamma,
            n_steps=settings.n_steps,
            alpha=settings.per_alpha,
            epsilon=settings.per_epsilon,
            stacked={leaf.name: leaf.frames for leaf in policy.spec.observations.stacked},
            seed=settings.seed,
        )
        # Each step may be followed by the row of a final observation. The system backs only the rows that are written.
        self.buffer._expect(2 * (settings.steps + settings.all_envs))
        # Single rewards near 1 are the range that the usual learning rates and the Huber loss are made for.
        self.reward_scale = RewardScale(settings.normalize_reward, 0.0, settings.all_envs)
        self._period = settings.steps_per_block
        self._updates = self._period if settings.gradient_steps == -1 else settings.gradient_steps
        self._step = 0
        self._scorer = Scorer(td_errors, policy, self._period + settings.n_envs - 1)

    def segment(self, step: int) -> dict[str, int]:
        """Where the collector should stop: counted in real steps, so that reset rows never change the update ratio."""
        return {"until_step": min((step // self._period + 1) * self._period, self._settings.steps)}

    def add(self, rollout: Rollout, step: int) -> Iterator[None]:
        """Stores a segment that ends at `step`, and yields for each block that is due: many, after a long segment."""
        settings, period = self._settings, self._period
        self.reward_scale.observe(rollout)
        slots = self.buffer.add(replace(rollout, action=rollout.extras[CHOICE]))
        if settings.scores_new_steps and len(slots):
            self._set_priorities(slots, self._first_errors(rollout, slots, step))
        for block in range(self._step // period + 1, step // period + 1):
            self._step = step if block == step // period else block * period
            if self._step > settings.learning_starts:
                yield
        self._step = step

    def draw(self) -> Block:
        updates, size = self._updates, self._settings.batch_size
        batch = self.buffer.sample(updates * size, self._beta)
        self._drawn = batch.slot
        shared = {"step": self._step, "progress": self.progress, **scaling(self._policy, self.reward_scale.value)}
        return Block(shared, for_learner(batch, (updates, size), self.reward_scale.value))

    def feed_back(self, errors: np.ndarray) -> None:
        if self._settings.per_alpha:
            self._set_priorities(self._drawn, errors)

    def summaries(self) -> dict[str, float]:
        beta = {"replay/beta": self._beta} if self._settings.per_alpha else {}
        return {"replay/size": len(self.buffer), **beta}

    @property
    def progress(self) -> float:
        return min(1.0, self._step / self._settings.steps)

    @property
    def _beta(self) -> float:
        return self._settings.per_beta + (1 - self._settings.per_beta) * self.progress

    def _set_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        try:
            self.buffer.update_priorities(slots, errors)
        except UsageError as error:
            raise RunError(f"Training diverged at step {self._step}. {error}") from None

    def _first_errors(self, rollout: Rollout, slots: np.ndarray, step: int) -> np.ndarray:
        if step <= self._settings.learning_starts:
            return rollout.reward[rollout.real][-len(slots) :] / self.reward_scale.value
        if TD_ERROR in rollout.extras:
            return rollout.extras[TD_ERROR][rollout.real]
        return self._scorer(self.buffer, slots, self.reward_scale.value)

    def state(self) -> dict[str, Any]:
        return {"step": self._step, "buffer": self.buffer._state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._step = state["step"]
        if "buffer" in state:
            self.buffer._restore(state["buffer"])
