"""Learning from the logs of mediocre rules in the suite's problems, judged by the true return.

python tools/suite_logs.py [TASK...] [--epsilon 0.2] [--algo fqi] [--seeds 0] [--rows 50000]

A score is 0 for the rule without its exploring, and 1 for the optimum. `guess` is the gain over the logger that the
run's last message gives for a long episode, and `gain` is the true one, both in the same unit as the score. Without
names, it takes the tasks that no default was tuned on.
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from operations.logs import RULES, inputs_of, rule_of, table_of
from operations.problems import TASKS
from operations.task import State

import tfq

EPISODES = 400


def score(name: str, rows: int, epsilon: float, algo: str | None, seed: int) -> dict[str, Any]:
    task = TASKS[name]()
    table, columns = table_of(task, rows, epsilon, seed)
    with tempfile.TemporaryDirectory() as out:
        table.to_parquet(path := Path(out, "log.parquet"))
        started = time.monotonic()
        run = tfq.train(algo, data=path, columns=columns, out=Path(out, "run"), seed=seed)
        seconds = round(time.monotonic() - started)
        with tfq.load(run) as policy:

            def learned(step: int, state: State, observation: np.ndarray) -> np.ndarray:
                mask = task.legal(state)[:, np.unique(table.a0)] if task.legal else None
                action = policy.act_batch(inputs_of(observation), action_mask=mask)
                return np.stack(list(action.values()), 1) if isinstance(action, dict) else np.asarray(action)

            ours, rule, best = (task.returns(each, EPISODES).mean() for each in (learned, rule_of(task), task.optimum))
    scores = {"score": ours - rule, "gain": ours - table.groupby("episode").reward.sum().mean()}
    if guess := re.search(r"overstates it:\n.*: ([-+]\S+)", run.summary):
        scores["guess"] = float(guess[1].replace(",", ""))
    scaled = {key: round(float(value / (best - rule)), 2) for key, value in scores.items()}
    return {"task": name, "seed": seed, **scaled, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=[name for name in RULES if TASKS[name].is_held_out])
    parser.add_argument("--epsilon", type=float, default=0.2)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--algo")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    for name in arguments.tasks:
        for seed in arguments.seeds:
            print(json.dumps(score(name, arguments.rows, arguments.epsilon, arguments.algo, seed)), flush=True)


if __name__ == "__main__":
    main()
