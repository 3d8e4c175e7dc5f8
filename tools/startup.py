"""A run of 256 steps as a process, export included, beside one that only imports TensorFlow and Keras.

python tools/startup.py dqn CartPole-v1
"""

import statistics
import subprocess
import sys
import tempfile
import time

_REPEATS = 3


def seconds_of(*arguments: str) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.monotonic() - started


def measure(algo: str, env: str) -> tuple[float, float]:
    flags = [
        f"--algo={algo}",
        f"--env={env}",
        "--steps=256",
        *["--set=learning_starts=64"] * (algo not in ("a2c", "ppo")),
    ]
    with tempfile.TemporaryDirectory() as folder:
        return seconds_of("-c", "import tensorflow, keras"), seconds_of("-m", "tfq", "train", *flags, f"--out={folder}")


if __name__ == "__main__":
    bare, run = map(statistics.median, zip(*(measure(*sys.argv[1:]) for _ in range(_REPEATS)), strict=True))
    print(f"The import takes {bare:.1f} s, and the run {run:.1f} s: {run / bare:.2f} times as long")
