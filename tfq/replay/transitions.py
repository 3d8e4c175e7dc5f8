"""Transitions from a log, with n-step returns and frame stacks, as a replay buffer gives them."""

import logging

import numpy as np

from tfq.config.settings import Settings
from tfq.datasets.dataset import Dataset
from tfq.replay.buffer import Batch
from tfq.replay.input_ranges import Ranges
from tfq.replay.normalization import ObservationNormalizer
from tfq.replay.outliers import REWARD_RATIO, outlying_reward
from tfq.spaces.observations import Observation

logger = logging.getLogger(__name__)

# In one piece of work on many rows.
_MOST_NUMBERS = 2**21


class Transitions:
    def __init__(self, log: Dataset, settings: Settings, rows: np.ndarray | None = None) -> None:
        """Of the log's real rows, or of some."""
        self.log, self.rows = log, np.flatnonzero(log.real) if rows is None else rows
        self._spec = log.spec.with_frames(settings.frame_stack)
        leaves = self._spec.observations.leaves
        self._gamma, self._n_steps = np.float32(settings.gamma), getattr(settings, "n_steps", 1)
        is_screened = settings.ignore_outliers and settings.uses_rewards and not settings.clip_rewards
        self._outlier = outlying_reward(log.reward) if is_screened else None
        self.rewards = np.sign(log.reward) if settings.clip_rewards else log.reward
        if self._outlier is not None:
            others = np.delete(log.reward, self._outlier)
            self.rewards = log.reward.clip(others.min(), others.max())
        self._width = sum(np.prod(leaf.shape, dtype=int) + sum(leaf.sizes) * leaf.frames for leaf in leaves)

    def draw(self, random: np.random.Generator, count: int) -> Batch:
        return self.at(self.rows[random.integers(len(self.rows), size=count)])

    def pieces(self) -> list[np.ndarray]:
        """All rows, in parts that are small enough to pass through a network at once."""
        return np.array_split(self.rows, min(len(self.rows), 1 + len(self.rows) * (self._width + 128) // _MOST_NUMBERS))

    def at(self, rows: np.ndarray) -> Batch:
        terminated, real = self.log.terminated, self.log.real
        reward, discount, last = self.rewards[rows], self._gamma * ~terminated[rows], rows
        for _ in range(self._n_steps - 1):
            goes_on = ~terminated[last] & real.take(last + 1, mode="clip")
            last = last + goes_on
            reward = reward + np.where(goes_on, discount * self.rewards[last], 0)
            discount = np.where(goes_on, discount * self._gamma * ~terminated[last], discount)
        # A step that terminates needs no successor, and may have none.
        successors = last + ~terminated[last]
        choice = self.log.choice[rows]
        choice = choice.astype(np.int64) if choice.dtype.kind == "i" else choice
        weight = np.ones(len(rows), np.float32)
        return Batch(self.observe(rows), choice, reward, discount, self.observe(successors), weight, rows)

    def observe(self, rows: np.ndarray) -> Observation:
        return self.log.observe(rows, self._spec)

    def show_to(self, normalizer: ObservationNormalizer, ranges: Ranges) -> None:
        normalizer.fit(lambda: map(self.observe, self.pieces()), len(self.rows))
        for observation in map(self.observe, self.pieces()):
            ranges.add(observation)
        if (row := self._outlier) is not None:
            logger.warning(
                f"One reward, {self.log.reward[row]:g}, is over {REWARD_RATIO:,} times as large as any other, and is "
                f"learned as {self.rewards[row]:g}. If it is no mistake, set ignore_outliers=false."
            )
