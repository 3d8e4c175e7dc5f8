"""Time and memory at ten times the usual run length, buffer and number of environments. Run nothing else meanwhile.

python tools/scaling.py
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import tfq

_DQN = {
    "algo": "dqn",
    "steps": 100_000,
    "buffer_size": 100_000,
    "layer_norm": False,
    "per_alpha": 0.6,
    "train_freq": 80,
}
_PPO = {"algo": "ppo", "steps": 100_000, "n_envs": 8, "n_steps": 128, "n_epochs": 4}
# The larger buffer needs the longer run to fill it. `train_freq` counts vector steps, and keeps the update ratio.
CASES: dict[str, dict[str, Any]] = {
    "DQN: 100k steps, a buffer of 100k, 1 environment": _DQN,
    "10 times the steps": _DQN | {"steps": 1_000_000},
    "10 times the steps and the buffer": _DQN | {"steps": 1_000_000, "buffer_size": 1_000_000},
    "10 times the environments": _DQN | {"train_freq": 8, "n_envs": 10},
    "PPO: 100k steps, 8 environments": _PPO,
    "10 times the steps and the environments": _PPO | {"steps": 1_000_000, "n_envs": 80},
}


def measure(settings: dict[str, Any]) -> str:
    with tempfile.TemporaryDirectory() as folder, tfq.start(env="CartPole-v1", out=folder, **settings) as training:
        first = next(report for report in training if "train/learning_rate" in report.scalars)
        *_, last = training
        speed = (last.step - first.step) / (last.seconds - first.seconds)
        started = time.monotonic()
        training.finish()
        finishing = time.monotonic() - started
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"{speed:,.0f} | {finishing:.1f} | {peak / 1e6:,.0f} | {stored / 1e6:.1f}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print("| Run | Steps/s | Seconds to finish | Peak MB | Run folder, MB |\n|---|--:|--:|--:|--:|")
    # A process for each case, since a peak never falls.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = pool.map(measure, [settings | {"eval_freq": 0} for settings in CASES.values()])
        for name, row in zip(CASES, rows, strict=True):
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
