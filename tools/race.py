"""Seconds from starting a process to a good policy, beside the peers. Each process gets one core to itself.

python tools/race.py --peers .venv-peers/bin/python               # benchmark.py --help shows how to install the peers
python tools/race.py --peers .venv-peers/bin/python --defaults    # scores where tfq has no preset

tfq's time includes its evaluations and its verified export. The peers' evaluations are not counted.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from typing import NamedTuple

from contestants import DEFAULTS, EPISODES, RACES

from tfq.core.seeding import Stream
from tfq.evaluation.playing import episode_seeds


class Finish(NamedTuple):
    seconds: float
    score: float
    is_good: bool

    def __str__(self) -> str:
        return f"{'' if self.is_good else '>'}{self.seconds:.0f}"


class Track:
    def __init__(self, peers: str) -> None:
        self._peers = peers
        self._free_cores: Queue[int] = Queue()
        for core in os.sched_getaffinity(0):
            self._free_cores.put(core)
        self.pool = ThreadPoolExecutor(self._free_cores.qsize())

    def run(self, library: str, name: str, seed: int, patience: float = math.inf) -> Finish:
        """A peer is stopped at its first evaluation after `patience` seconds."""
        python, case = sys.executable if library == "tfq" else self._peers, (RACES | DEFAULTS)[name]
        episodes = episode_seeds(seed, Stream.SELECTION, EPISODES) if case.shares_episodes else []
        arguments, goal = [library, name, *map(str, (seed, *episodes))], case.goal
        core, started = self._free_cores.get(), time.monotonic()
        command = ["taskset", "-c", str(core), python, str(Path(__file__).with_name("contestants.py"))]
        with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True) as process:
            for result in map(json.loads, process.stdout or ()):
                started += result["evaluating"]
                finish = Finish(time.monotonic() - started, result["score"], goal is None or result["score"] >= goal)
                if finish.seconds > patience:
                    process.terminate()
                    break
        self._free_cores.put(core)
        # A crash must not pass for a slow run.
        if process.returncode not in (0, -signal.SIGTERM):
            raise subprocess.CalledProcessError(process.returncode, process.args)
        print(library, name, seed, finish, result, file=sys.stderr, flush=True)
        return finish


def race(track: Track, names: list[str], seeds: list[int], patience: dict[str, float]) -> None:
    ours = {name: [track.pool.submit(track.run, "tfq", name, seed) for seed in seeds] for name in names}
    medians = {name: statistics.median(each.result().seconds for each in ours[name]) for name in names}
    theirs = {
        (name, peer): [track.pool.submit(track.run, peer, name, seed, times * medians[name]) for seed in seeds]
        for name in names
        for peer, times in patience.items()
    }
    print("| Race | tfq | Stable-Baselines3 | SBX | Times sooner than each |\n|---|---|---|---|---|")
    ratios = []
    for name in names:
        finishes = [
            [each.result() for each in runs] for runs in (ours[name], *(theirs[name, peer] for peer in patience))
        ]
        own, *others = (median_finish(each) for each in finishes)
        ratios.append(others[0].seconds / own.seconds)
        sooner = [
            f"{'' if other.is_good else '>'}{other.seconds / own.seconds:.1f}" if own.is_good else "missed"
            for other in others
        ]
        print(f"| {name} | {' | '.join(', '.join(map(str, each)) for each in finishes)} | {', '.join(sooner)} |")
    print(f"\nGeometric mean against Stable-Baselines3: {statistics.geometric_mean(ratios):.1f}")


def median_finish(finishes: list[Finish]) -> Finish:
    """A run that never got there counts with the time that it had, so the median may be only a lower bound."""
    middle = sorted(finishes)[len(finishes) // 2]
    return middle._replace(is_good=all(each.is_good for each in finishes if each.seconds <= middle.seconds))


def defaults(track: Track, names: list[str], seeds: list[int]) -> None:
    libraries = ("tfq", "stable_baselines3")
    runs = {
        (name, library): [track.pool.submit(track.run, library, name, seed) for seed in seeds]
        for name in names
        for library in libraries
    }
    print("| Case | tfq | Seconds | Stable-Baselines3 | Seconds |\n|---|---|--:|---|--:|")
    for name in names:
        cells = []
        for library in libraries:
            finishes = [each.result() for each in runs[name, library]]
            cells += [", ".join(f"{each.score:.4g}" for each in finishes), str(median_finish(finishes))]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="some of the races")
    parser.add_argument("--peers", required=True, help="the Python of the peers' virtual environment")
    parser.add_argument("--defaults", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument(
        "--patience",
        type=float,
        nargs=2,
        default=[math.inf] * 2,
        metavar=("SB3", "SBX"),
        help="stop a peer at this many times tfq's median",
    )
    arguments = parser.parse_args()
    track = Track(arguments.peers)
    if arguments.defaults:
        defaults(track, arguments.names or list(DEFAULTS), arguments.seeds)
    else:
        patience = dict(zip(("stable_baselines3", "sbx"), arguments.patience, strict=True))
        race(track, arguments.names or list(RACES), arguments.seeds, patience)


if __name__ == "__main__":
    main()
