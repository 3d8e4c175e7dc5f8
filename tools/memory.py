"""Resident memory and speed over a run, and what its checkpoints cost. Run nothing else meanwhile.

python tools/memory.py dqn CartPole-v1 steps=500_000 buffer_size=50_000
"""

import argparse
import resource
import tempfile
import time
from typing import Any
from unittest import mock

import psutil

import tfq
from tfq.config.yaml import parse_assignment
from tfq.training.callbacks.checkpoint import CheckpointCallback


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algo")
    parser.add_argument("env")
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = dict(parse_assignment(change, "a change") for change in arguments.changes)
    save, saves = CheckpointCallback.save, []

    def timed_save(callback: CheckpointCallback) -> Any:
        started = time.perf_counter()
        state = save(callback)
        saves.append(time.perf_counter() - started)
        return state

    print("| Step | Resident MB | Steps/s |\n|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(CheckpointCallback, "save", timed_save),
        tfq.start(arguments.algo, arguments.env, out=folder, **settings) as training,
    ):
        tenths, since = 0, (0, 0.0)
        for report in training:
            if 10 * report.step // report.total_steps > tenths:
                tenths += 1
                speed, since = (report.step - since[0]) / (report.seconds - since[1]), (report.step, report.seconds)
                print(
                    f"| {report.step:,} | {psutil.Process().memory_info().rss / 1e6:.0f} | {speed:,.0f} |", flush=True
                )
    share = sum(saves) / report.seconds
    print(f"\n{len(saves)} checkpoints took {sum(saves):.2f} s of {report.seconds:.0f} s: {share:.2%}")
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
