"""Trains on several seeds, and scores each exported policy on 100 greedy episodes that it has never seen.

python tools/scores.py dqn:CartPole-v1 sac:Pendulum-v1 --seeds 1 2 3
python tools/scores.py "dqn:Acrobot-v1 n_steps=1" --seeds 101 102     # an experiment, on seeds kept for tuning
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tfq
from tfq.config.yaml import parse_assignment


def score(case: str, seed: int, keep: Path | None) -> tuple[float, int, float, float]:
    name, *changes = case.split()
    algo, env = name.split(":", 1)
    settings = dict(parse_assignment(change, "a change") for change in changes)
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep / re.sub(r"\W+", "_", case) / f"seed_{seed}" if keep else scratch
        started = time.monotonic()
        evaluating, step = 0.0, 0
        with tfq.start(algo, env, out=folder, seed=seed, **settings) as training:
            for report in training:
                evaluating += 1e-6 * report.scalars.get("time/evaluation_us", 0) * (report.step - step)
                step = report.step
            run = training.finish()
        seconds = time.monotonic() - started
        return tfq.evaluate(run.path, episodes=100, seed=seed).mean_return, run.steps, seconds, evaluating / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", help="ALGO:ENV, optionally followed by KEY=VALUE changes")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, for `curves.py`")
    arguments = parser.parse_args()
    print("| Case | Steps | Mean | Each seed | Seconds per run | Evaluating |\n|---|--:|--:|---|--:|--:|")
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        pending = {
            case: [pool.submit(score, case, seed, arguments.keep) for seed in arguments.seeds]
            for case in arguments.cases
        }
        for case, futures in pending.items():
            returns, steps, seconds, shares = zip(*(future.result() for future in futures), strict=True)
            each = ", ".join(f"{value:.1f}" for value in returns)
            mean, duration = statistics.mean(returns), statistics.median(seconds)
            print(f"| {case} | {max(steps):,} | {mean:.1f} | {each} | {duration:.0f} | {max(shares):.0%} |", flush=True)


if __name__ == "__main__":
    main()
