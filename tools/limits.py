"""The least time that a step of a workload could take here: its environment, and its matrix work at NumPy's rate."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits
from workloads import BATCHED, PONG, WORKLOADS

from tfq.envs.factory import EnvRecipe

# Multiplications in each layer of the Nature CNN, for one stack of frames.
_NATURE = [20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3136 * 512, 512 * 6]
_SIZES = {"LunarLander-v3": (8, 4), "CartPole-v1": (4, 2), "Pendulum-v1": (3, 2)}


def _seconds_for_each(work: Callable[[], object], seconds: float) -> float:
    started, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        work()
        count += 1
    return spent / count


def multiplications_per_second() -> float:
    """Of one core, in a large float32 product."""
    matrix = np.ones((1024, 1024), np.float32)
    with threadpool_limits(1):
        return 1024**3 / min(_seconds_for_each(lambda: matrix @ matrix, 0.2) for _ in range(5))


def environment_seconds(name: str) -> float:
    """Under random actions, with the resets that they cause."""
    env_id, copies = WORKLOADS[name][1:3]
    if name == BATCHED:
        with closing(gym.make_vec(env_id, copies, "vector_entry_point")) as batch:
            batch.reset(seed=0)
            batches = itertools.cycle([batch.action_space.sample() for _ in range(100)])
            return _seconds_for_each(lambda: batch.step(next(batches)), 1.0) / copies
    with closing(EnvRecipe(env_id, atari=env_id == PONG).make()) as env:
        env.reset(seed=0)
        actions = itertools.cycle([env.action_space.sample() for _ in range(1000)])
        return _seconds_for_each(lambda: any(env.step(next(actions))[2:4]) and env.reset(), 1.0)


def multiplications(name: str) -> float:
    """For each environment step. A pass that learns takes three products for each layer, and two for the first."""
    algo, env, _, width, settings = WORKLOADS[name]
    layers = (
        [rows * columns for rows, columns in itertools.pairwise((_SIZES[env][0], width, width, _SIZES[env][1]))]
        if width
        else _NATURE
    )
    forward, learning = sum(layers), 3 * sum(layers) - layers[0]
    if algo in ("a2c", "ppo"):
        # The policy acts, and both towers assess the rollout and then learn from it.
        return forward + 2 * forward + 2 * learning * settings.get("n_epochs", 1)
    samples = settings["batch_size"] * settings["gradient_steps"] / settings["train_freq"]
    if algo == "dqn":
        return forward + samples * (forward + learning)
    # The actor and both critics give a target and learn, and the actor's gradient crosses both critics there and back.
    return forward + samples * (3 * (forward + learning) + 2 * 2 * forward)
