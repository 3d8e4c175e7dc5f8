"""Replayed steps as an agent takes them, and their TD errors outside an update."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.data.buffer import Batch, ReplayBuffer
from tfq.nn.policy import Policy
from tfq.training.pipeline import Pipeline

TD_ERROR = "td_error"
"""Among a rollout's extras, the errors that a remote actor has computed."""


def scaling(policy: Policy, reward_scale: float) -> dict[str, Any]:
    return {"statistics": policy.normalizer.statistics, "reward_scale": reward_scale}


def for_learner(batch: Batch, leading: tuple[int, ...], reward_scale: float) -> Batch:
    def shaped(array: np.ndarray) -> np.ndarray:
        return array.reshape(leading + array.shape[1:])

    return Batch(
        observation={name: shaped(array) for name, array in batch.observation.items()},
        action=shaped(batch.action),
        reward=shaped(batch.reward / reward_scale),
        discount=shaped(batch.discount),
        next_observation={name: shaped(array) for name, array in batch.next_observation.items()},
        weight=shaped(batch.weight),
        slot=(),
    )


class Scorer:
    """The TD errors of up to `most` stored steps. Fewer are padded, so that one trace serves all."""

    def __init__(self, td_errors: Callable[[Batch, Any], Any], policy: Policy, most: int) -> None:
        self._td_errors, self._policy, self._most = td_errors, policy, most
        self._pipeline: Pipeline | None = None

    def __call__(self, buffer: ReplayBuffer, slots: np.ndarray, reward_scale: float) -> np.ndarray:
        batch = buffer._gather(np.resize(slots, self._most), np.ones(self._most, np.float32))
        self._block = for_learner(batch, (self._most,), reward_scale), scaling(self._policy, reward_scale)
        if self._pipeline is None:
            self._pipeline = Pipeline(lambda: self._block)
            self._score = self._pipeline.compile(lambda block: self._td_errors(*block), self._policy.xla)
        return self._score(next(self._pipeline))[: len(slots)]
