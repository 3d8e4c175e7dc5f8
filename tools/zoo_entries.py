"""How many of RL Baselines3 Zoo's entries tfq accepts, and why it refuses the others. No environment is made.

pip download --no-deps rl_zoo3 && unzip rl_zoo3-*.whl && python tools/zoo_entries.py rl_zoo3/hyperparams
"""

import logging
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tfq import UsageError
from tfq.runs.resolve import resolve

ALGORITHMS = ["a2c", "ppo", "ppo_lstm", "dqn", "qrdqn", "sac", "td3", "ddpg", "tqc", "crossq", "her"]
STAND_INS = {"atari": "ALE/Pong-v5", "default": "Other-v0"}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    accepted = total = 0
    for path in (Path(sys.argv[1], f"{name}.yml") for name in ALGORITHMS):
        for env in YAML(typ="safe").load(path):
            total += 1
            try:
                resolve({"env": STAND_INS.get(env, env)}, path)
                accepted += 1
            except UsageError as error:
                print(f"{path.name}, {env}: {error}")
    print(f"{accepted} of {total} are accepted.")
