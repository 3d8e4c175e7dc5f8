"""Environments that the scores need and Gymnasium does not have."""

import gymnasium as gym
import numpy as np


def cartpole_without_velocities() -> gym.Env:
    """Only positions are observed, so a policy has to remember."""
    env = gym.make("CartPole-v1")
    space = env.observation_space
    assert isinstance(space, gym.spaces.Box)
    positions = gym.spaces.Box(space.low[::2], space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: np.asarray(observation)[::2], positions)
