"""CPU seconds to start, export and load a policy, as a Dict observation gets more keys.

python tools/many_keys.py 20 200
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium import spaces

import tfq
from tfq.api.export import export


class ManyKeys(gymnasium.Env):
    def __init__(self, keys: int) -> None:
        self.observation_space = spaces.Dict({f"key_{index}": spaces.Box(-1, 1, (2,)) for index in range(keys)}, seed=0)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation_space.sample(), float(action), bool(action), False, {}


@contextmanager
def timed() -> Iterator[None]:
    started = time.process_time()
    yield
    print(f" {time.process_time() - started:.2f} |", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keys", type=int, nargs="+")
    parser.add_argument("--no-xla", action="store_true")
    arguments = parser.parse_args()
    settings: dict[str, Any] = {"steps": 32, "n_envs": 2, "n_steps": 16, "batch_size": 16, "eval_freq": 0}
    print("| Keys | Start and first update | Export | Load and act |\n|--:|--:|--:|--:|")
    for keys in arguments.keys:
        print(f"| {keys} |", end="")
        with tempfile.TemporaryDirectory() as run:
            settings |= {"env_kwargs": {"keys": keys}, "xla": not arguments.no_xla}
            with timed(), tfq.start("ppo", ManyKeys, out=run, **settings) as training:
                list(training)
            with timed():
                version = export(Path(run), Path(run, "export"))
            with timed(), tfq.load(version) as policy:
                policy.act(ManyKeys(keys).reset()[0])
        print()


if __name__ == "__main__":
    main()
