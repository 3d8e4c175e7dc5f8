"""Seconds from the command to the first update, and from the last update to the process's end. The median of five.

python tools/startup.py dqn CartPole-v1
"""

import statistics
import subprocess
import sys
import tempfile
import time

_RUN = """
import sys, time, tfq
with tfq.start(*sys.argv[1:3], out=sys.argv[3], steps=2000, eval_freq=0) as training:
    print(time.time())
    next(report for report in training if "train/learning_rate" in report.scalars)
    print(time.time())
    list(training)
    print(time.time())
    training.finish()
"""


def measure(algo: str, env: str) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.time()
        output = subprocess.check_output([sys.executable, "-c", _RUN, algo, env, folder])
        ready, first, last = map(float, output.split())
        return ready - started, first - started, time.time() - last


if __name__ == "__main__":
    ready, first, last = map(statistics.median, zip(*(measure(*sys.argv[1:]) for _ in range(5)), strict=True))
    print(f"First step after {ready:.1f} s, first update after {first:.1f} s, {last:.1f} s from the last to the end")
