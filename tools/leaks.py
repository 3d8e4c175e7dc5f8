"""What each of many tiny calls in one process leaves behind: resident memory, Python objects and graphs.

python tools/leaks.py dqn CartPole-v1 xla=false
"""

import argparse
import gc
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import tfq
from tfq.config.yaml import parse_assignment
from tfq.nn.runtime.backend import tf

_REPLAY: dict[str, int] = {
    "learning_starts": 16,
    "batch_size": 16,
    "train_freq": 8,
    "gradient_steps": 2,
    "buffer_size": 1000,
}
_TINY = {"a2c": {"n_envs": 2}, "ppo": {"n_envs": 2, "n_steps": 16, "batch_size": 16, "n_epochs": 2}}
# These fill caches and the allocator's pools.
_FIRST_CALLS = 3


def in_use() -> tuple[float, int, int]:
    while gc.collect():
        pass
    objects = gc.get_objects()
    graphs = sum(issubclass(type(each), tf.Graph) for each in objects)
    return psutil.Process().memory_info().rss / 1e6, len(objects), graphs


def show_growth(name: str, call: Callable[[int], object], calls: int) -> None:
    for index in range(_FIRST_CALLS):
        call(index)
    before = in_use()
    for index in range(calls):
        call(_FIRST_CALLS + index)
    megabytes, objects, graphs = np.subtract(in_use(), before) / calls
    print(f"| `{name}` | {megabytes:.2f} | {objects:,.0f} | {graphs:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algo")
    parser.add_argument("env")
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--vary", action="store_true", help="give each run another learning rate")
    parser.add_argument("--calls", type=int, default=16)
    arguments = parser.parse_args()
    algo, env, calls = arguments.algo, arguments.env, arguments.calls
    settings: dict[str, Any] = {"net_arch": [16], "steps": 64, "eval_freq": 0, **_TINY.get(algo, _REPLAY)}
    settings |= dict(parse_assignment(change, "a change") for change in arguments.changes)
    print("| For each call of | MB | Objects | Graphs |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "0")

        def train(seed: int) -> None:
            varied: dict[str, Any] = {"learning_rate": 1e-4 * (1 + seed)} if arguments.vary else {}
            tfq.train(algo, env, out=f"{folder}/{seed}", seed=seed, **settings | varied)

        show_growth("tfq.train", train, calls)
        show_growth("tfq.load", lambda _: tfq.load(run), calls)
        show_growth("tfq.evaluate", lambda _: tfq.evaluate(run, episodes=1), calls)


if __name__ == "__main__":
    main()
