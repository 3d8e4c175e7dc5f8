"""Transitions from a log, with n-step returns and frame stacks, as a replay buffer gives them."""

import numpy as np

from tfq.config.settings import Settings
from tfq.core.observations import Observation
from tfq.data.buffer import Batch
from tfq.data.logs.log import Log
from tfq.data.normalizer import ObservationNormalizer
from tfq.data.outliers import outlying_reward
from tfq.data.ranges import Ranges

# In one piece of work on many rows.
_MOST_NUMBERS = 2**21


class Transitions:
    def __init__(self, log: Log, settings: Settings, rows: np.ndarray | None = None) -> None:
        """Of the log's real rows, or of some."""
        self.log, self.rows = log, np.flatnonzero(log.real) if rows is None else rows
        self._spec = log.spec.with_frames(settings.frame_stack)
        leaves = self._spec.observations.leaves
        self._gamma, self._n_steps = np.float32(settings.gamma), getattr(settings, "n_steps", 1)
        self.rewards = _learned_rewards(log, settings)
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


def _learned_rewards(log: Log, settings: Settings) -> np.ndarray:
    if settings.clip_rewards:
        return np.sign(log.reward)
    if settings.ignore_outliers and (row := outlying_reward(log.reward)) is not None:
        others = np.delete(log.reward, row)
        return log.reward.clip(others.min(), others.max())
    return log.reward
