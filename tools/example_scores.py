"""The scores of the examples of hybrid actions, lists and teams, beside what one would do without those features.

python tools/example_scores.py steering scheduling
python tools/example_scores.py spread --peers PEERS    # a Python with stable-baselines3, supersuit and mpe2
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tfq

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "docs/examples"))
from scheduling import Scheduling, best_rate
from steering import Steering

SPREAD = "mpe2.simple_spread_v4:parallel_env"
SPREAD_SETTINGS = "gamma=0.8 n_steps=52 batch_size=312 learning_rate=lin_3e-3 eval_freq=50000"
SCRATCH = tempfile.TemporaryDirectory()
EPISODES, LONG = 200, {"fewest": 40, "most": 40}


class Thresholded(gym.ActionWrapper):
    def __init__(self) -> None:
        super().__init__(Steering())
        self.action_space = gym.spaces.Box(-1, 1, (3,))

    def action(self, action: Any) -> Any:
        gear, wheel, brake = action
        return {"gear": int(gear > 1 / 3) - int(gear < -1 / 3), "wheel": [30 * wheel], "brake": [brake > 0]}


class Padded(gym.ObservationWrapper):
    """With `scattered`, jobs lie anywhere among the 40 rows. Otherwise training would never touch the last 30."""

    def __init__(self, scattered: bool, fewest: int = 4, most: int = 10) -> None:
        super().__init__(Scheduling(fewest, most))
        self.scattered, self.action_space = scattered, gym.spaces.Discrete(40)
        self.observation_space = gym.spaces.Box(0, np.inf, (40, 3))

    def observation(self, observation: Any) -> Any:
        self.rows = (self.np_random.permutation(40) if self.scattered else np.arange(40))[: len(observation["jobs"])]
        padded = np.zeros((40, 3), np.float32)
        padded[self.rows] = observation["jobs"]
        return padded

    def step(self, action: Any) -> Any:
        return super().step(self.rows.tolist().index(action))

    def action_masks(self) -> np.ndarray:
        return np.isin(np.arange(40), self.rows)


def earliest_deadline(observation: Any) -> int:
    duration, _, slack = observation["jobs"].T
    return int(np.argmin(duration + slack * duration.sum()))


def trained(env: Any, seed: int, **settings: Any) -> Any:
    return tfq.train("ppo", env, seed=seed, out=Path(tempfile.mkdtemp(dir=SCRATCH.name), "run"), **settings)


def show(name: str, scores: list[float]) -> None:
    print(f"| {name} | {np.mean(scores):.4g} | {', '.join(f'{each:.4g}' for each in scores)} |", flush=True)


def steering(seeds: range, _: Any) -> None:
    for name, env in (("Dict action", Steering), ("Thresholded Box", Thresholded)):
        show(name, [tfq.evaluate(trained(env, seed, steps=200_000), episodes=EPISODES).mean_return for seed in seeds])


def scheduling(seeds: range, _: Any) -> None:
    for name, rule in (("Random", "random"), ("Earliest deadline", earliest_deadline), ("Best rate", best_rate)):
        show(name, [tfq.evaluate(rule, Scheduling, env_kwargs=LONG, choose_from="jobs", episodes=EPISODES).mean_return])
    for name, env, settings in (
        ("choose_from", Scheduling, {"choose_from": "jobs"}),
        ("Padded MLP", Padded, {"env_kwargs": {"scattered": False}}),
        ("Padded MLP, scattered", Padded, {"env_kwargs": {"scattered": True}}),
    ):
        runs = [trained(env, seed, steps=100_000, **settings) for seed in seeds]
        show(name, [tfq.evaluate(run, env_kwargs=LONG, episodes=EPISODES).mean_return for run in runs])


def spread(seeds: range, options: Any) -> None:
    """Both play the same episodes greedily, and a return is the sum over agents. Times run from the process's start."""
    from tfq.evaluation.episodes import episode_seeds
    from tfq.utils.seeding import Stream

    show("Random", [tfq.evaluate("random", SPREAD, episodes=EPISODES).mean_return])
    for seed in seeds:
        with tempfile.TemporaryDirectory() as out:
            started = time.time()
            flags = [f"--env={SPREAD}", f"--steps={options.steps}", f"--seed={seed}", f"--out={out}/run"]
            flags += [f"--set={each}" for each in SPREAD_SETTINGS.split()]
            subprocess.run(
                [sys.executable, "-m", "tfq", "train", "--algo=ppo", *flags], check=True, capture_output=True
            )
            seconds = time.time() - started
            print(
                "tfq", seed, f"{seconds:.0f} s", tfq.evaluate(f"{out}/run", episodes=EPISODES).mean_return, flush=True
            )
        if options.peers:
            task = json.dumps([seed, options.steps, episode_seeds(0, Stream.EVALUATION, EPISODES), time.time()])
            subprocess.run([options.peers, Path(__file__).with_name("spread_peer.py"), task], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=["steering", "scheduling", "spread"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", help="the Python that has the peer")
    parser.add_argument("--steps", type=int, default=250_000, help="of each library on spread")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        globals()[task](range(arguments.seeds), arguments)
