"""Environments that run under plain Gymnasium, and do what users' environments do."""

import ctypes
import multiprocessing
import os
import random
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import Counter, NativeCounter, box

SHARED = {}
RANDOM = np.random.RandomState()
COIN = box(0, 1)


class Cue(gym.Env):
    """Ten steps. Each shows a random bit as `offset + gap * bit`, and pays 1 for naming it."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0, gap=1, dtype="float32", state="own", draws="own"):
        self.observation_space = COIN if draws == "space" else box(dtype=dtype)
        self.offset, self.gap, self.draws = offset, gap, draws
        self.state = SHARED if state == "global" else {}

    def observe(self):
        draw = {"own": self.np_random.random, "numpy": np.random.random, "python": random.random}
        draw = {**draw, "module": RANDOM.random, "space": COIN.sample}[self.draws]
        self.state["bit"] = int(np.all(draw() < 0.5))
        return np.array([self.offset + self.gap * self.state["bit"]], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.draws != "own":
            random.seed(seed)
            np.random.seed(seed)
            RANDOM.seed(seed)
            COIN.seed(seed)
        self.state["t"] = 0
        return self.observe(), {}

    def step(self, action):
        pay = float(action == self.state["bit"])
        self.state["t"] += 1
        return self.observe(), pay, self.state["t"] == 10, False, {}


class Arms(gym.Env):
    """One step, in which each action has its pay."""

    observation_space, action_space = box(), spaces.Discrete(2)

    def __init__(self, pays=(10, 0)):
        self.pays = pays

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.pays[action], True, False, {}


def other_arms():
    return Arms((0, 5))


class GlobalArms(Arms):
    def __init__(self, pays=(10, 0)):
        GlobalArms.pays = pays


class Door(Counter):
    """`reset` puts the paying door into a global, and only the last step looks at it."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        SHARED["door"] = self.np_random.integers(2)
        return first

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(rest[1] and action == SHARED["door"]), *rest


class Echo(Counter):
    """Only `step` writes the global."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        pay, SHARED["last"] = float(self.t > 1 and action == SHARED["last"]), self.np_random.integers(2)
        return observation, pay, *rest


class OnDisk(Counter):
    def observe(self):
        return np.float32([int(Path("t").read_text())])

    def reset(self, *, seed=None, options=None):
        Path("t").write_text("0")
        return super().reset(seed=seed)

    def step(self, action):
        Path("t").write_text(str(int(Path("t").read_text()) + 1))
        return super().step(action)


class Popping(Counter):
    def __init__(self, config):
        super().__init__(length=config.pop("days", 10))


class PoppingWrapper(gym.RewardWrapper):
    def __init__(self, env, config):
        super().__init__(env)
        self.pay = config["pays"].pop()

    def reward(self, reward):
        return self.pay


class Rewritten(Counter):
    """Passes what `step` would return through `rewrite`."""

    def __init__(self, rewrite, first_info=None, **kwargs):
        super().__init__(**kwargs)
        self.rewrite, self.first_info = rewrite, first_info

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.first_info

    def step(self, action):
        return self.rewrite(*super().step(action))


def late_mask():
    return Rewritten(lambda *result: (*result[:4], {"action_mask": [1, 0]}), {})


class Wandering(Counter):
    """Changes into the folder `data` at a chosen moment, and reads its pay from there."""

    def __init__(self, when="__init__"):
        super().__init__()
        self.when = when
        self.wander("__init__")

    def wander(self, now):
        if now == self.when:
            self.when = None
            os.chdir("data")

    def action_masks(self):
        return [1, self.when is not None or Path("pay").read_text() == "2"]

    def reset(self, *, seed=None, options=None):
        self.wander("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.wander("step")
        observation, _, *rest = super().step(action)
        return observation, float(Path("pay").read_text()), *rest


class Exclusive(Counter):
    def __init__(self):
        super().__init__()
        self.licence = Path("licence").absolute()
        self.licence.touch(exist_ok=False)

    def close(self):
        self.licence.unlink()


class Quitting(Counter):
    def step(self, action):
        sys.exit(0)


class WithChild(Counter):
    def __init__(self):
        super().__init__()
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()


class Hanging(Counter):
    """Its 100th step writes its process's number to `stuck`, and never returns."""

    def __init__(self, holds_interpreter=False):
        super().__init__()
        self.holds_interpreter, self.left = holds_interpreter, 100

    def step(self, action):
        self.left -= 1
        if not self.left:
            Path("stuck").write_text(str(os.getpid()))
        while not self.left:
            if self.holds_interpreter:
                # Locking twice waits for ever, through any signal.
                lock, mutex = ctypes.PyDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
                lock(mutex), lock(mutex)
            time.sleep(60)
        return super().step(action)


def self_normalising():
    return gym.wrappers.TimeLimit(gym.wrappers.NormalizeObservation(Cue()), 10)


gym.register("TwoFaced-v0", lambda: gym.wrappers.FrameStackObservation(Counter(), 2), vector_entry_point=NativeCounter)
