"""Batched environments with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from toys import box


class Walks(gym.vector.VectorEnv):
    """An episode counts from 0 up to a length of its own, and pays its step's number for the action `target`.

    Odd lengths terminate, and even ones are truncated. One of three actions is illegal, and raises.
    """

    def __init__(self, num_envs, mode="NextStep", lengths=(1, 6), mask="info"):
        self.num_envs, self.lengths, self.place = num_envs, lengths, mask
        self.mode = AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}
        parts = {"clock": spaces.Dict({"t": box(), "length": box()}), "target": spaces.Discrete(3)}
        self.single_observation_space = spaces.Dict(
            parts | ({"action_mask": spaces.MultiBinary(3)} if mask == "observation" else {})
        )
        self.single_action_space = spaces.Discrete(3)
        self.t, self.length, self.target = np.zeros((3, num_envs), int)
        if mask == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.arange(3) != (self.target[:, None] + 1) % 3

    def observe(self):
        clock = {"t": self.t[:, None] * 1.0, "length": self.length[:, None] * 1.0}
        observation, info = {"clock": clock, "target": self.target.copy()}, {"t": self.t.copy()}
        {"observation": observation, "info": info}.get(self.place, {})["action_mask"] = self.mask()
        return observation, info

    def begin(self, which):
        self.t[which], self.length[which] = 0, self.np_random.integers(*self.lengths, which.sum(), endpoint=True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ended = np.zeros(self.num_envs, bool)
        self.begin(which := (options or {}).get("reset_mask", ~self.ended))
        self.target[which] = self.np_random.integers(3, size=which.sum())
        return self.observe()

    def step(self, actions):
        assert self.mode is AutoresetMode.NEXT_STEP or not self.ended.any()
        moves = ~self.ended
        assert self.mask()[moves, actions[moves]].all()
        self.t += 1
        reward = self.t * (actions == self.target) * moves
        self.target = self.np_random.integers(3, size=self.num_envs)
        self.begin(self.ended)
        self.ended = ended = self.t == self.length
        terminated = ended & (self.length % 2 == 1)
        observation, info = self.observe()
        if self.mode is AutoresetMode.SAME_STEP:
            final = {"final_obs": observation, "final_info": info}
            self.begin(ended)
            self.ended = np.zeros_like(ended)
            observation, info = self.observe()
            info |= final
        return observation, reward, terminated, ended & ~terminated, info


class SeededOnce(Walks):
    """As envpool does, it ignores the seed of a reset."""

    def __init__(self, num_envs, seed):
        super().__init__(num_envs)
        super().reset(seed=seed)

    def reset(self, *, seed=None, options=None):
        return super().reset()


def sixty_four():
    return Walks(64)


def unseedable(num_envs):
    return SeededOnce(num_envs, 0)


def on_target(observation):
    return observation["target"]
