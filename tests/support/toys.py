"""Tiny environments with known answers."""

import os
import signal
import time
from contextlib import suppress

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low=-np.inf, high=np.inf, shape=(1,), dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class Counter(gym.Env):
    """The observation counts steps from 0, every step pays 1, and the episode is cut off after `length`."""

    def __init__(self, length=3, in_place=False, continuous=False, terminated=False, truncated=True, delay=0.0):
        self.observation_space = box()
        self.action_space = box(-1, 1) if continuous else spaces.Discrete(2)
        self.length, self.in_place, self.ending, self.delay = length, in_place, (terminated, truncated), delay
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.t
        return self.array if self.in_place else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.t += 1
        return self.observe(), 1.0, *(self.ending if self.t == self.length else (False, False)), {}


class NativeCounter(gym.vector.VectorEnv):
    def __init__(self, num_envs, in_place=False):
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.num_envs, self.in_place = num_envs, in_place
        self.single_observation_space, self.single_action_space = box(), spaces.Discrete(2)
        self.t = np.zeros((num_envs, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        self.t[:] = 0
        return self.t if self.in_place else self.t.copy(), {}

    def step(self, actions):
        stepping = self.t[:, 0] < 3
        self.t[:, 0] = (self.t[:, 0] + 1) * stepping
        observation = self.t if self.in_place else self.t.copy()
        return observation, stepping * 1.0, np.zeros(self.num_envs, bool), self.t[:, 0] == 3, {}


gym.register("Counter-v0", Counter, vector_entry_point=NativeCounter)


class OneState(Counter):
    def __init__(self, **kwargs):
        super().__init__(length=1, **kwargs)

    def observe(self):
        return np.ones(1, np.float32)


class Spaces(gym.Env):
    """Random observations from any space. It fails on an action outside its own, and pays `pay(action)`."""

    def __init__(self, observation_space=None, action_space=None, pay=lambda action: 0.0):
        self.observation_space = box(-1, 1) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self.observation_space.sample(), float(self.pay(action)), self.t == 4, False, {}


class Masked(gym.Env):
    """Higher actions pay more, but only some are legal. An illegal one raises. The final mask allows nothing."""

    def __init__(self, place="observation"):
        self.place, self.action_space = place, spaces.Discrete(4)
        parts = {"shelf": spaces.Dict({"on hand": box(0, 1, (2,)), "class": spaces.Discrete(3, start=1)})}
        if place == "observation":
            parts["action_mask"] = spaces.MultiBinary(4)
        if place == "method":
            self.action_masks = lambda: self.mask.astype(bool)
        self.observation_space = spaces.Dict(parts)

    def observe(self):
        self.mask = np.zeros(4, np.int8)
        self.mask[self.np_random.choice(4, 2, replace=False)] = self.t < 5
        shelf = {"on hand": self.np_random.random(2, np.float32), "class": int(self.np_random.integers(1, 4))}
        observation = {"shelf": shelf} | ({"action_mask": self.mask} if self.place == "observation" else {})
        return observation, {"action_mask": self.mask} if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action], f"illegal action {action}"
        self.t += 1
        observation, info = self.observe()
        return observation, action + self.np_random.random(), False, self.t == 5, info


class Order(gym.Env):
    """Order what the observation asks for. Offsets, bounds and rewards are all far from 1."""

    def __init__(self, discrete=False):
        self.observation_space = spaces.Dict({"demand": spaces.Dict({"level": box(9_999, 10_001)})})
        self.action_space = spaces.Discrete(2, start=5) if discrete else box(0, 500)
        self.discrete = discrete

    def observe(self):
        self.high = self.np_random.random() < 0.5
        return {"demand": {"level": np.array([10_000.1 if self.high else 9_999.9], np.float32)}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = abs((100 + 300 * (action - 5) if self.discrete else action[0]) - (400 if self.high else 100))
        self.t += 1
        return self.observe(), 5000 - 20.0 * miss, self.t == 5, False, {"is_success": miss < 50, "miss": miss}


class Recall(gym.Env):
    """The first observation shows the answer that pays three steps later."""

    observation_space, action_space = box(), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.answer = 0, int(self.np_random.integers(2))
        return np.array([2 * self.answer - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 3 and action == self.answer), self.t == 3, False, {}


class Spot(gym.Env):
    """Say which half of the picture holds the bright square. Continuous actions say it with their sign."""

    def __init__(self, shape=(12, 12, 1), continuous=False, in_dict=False):
        picture, self.in_dict = box(0, 255, tuple(shape), np.uint8), in_dict
        self.observation_space = spaces.Dict({"camera": picture, "speed": box(0, 1)}) if in_dict else picture
        self.action_space = box(-1, 1) if continuous else spaces.Discrete(2)
        self.picture = np.zeros(shape, np.uint8)

    def observe(self):
        return {"camera": self.picture, "speed": np.zeros(1, np.float32)} if self.in_dict else self.picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picture[:] = 80
        pixels = np.moveaxis(self.picture, 0, -1) if len(self.picture) < 4 else self.picture
        self.side, size = int(self.np_random.integers(2)), len(pixels) // 4
        top, left = self.np_random.integers(3 * size), self.np_random.integers(size) + 2 * size * self.side
        pixels[top : top + size, left : left + size] = 255
        return self.observe(), {}

    def step(self, action):
        pay = float(action == self.side) if np.ndim(action) == 0 else float(action[0]) * (2 * self.side - 1)
        return self.observe(), pay, True, False, {}


class TwoLives(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"lives": 2}

    def step(self, action):
        self.t += 1
        return self.observe(), [5.0, 7.0][self.t - 1], self.t == 2, False, {"lives": 2 - self.t}


class Faulty(Counter):
    """Goes wrong in a chosen way on its `at`-th step, unless TOYS_MENDED is set."""

    def __init__(self, fault, at=5):
        super().__init__()
        self.fault, self.left = fault, at

    def step(self, action):
        observation, *rest = super().step(action)
        self.left -= 1
        if self.left or os.environ.get("TOYS_MENDED"):
            return observation, *rest
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "raise":
            raise ZeroDivisionError("the toy broke")
        return {
            "nan": (observation * np.nan, *rest),
            "shape": (np.zeros(2), *rest),
            "reward": (observation, np.nan, *rest[1:]),
            "huge": (observation, 3e38, *rest[1:]),
            "old": (observation, 1.0, False, {}),
        }[self.fault]


class Mined(gym.Wrapper):
    """CartPole. If the file `mine` exists, the first copy to make `at` steps removes it, and its process is killed."""

    def __init__(self, mine, at=20):
        super().__init__(gym.make("CartPole-v1"))
        self.mine, self.left = mine, at

    def step(self, action):
        self.left -= 1
        if not self.left:
            with suppress(FileNotFoundError):
                os.remove(self.mine)
                os.kill(os.getpid(), signal.SIGKILL)
        observation, *rest, info = super().step(action)
        return observation, *rest, info | {"is_a_copy": "tfq-code-" in __file__}


class Pays(Counter):
    """Every step pays `amount`, whatever is done."""

    def __init__(self, amount=1.0):
        super().__init__()
        self.amount = amount

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.amount, *rest


def highest_legal(observation, action_mask):
    assert set(observation["shelf"]) == {"on hand", "class"}
    return np.flatnonzero(action_mask)[-1]


class Unseeded(Counter):
    def observe(self):
        return np.random.default_rng().random(1, np.float32)


class Shifted(gym.RewardWrapper):
    def __init__(self, env, by=10):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward + self.by


def encoder():
    import keras

    layers = [keras.layers.Dense(8, "gelu"), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    return keras.Sequential([keras.layers.Dense(8, trainable=False), *layers])


class Meters(gym.Env):
    """Features of awkward sizes: a clock, a constant and a tiny one. Stored runs depend on it as it is."""

    def __init__(self, counts=False):
        parts = {"clock": box(0, 2**40, (1,), np.int64), "dials": box(-100, 100, (3,), np.float64)}
        self.observation_space = spaces.Dict(parts)
        self.action_space = box(0, np.inf, (1,), np.int32) if counts else spaces.Discrete(2)

    def observe(self):
        self.bit = int(self.np_random.integers(2))
        return {"clock": np.array([1_700_000_000 + 200 * self.t]), "dials": np.array([20, 1e-6 * self.bit, self.t])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        pay = float(np.ravel(action)[0] > 0) == self.bit
        return self.observe(), float(pay), False, self.t == 7, {}
