"""Stable-Baselines3's PPO on simple_spread, through SuperSuit and on one thread, for `tools/example_scores.py`."""

import json
import sys
import time

import numpy as np
import supersuit
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed


def score(model: PPO, seeds: list[int]) -> float:
    env, total = simple_spread_v4.parallel_env(), 0.0
    for seed in seeds:
        observations, _ = env.reset(seed)
        while env.agents:
            actions, _ = model.predict(np.array([observations[agent] for agent in env.agents]), deterministic=True)
            observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
            total += sum(rewards.values())
    return total / len(seeds)


if __name__ == "__main__":
    seed, steps, episodes, started = json.loads(sys.argv[1])
    one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    envs = supersuit.concat_vec_envs_v1(one, 8, num_cpus=1, base_class="stable_baselines3")
    torch.set_num_threads(1)
    # SuperSuit's wrapper has no `seed` method, which PPO would call.
    set_random_seed(seed)
    model = PPO("MlpPolicy", envs, learning_rate=lambda left: 3e-3 * left, gamma=0.8, n_steps=52, batch_size=312).learn(
        steps
    )
    seconds = time.time() - started
    print("Stable-Baselines3", seed, f"{seconds:.0f} s", score(model, episodes), model.num_timesteps, flush=True)
