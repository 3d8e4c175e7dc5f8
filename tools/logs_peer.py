"""d3rlpy with its defaults on the rows that `tools/logs.py make` wrote, for a fixed time on one core.

PEER tools/logs_peer.py FOLDER lander:cql pendulum:iql [--seconds 300]

PEER is the Python of an environment with `pip install d3rlpy box2d pygame pyarrow`. It gets standardised observations,
and for IQL scaled actions and rewards. The last policy is scored on 50 episodes.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import d3rlpy
import gymnasium as gym
import numpy as np
import pyarrow.parquet
import torch

ENVS = {"pole": "CartPole-v1", "lander": "LunarLander-v3", "pendulum": "Pendulum-v1"}
CONFIGS = {"bc": "DiscreteBCConfig", "cql": "DiscreteCQLConfig", "iql": "IQLConfig"}


def episodes_in(folder: Path) -> list[Any]:
    """d3rlpy has no row for a final observation. It makes no use of the last row of an episode that was cut off."""
    episodes = []
    for path in sorted(folder.glob("*.parquet")):
        table = pyarrow.parquet.read_table(path)
        ends = np.flatnonzero(np.diff(table["episode"].to_numpy(), append=-1)) + 1
        for start, end in zip([0, *ends], ends, strict=False):
            rows = table.slice(start, end - start - 1).to_pydict()
            observations, actions, rewards = (
                np.array(rows[name], np.float32).reshape(end - start - 1, -1)
                for name in ("observation", "action", "reward")
            )
            episodes.append(d3rlpy.dataset.Episode(observations, actions, rewards, rows["terminated"][-1]))
    return episodes


def score(folder: Path, name: str, algo: str, seconds: float, seed: int) -> dict[str, Any]:
    d3rlpy.seed(seed)
    env, scalers = gym.make(ENVS[name]), d3rlpy.preprocessing
    buffer = d3rlpy.dataset.create_infinite_replay_buffer(episodes_in(folder / name))
    scaling = {"observation_scaler": scalers.StandardObservationScaler()}
    if algo == "iql":
        scaling |= {"action_scaler": scalers.MinMaxActionScaler(), "reward_scaler": scalers.StandardRewardScaler()}
    model, deadline, updates = getattr(d3rlpy.algos, CONFIGS[algo])(**scaling).create(), time.monotonic() + seconds, 0
    silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in model.fitter(buffer, n_steps=10**9, n_steps_per_epoch=1000, **silent):
        updates += 1000
        if time.monotonic() > deadline:
            break
    returns = np.zeros(50)
    for episode in range(len(returns)):
        observation, is_over = env.reset(seed=episode)[0], False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation[None])[0])
            returns[episode], is_over = returns[episode] + float(reward), terminated or truncated
    return {"data": name, "algo": algo, "seed": seed, "score": returns.mean(), "updates": updates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pairs", nargs="+", metavar="DATA:ALGO")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for pair in arguments.pairs:
        name, algo = pair.split(":")
        print(json.dumps(score(arguments.folder, name, algo, arguments.seconds, arguments.seed)), flush=True)


if __name__ == "__main__":
    main()
