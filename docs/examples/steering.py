"""A cart that has to stop on a mark. Its action mixes a gear, an angle and a switch."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Steering(gym.Env):
    # Where the mark lies, ahead and to the left, and the cart's speed.
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Dict(
        {
            "gear": spaces.Discrete(3, start=-1),
            "wheel": spaces.Box(-30, 30, (1,), np.float32),
            "brake": spaces.MultiBinary(1),
        }
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.mark, self.speed, self.steps = complex(*self.np_random.uniform(-8, 8, 2)), 0.0, 0
        return self.observe(), {}

    def step(self, action: dict) -> tuple[Any, float, bool, bool, dict]:
        self.speed = (0.9 * self.speed + 0.15 * action["gear"]) * (0.3 if action["brake"][0] else 1)
        self.mark = (self.mark - self.speed) * np.exp(-1j * self.speed * np.radians(action["wheel"][0]))
        self.steps += 1
        is_parked = abs(self.mark) < 0.5 and abs(self.speed) < 0.2
        return self.observe(), 10 * is_parked - abs(self.mark) / 10, is_parked, self.steps == 60, {}

    def observe(self) -> Any:
        return np.float32([self.mark.real, self.mark.imag, self.speed])
