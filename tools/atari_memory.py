"""Peak memory of a full Atari buffer while it is filled, sampled, saved and restored. It needs 8 GB of disk.

python tools/atari_memory.py 1_000_000

One real rollout is stored again and again, since the emulator would take ten minutes to play them all.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from dataclasses import replace
from typing import Any

from tfq.runs.resolve import resolve
from tfq.spaces.rollout import CHOICE
from tfq.training.launch import begin, reopen


def show_peak(moment: str) -> None:
    print(f"Peak {moment}: {1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9:.2f} GB", flush=True)


def fill(folder: str, steps: int) -> None:
    settings: dict[str, Any] = {"buffer_size": steps, "learning_starts": 100, "per_alpha": 0.5}
    with begin(resolve({"algo": "dqn", "env": "ALE/Breakout-v5", **settings}), folder) as training:
        next(report for report in training if "train/loss" in report.scalars)
        loop: Any = training.loop
        rollout = loop.source.collector.collect(50)
        show_peak("with an empty buffer")
        for _ in range(steps // rollout.real.size + 1):
            loop.memory.buffer.add(replace(rollout, action=rollout.extras[CHOICE]))
        next(training)
        show_peak(f"with {len(loop.memory.buffer):,} steps")
        started = time.monotonic()
    show_peak(f"after a checkpoint, which took {time.monotonic() - started:.0f} s")


def restore(folder: str, steps: int) -> None:
    training = reopen(folder, None)
    assert training
    next(report for report in training if report.scalars.get("replay/size", 0) > 0.9 * steps)
    show_peak("of a new process that has resumed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=int, help="the buffer's size")
    size = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as scratch:
        for phase in (fill, restore):
            process = multiprocessing.get_context("spawn").Process(target=phase, args=(scratch, size))
            process.start()
            process.join()
