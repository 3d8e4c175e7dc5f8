"""Environments that the measurements need and Gymnasium does not have."""

import time

import gymnasium as gym
import numpy as np

SLOW_STEP_SECONDS = 0.01


def cartpole_without_velocities() -> gym.Env:
    """Only positions are observed, so a policy has to remember."""
    env = gym.make("CartPole-v1")
    space = env.observation_space
    assert isinstance(space, gym.spaces.Box)
    positions = gym.spaces.Box(space.low[::2], space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: np.asarray(observation)[::2], positions)


def slow_cartpole() -> gym.Env:
    """Each step waits, as for a simulator in another program."""

    def wait(action: int) -> int:
        time.sleep(SLOW_STEP_SECONDS)
        return action

    return gym.wrappers.TransformAction(gym.make("CartPole-v1"), wait, None)
