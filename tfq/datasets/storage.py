"""Experience as rows with named columns. A data set and the replay buffer are both read through this."""

from collections.abc import Mapping

import numpy as np

from tfq.spaces.observations import Observation

ACTION, REWARD, TERMINATED, REAL = "action", "reward", "terminated", "real"
"""The columns of every storage. A row is real if a step was taken from it that can be learned from."""


class RowStorage:
    """Time-major rows of `n_envs` environments, episode after episode. A slot is `row * n_envs + env`.

    `observation` holds single frames, and `frames` names the inputs that are read as stacks, with their sizes.
    `continues` flags the slots whose next row belongs to the same episode. `dtypes` names the inputs that are stored
    in a narrower type than they are read in.
    """

    def __init__(
        self,
        size: int,
        n_envs: int,
        *,
        observation: Observation,
        columns: dict[str, np.ndarray],
        continues: np.ndarray,
        frames: Mapping[str, int],
        dtypes: Mapping[str, str],
    ) -> None:
        self.size = size
        self.n_envs = n_envs
        self.observation = observation
        self.columns = columns
        self.continues = continues
        self.frames = frames
        self._dtypes = dtypes

    @property
    def span(self) -> tuple[int, int]:
        """The oldest row whose step may be drawn, and the newest row."""
        return 0, self.size // self.n_envs - 1

    def rows_of(self, slots: np.ndarray) -> np.ndarray:
        newest = self.span[1]
        return newest - (newest - slots // self.n_envs) % (self.size // self.n_envs)

    def slots_at(self, rows: np.ndarray, beside: np.ndarray | int) -> np.ndarray:
        """Returns the slots of these rows in the environments of the slots `beside`."""
        return (rows * self.n_envs + beside % self.n_envs) % self.size

    def successors(self, slots: np.ndarray) -> np.ndarray:
        """Returns where each real step has led. A last step without a final observation stands in for that."""
        return (slots + self.n_envs * self.continues.take(slots)) % self.size

    def outcomes(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rewards and terminations of the steps in these slots."""
        return self.columns[REWARD].take(slots), self.columns[TERMINATED].take(slots)

    def frame(self, name: str, slots: np.ndarray) -> np.ndarray:
        """Returns one input's values in these slots, without stacking."""
        values: np.ndarray = self.observation[name].take(slots, 0)
        return values.astype(self._dtypes[name]) if name in self._dtypes else values

    def observe(self, slots: np.ndarray) -> Observation:
        """Returns the observations as the policy saw them, with their frames stacked."""
        return {
            name: self.frame(name, self._stacks(slots, self.frames[name]) if name in self.frames else slots)
            for name in self.observation
        }

    def _stacks(self, slots: np.ndarray, frames: int) -> np.ndarray:
        """Returns the slots of each stack, oldest first. It stops at an episode's first frame, which then repeats."""
        stacks = [slots]
        for _ in range(frames - 1):
            earlier = (stacks[0] - self.n_envs) % self.size
            # A ring that is still growing has no memory for its end, and its last slot stands for that.
            stacks.insert(0, np.where(self.continues.take(earlier, mode="clip"), earlier, stacks[0]))
        return np.stack(stacks, 1)
