"""The scores of hindsight, recurrent replay and a budget. `parking` needs highway-env.

python tools/harder.py bits budget hidden parking
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tfq

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/support"))
from problems import Bits, Market


def without_velocities(name: str, kept: list[int]) -> Any:
    def make() -> gym.Env:
        space = gym.spaces.Box(-np.inf, np.inf, (len(kept),))
        return gym.wrappers.TransformObservation(gym.make(name), lambda observation: observation[kept], space)

    return make


_BITS = {
    "her": "future",
    "learning_starts": 100,
    "train_freq": 1,
    "gradient_steps": 1,
    "target_update_interval": 50,
    "n_steps": 1,
    "gamma": 0.9,
}
_PARKING = {"her": "future", "gamma": 0.95, "tau": 0.05, "eval_freq": 10_000, "ent_coef": "auto_0.1"}
_HIDDEN = {"recurrent": "gru", "recurrent_size": 32, "sequence_length": 8, "burn_in": 4}
# For each task, its runs: the algorithm, the environment, the settings and the number of seeds.
TASKS: dict[str, list[tuple[str, Any, dict[str, Any], int]]] = {
    "bits": [("dqn", lambda: Bits(10), _BITS | {"steps": 1500}, 5)],
    "parking": [("sac", "highway_env:parking-v0", _PARKING | {"steps": 50_000}, 1)],
    "hidden": [
        ("dqn", without_velocities("CartPole-v1", [0, 2]), _HIDDEN | {"steps": 100_000, "target_return": 500}, 3),
        ("sac", without_velocities("Pendulum-v1", [0, 1]), _HIDDEN | {"steps": 15_000}, 3),
    ],
    "budget": [
        ("ppo", Market, {"cost_limit": 4, "steps": 100_000}, 5),
        ("sac", Market, {"cost_limit": 4, "steps": 10_000}, 5),
    ],
}


def measure(task: str, algo: str, env: Any, settings: dict[str, Any], seed: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        run = tfq.train(algo, env, seed=seed, out=Path(out, "run"), **settings)
        seconds, has_cost = time.monotonic() - started, "cost_limit" in settings
        result = tfq.evaluate(run, episodes=1000 if has_cost else 100, info=["cost:sum"] * has_cost)
    figures = f"return {result.mean_return:.4g}, success {result.success_rate}, {dict(result.info)}"
    print(f"{task} {algo} seed {seed}: {figures}, {run.steps:,} steps in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=list(TASKS))
    for task in parser.parse_args().tasks:
        for algo, env, settings, seeds in TASKS[task]:
            for seed in range(seeds):
                measure(task, algo, env, settings, seed)
