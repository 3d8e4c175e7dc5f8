"""The memory of A2C and PPO: the latest rollout, and the order in which its rows are learned from."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfq.config.settings import OnPolicySettings
from tfq.core.observations import STATE
from tfq.core.rollout import Rollout
from tfq.core.seeding import Stream, generator
from tfq.data.normalizer import RewardScale
from tfq.nn.policy import Policy
from tfq.training.actor import CHOICE
from tfq.training.updater import Block


class Picks(NamedTuple):
    """A minibatch as `[length, sequences]` indices into the flattened rollout. Without recurrence, length is 1."""

    index: Any
    present: Any  # false where a short sequence or the last minibatch is padded


class RolloutMemory:
    def __init__(self, settings: OnPolicySettings, policy: Policy, epochs: int) -> None:
        self._settings, self._policy, self._epochs = settings, policy, epochs
        self._random = generator(settings.seed, Stream.MEMORY)
        self.reward_scale = RewardScale(settings.normalize_reward, settings.gamma, settings.all_envs)
        rows, n_envs = settings.n_steps, settings.all_envs
        batch_size = min(settings.batch_size or rows * n_envs, rows * n_envs)
        length = min(settings.sequence_length, rows, batch_size) if policy.state_size else 1
        # Every sequence of the rollout, as [sequences, length], with -1 beyond its end.
        index = np.full((math.ceil(rows / length) * length, n_envs), -1, np.int32)
        index[:rows] = np.arange(rows * n_envs).reshape(rows, n_envs)
        self._sequences = index.reshape(-1, length, n_envs).transpose(0, 2, 1).reshape(-1, length)
        self._per_batch = len(self._sequences) if batch_size == rows * n_envs else batch_size // length

    def segment(self, step: int) -> dict[str, int]:
        return {"rows": self._settings.n_steps}

    def add(self, rollout: Rollout, step: int) -> Iterator[None]:
        """Yields once, when the rollout's block is ready to be drawn."""
        self.reward_scale.observe(rollout)
        # Schedules are read at the rollout's start, or a decaying rate would waste the last rollout.
        real_steps = int(np.count_nonzero(rollout.real))
        self._rollout, self.progress = rollout, min(1.0, (step - real_steps) / self._settings.steps)
        if real_steps:
            yield

    def draw(self) -> Block:
        rollout, real = self._rollout, self._rollout.real
        # A masked loss is not enough: junk in an unused row can overflow, and 0 times infinity is NaN.
        unused = np.zeros((len(real) + 1, real.shape[1]), bool)
        unused[1:] = real & rollout.terminated
        unused[:-1] &= ~real
        unused[-1] = False
        shared = {
            "progress": self.progress,
            "statistics": self._policy.normalizer.statistics,
            "observation": {name: _zeroed(rows, unused) for name, rows in rollout.observation.items()},
            "choice": _zeroed(rollout.extras[CHOICE], ~real),
            "reward": rollout.reward / self.reward_scale.value,
            "discount": np.float32(self._settings.gamma) * ~rollout.terminated,
            "real": real,
        }
        if self._policy.state_size:
            shared["state"] = rollout.extras[STATE][0]
        return Block(shared, self._shuffled())

    def _shuffled(self) -> Picks:
        count, length = self._sequences.shape
        index = np.full((self._epochs, math.ceil(count / self._per_batch) * self._per_batch, length), -1, np.int32)
        for epoch in index:
            epoch[:count] = (
                self._sequences if count == self._per_batch else self._sequences[self._random.permutation(count)]
            )
        index = index.reshape(-1, self._per_batch, length).transpose(0, 2, 1)
        return Picks(np.maximum(index, 0), index >= 0)

    def feed_back(self, errors: np.ndarray) -> None:
        """A rollout is used once, so it keeps no priorities."""

    def summaries(self) -> dict[str, float]:
        return {}

    def state(self) -> dict[str, Any]:
        return {"random": self._random.bit_generator.state}

    def restore(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]


def _zeroed(rows: np.ndarray, where: np.ndarray) -> np.ndarray:
    cleaned = rows.copy()
    cleaned[where] = 0
    return cleaned
