"""Learning from logs: makes data sets, and scores an algorithm on one with its defaults.

python tools/logs.py make FOLDER
python tools/logs.py score FOLDER lander:iql sepsis:cql [--seeds 0 1 2] [--set KEY=VALUE]

`sepsis` needs `pip install --no-deps icu-sepsis`, for the matrices of Choudhary, Gupta and Thomas (2024).
"""

import argparse
import itertools
import json
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import tfq
from tfq.config.yaml import parse_assignment
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.evaluation.episodes import play
from tfq.policies.policy import policy_behind

ENVS = {"pole": "CartPole-v1", "lander": "LunarLander-v3", "pendulum": "Pendulum-v1"}
SEPSIS_COLUMNS = {
    "episode": "patient",
    "order": "hour",
    "observation": {"state": "category"},
    "action": {"dose": "category"},
    "reward": "survived",
    "terminated": "left",
}
LIVING_STATES = 713


def record_steps(source: Any, env: str, steps: int, out: Path, seed: int) -> None:
    """Whole episodes, up to about as many steps."""
    with tempfile.TemporaryDirectory() as scratch:
        trial = tfq.record(source, env, out=Path(scratch, "trial.parquet"), episodes=30, seed=seed)
    print(tfq.record(source, env, out=out, episodes=round(steps / float(np.mean(trial.lengths))), seed=seed))


def sepsis_matrices() -> dict[str, np.ndarray]:
    package = find_spec("icu_sepsis")
    assert package and package.origin
    return dict(np.load(Path(package.origin).parent / "envs/assets/dynamics.npz"))


def sepsis_table(episodes: int, seed: int = 0) -> pa.Table:
    matrices, random, parts = sepsis_matrices(), np.random.default_rng(seed), list[pa.Table]()

    def draw(chances: np.ndarray) -> np.ndarray:
        sums = chances.cumsum(1)
        return (sums < random.random((len(sums), 1)) * sums[:, -1:]).sum(1)

    patient, state = np.arange(episodes), random.choice(len(matrices["d_0"]), episodes, p=matrices["d_0"])
    while len(patient):
        dose = draw(matrices["expert_policy"][state])
        following = draw(matrices["tx_mat"][state, dose])
        left, survived = following >= LIVING_STATES, matrices["r_mat"][state, dose, following]
        columns = {"patient": patient, "hour": np.full(len(patient), 4 * len(parts)), "state": state, "dose": dose}
        parts.append(pa.table(columns | {"survived": survived, "left": left}))
        patient, state = patient[~left], following[~left]
    return pa.concat_tables(parts)


def survival(doses: np.ndarray) -> float:
    """The exact value of the policy that gives these doses in the living states."""
    matrices, states = sepsis_matrices(), np.arange(LIVING_STATES)
    moves = matrices["tx_mat"][states, doses]
    rewards = (moves * matrices["r_mat"][states, doses]).sum(1)
    values = np.linalg.solve(np.eye(LIVING_STATES) - moves[:, :LIVING_STATES], rewards)
    return float(matrices["d_0"][:LIVING_STATES] @ values)


def make(folder: Path) -> None:
    for name in (*ENVS, "sepsis"):
        (folder / name).mkdir(parents=True)
    pyarrow.parquet.write_table(sepsis_table(50_000), folder / "sepsis/log.parquet")
    print(tfq.record("random", ENVS["pendulum"], out=folder / "pendulum/log.parquet", episodes=1000))
    expert = tfq.train("ppo", ENVS["pole"], out=folder / "expert", target_return=500)
    print(tfq.record(expert, out=folder / "pole/log.parquet", episodes=100))
    record_steps("random", ENVS["lander"], 100_000, folder / "lander/random.parquet", seed=1)
    record_middling(folder / "lander/dqn.parquet")


def record_middling(out: Path) -> None:
    """Of the first DQN whose true return is near 100. Many have a lucky evaluation, or leap past it."""
    for seed in itertools.count(1):
        with (
            tempfile.TemporaryDirectory() as run,
            tfq.start("dqn", ENVS["lander"], out=run, seed=seed, steps=100_000, eval_freq=2000) as training,
        ):
            for report in training:
                is_near = 50 < report.scalars.get("eval/mean_reward", 0) < 150
                if is_near and 85 < tfq.evaluate(training.policy, episodes=100).mean_return < 115:
                    return record_steps(training.policy, ENVS["lander"], 100_000, out, seed=2)
    return None


def score(folder: Path, name: str, algo: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Unless the settings name an `env`, the export is chosen on held-out episodes."""
    columns, started = SEPSIS_COLUMNS if name == "sepsis" else None, time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        run = tfq.train(algo, data=folder / name, columns=columns, out=out, seed=seed, **settings)
        seconds = time.monotonic() - started
        with tfq.load(run) as policy:
            inner = policy_behind(policy)
            assert inner and inner.description
            if name == "sepsis":
                result = survival(policy.act_batch({"state": np.arange(LIVING_STATES)}))
            else:
                # The episodes that tools/logs_peer.py plays.
                with closing(CheckedEnv(EnvRecipe(ENVS[name]))) as player:
                    result = play(inner.bind(player.spec), player, range(50)).mean_return
            chosen = inner.description.scores["policy_steps"]
    return {"data": name, "algo": algo, "seed": seed, "score": result, "chosen": chosen, "seconds": round(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["make", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("pairs", nargs="*", metavar="DATA:ALGO")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if arguments.command == "make":
        return make(arguments.folder)
    settings = dict(parse_assignment(each, "--set") for each in arguments.set)
    for pair in arguments.pairs:
        name, algo = pair.split(":")
        for seed in arguments.seeds:
            print(json.dumps(score(arguments.folder, name, algo, seed, settings) | settings), flush=True)
    return None


if __name__ == "__main__":
    main()
