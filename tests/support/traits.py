"""Tiny tasks with one trait each, for the probe, the findings and the automatic choice."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Echo(gym.Env):
    """The action that equals the observation pays `unit`."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, unit=1.0, length=5, ends_for_good=True, is_blind=False):
        self.unit, self.length, self.ends_for_good, self.is_blind = unit, length, ends_for_good, is_blind

    def draw(self):
        self.right = int(self.np_random.random() < 0.6)
        return np.float32([0 if self.is_blind else self.right])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        self.steps += 1
        reward, is_over = self.unit * (action == self.right), self.steps == self.length
        return self.draw(), reward, is_over and self.ends_for_good, is_over and not self.ends_for_good, {}


def echo(observation):
    return int(observation[0])


def refuse_long_rollouts(rollout):
    """PPO's are that long, and DQN's are not."""
    if len(rollout.reward) >= 32:
        raise ValueError("too long")
    return rollout


class Hidden(Echo):
    """Its position moves by a speed that is not shown."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self):
        super().__init__(length=50, ends_for_good=False)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.steps, (self.position, self.speed) = 0, self.np_random.normal(size=2) * (30, 1)
        return self.draw(), {}

    def draw(self):
        self.right, self.position = 0, self.position + self.speed
        return np.float32([self.position])


class Quitting(Echo):
    """Every step costs, and action 1 ends the episode one time in three."""

    def __init__(self):
        super().__init__(length=60, ends_for_good=False)

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, -1.0, bool(action and self.np_random.random() < 1 / 3), truncated, info


class Ordering(Echo):
    """The right order is 10 or 20, whatever the ceiling."""

    def __init__(self, ceiling=10_000):
        super().__init__()
        self.action_space = spaces.Box(0, ceiling, (1,))

    def step(self, action):
        miss = abs(float(action[0]) - 10 * (1 + self.right))
        observation, _, *rest = super().step(0)
        return observation, -miss, *rest


class Costly(Echo):
    """Action 1, which is right more often, has a cost."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": int(action)}


class Fragile(Echo):
    """It fails if action 1 is held throughout."""

    def step(self, action):
        self.held = (self.steps == 0 or self.held) and action == 1
        if self.held and self.steps == 39:
            raise ValueError("overheated")
        return super().step(action)
