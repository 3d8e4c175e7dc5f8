"""Small environments that one part of an algorithm is needed for."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import box


class Bits(gym.Env):
    """Flip one bit at a time until all match the goal (Andrychowicz et al. 2017), by default all ones."""

    def __init__(self, bits=8, any_goal=False):
        self.bits, self.any_goal, self.action_space = bits, any_goal, spaces.Discrete(bits)
        self.observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], box(0, 1, (bits,))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = np.float32(self.np_random.integers(2, size=self.bits)), 0
        self.goal = np.float32(self.np_random.integers(not self.any_goal, 2, self.bits))
        wrong = self.np_random.integers(self.bits)
        self.state[wrong] = 1 - self.goal[wrong]
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}

    def step(self, action):
        self.state[action], self.steps = 1 - self.state[action], self.steps + 1
        is_done = bool((self.state == self.goal).all())
        return self.observe(), is_done - 1.0, is_done, self.steps == self.bits, {"success": is_done}

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


class Reach(gym.Env):
    """A point in six dimensions, which is paid only while it is close to its goal."""

    action_space = box(-1, 1, (6,))
    observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], box(-9, 9, (6,))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.steps = np.float32(self.np_random.uniform(-1, 1, (2, 6))), 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.steps = self.place + 0.4 * action, self.steps + 1
        reward = self.compute_reward(self.place, self.goal, {})
        observation = {"achieved_goal": self.place, "desired_goal": self.goal}
        return observation, reward, False, self.steps == 10, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.5) - 1.0


class Market(gym.Env):
    """Selling `a` at the day's price costs `a` squared. `BEST` is the most that a limit of 4 allows."""

    observation_space, action_space = box(0.5, 1.5, (1,)), box(0, 1, (1,))
    BEST = 20 * (0.2 * 13 / 12) ** 0.5

    def __init__(self, unit=1.0, fee=0.0):
        self.unit, self.fee = unit, fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.price = 0, self.np_random.uniform(0.5, 1.5)
        return np.float32([self.price]), {}

    def step(self, action):
        reward, self.day, self.price = self.price * action[0], self.day + 1, self.np_random.uniform(0.5, 1.5)
        return np.float32([self.price]), self.unit * reward, False, self.day == 20, {"cost": action[0] ** 2 + self.fee}


class Cue(gym.Env):
    """A sign is shown once. Three steps later, acting on it pays 1."""

    observation_space = box(-1, 3, (2,))

    def __init__(self, continuous=False):
        self.action_space = box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        self.steps += 1
        is_right = (np.sum(action) > 0) == (self.sign > 0)
        return np.float32([0, self.steps % 4]), float(self.steps == 4 and is_right), self.steps == 4, False, {}


class Field(gym.Env):
    """The only reward lies 30 full strides away, to either side. Jitter never gets there."""

    observation_space, action_space = box(-100, 100, (1,)), box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        self.place, self.steps = self.place + action[0], self.steps + 1
        is_there = abs(self.place) >= 30
        return np.float32([self.place]), float(is_there), is_there, self.steps == 60, {}


class Corridor(gym.Env):
    """Action 0 goes left and 1 right. 2 goes right too, at a `penalty`. The goal pays `factor`, and may end it."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(dict.fromkeys(["achieved_goal", "desired_goal"], box(0, 4, (1,))))

    def __init__(self, penalty=0.0, factor=1.0, ends=True):
        self.penalty, self.factor, self.ends = penalty, factor, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.permutation(5)[:2]
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}

    def step(self, action):
        self.place = np.clip(self.place + (1 if action else -1), 0, 4)
        self.steps += 1
        is_there = bool(self.place == self.goal)
        reward = self.factor * is_there - self.penalty * (action == 2)
        return self.observe(), float(reward), is_there and self.ends, self.steps == 8, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - np.array([each.get("penalty", 0) for each in info])
