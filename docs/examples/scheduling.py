"""One machine, and more jobs than it can finish. A job pays its value if it is done by its deadline."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Scheduling(gym.Env):
    def __init__(self, fewest: int = 4, most: int = 10) -> None:
        self.fewest, self.most = fewest, most
        # A job's duration, its value, and its slack as a share of the work that is waiting.
        self.observation_space = spaces.Dict({"jobs": spaces.Sequence(spaces.Box(0, np.inf, (3,)), stack=True)})
        self.action_space = spaces.Discrete(most)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        duration, value = self.np_random.uniform(1, 10, (2, self.np_random.integers(self.fewest, self.most + 1)))
        self.jobs = np.column_stack([duration, value, self.np_random.uniform(0, duration.sum() / 2, len(value))])
        return self.observe(), {}

    def step(self, index: int) -> tuple[Any, float, bool, bool, dict]:
        duration, value, _ = self.jobs[index]
        others = np.delete(self.jobs, index, 0) - [0, 0, duration]
        self.jobs = others[others[:, 2] >= 0]
        return self.observe(), value, not len(self.jobs), False, {}

    def observe(self) -> Any:
        return {"jobs": np.float32(self.jobs / [1, 1, self.jobs[:, 0].sum() or 1])}


def best_rate(observation: dict) -> int:
    duration, value, _ = observation["jobs"].T
    return int(np.argmax(value / duration))
