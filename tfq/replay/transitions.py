"""The steps of a data set as a learner gets them."""

import logging

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.storage import REWARD
from tfq.replay.batches import Batch, Horizon, gather
from tfq.replay.input_ranges import InputRanges
from tfq.replay.normalization import ObservationNormalizer
from tfq.replay.outliers import REWARD_RATIO, outlying_reward
from tfq.spaces.observations import Observation

logger = logging.getLogger(__name__)

# In one piece of work on many rows.
_MOST_NUMBERS = 2**21


class Transitions:
    """The steps in `rows` of a data set, with stacks of `frames`. `screens_rewards` tames a lone, huge reward.

    What follows a termination may be anything, so it is only read for `needs_final`, as hindsight does.
    """

    def __init__(
        self,
        log: Dataset,
        rows: np.ndarray,
        horizon: Horizon,
        *,
        frames: int = 1,
        clips_rewards: bool = False,
        screens_rewards: bool = False,
        needs_final: bool = False,
    ) -> None:
        self.log = log
        self.rows = rows
        self._horizon = horizon
        self._outlier = outlying_reward(log.reward) if screens_rewards and not clips_rewards else None
        self.rewards = np.sign(log.reward) if clips_rewards else log.reward
        if self._outlier is not None:
            others = np.delete(log.reward, self._outlier)
            self.rewards = log.reward.clip(others.min(), others.max())
        spec = log.joined.spec.with_frames(frames)
        self.storage = log.joined.storage(spec)
        self._by_column = log.storage(log.spec.with_frames(frames))
        self.storage.columns[REWARD] = self.rewards
        if not needs_final:
            self.storage.continues = log.continues & ~log.terminated
        leaves = spec.observations.leaves
        one_hot = sum((leaf.embedding or sum(leaf.sizes)) * leaf.frames for leaf in leaves)
        self._width = one_hot + sum(np.prod(leaf.shape, dtype=int) for leaf in leaves)

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Returns rows, uniformly and with replacement."""
        return self.rows[random.integers(len(self.rows), size=count)]

    def pieces(self) -> list[np.ndarray]:
        """Returns all rows, in parts that are small enough to pass through a network at once."""
        return np.array_split(self.rows, min(len(self.rows), 1 + len(self.rows) * (self._width + 128) // _MOST_NUMBERS))

    def at(self, rows: np.ndarray) -> Batch:
        batch = gather(self.storage, rows, np.ones(len(rows), np.float32), self._horizon)
        return batch._replace(action=batch.action.astype(np.int64)) if batch.action.dtype.kind == "i" else batch

    def observe(self, rows: np.ndarray) -> Observation:
        """Returns them as an export takes them, whereas a batch has the columns of a wide table joined."""
        return self._by_column.observe(rows)

    def show_to(self, normalizer: ObservationNormalizer, ranges: InputRanges) -> None:
        normalizer.fit(lambda: map(self.storage.observe, self.pieces()), len(self.rows))
        for observation in map(self.observe, self.pieces()):
            ranges.add(observation)
        if (row := self._outlier) is not None:
            logger.warning(
                f"One reward, {self.log.reward[row]:g}, is over {REWARD_RATIO:,} times as large as any other, and is "
                f"learned as {self.rewards[row]:g}. If it is no mistake, set ignore_outliers=false."
            )
