"""Seconds from starting a process to a good policy, beside the peers. Each process gets one core to itself.

python tools/race.py --peers .venv-peers/bin/python               # benchmark.py --help shows how to install the peers
python tools/race.py --peers .venv-peers/bin/python --defaults    # scores after equal steps

All play the same episodes, and each runs until it reaches the goal or the end of its own steps. tfq's time includes its
evaluations and its verified export. The peers' evaluations are not counted.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from typing import NamedTuple

from contestants import DEFAULTS, EPISODES, EPISODES_WITHOUT_A_GOAL, RACES

from tfq.evaluation.episodes import episode_seeds
from tfq.utils.seeding import Stream

_LIBRARIES = ("tfq", "stable_baselines3", "sbx")


class Finish(NamedTuple):
    seconds: float
    score: float
    is_good: bool

    def __str__(self) -> str:
        return f"{self.seconds:.0f}" if self.is_good else f"({self.score:.0f} at {self.seconds:.0f})"


class Track:
    def __init__(self, peers: str, kept: Path | None) -> None:
        self._peers, self._kept = peers, kept
        self._free_cores: Queue[int] = Queue()
        for core in os.sched_getaffinity(0):
            self._free_cores.put(core)

    def run_all(self, names: list[str], libraries: list[str], seeds: list[int]) -> dict[tuple[str, str], list[Finish]]:
        with ThreadPoolExecutor(self._free_cores.qsize()) as pool:
            runs = {
                (name, library): [pool.submit(self._finish, library, name, seed) for seed in seeds]
                for name in names
                for library in libraries
            }
        return {key: [each.result() for each in futures] for key, futures in runs.items()}

    def _finish(self, library: str, name: str, seed: int) -> Finish:
        file = self._kept and self._kept / f"{name} {library} {seed}.json"
        if file and file.exists():
            return Finish(*json.loads(file.read_text()))
        finish = self._run(library, name, seed)
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(finish))
        return finish

    def _run(self, library: str, name: str, seed: int) -> Finish:
        python, goal = sys.executable if library == "tfq" else self._peers, (RACES | DEFAULTS)[name].goal
        if goal is None:
            episodes = episode_seeds(0, Stream.EVALUATION, EPISODES_WITHOUT_A_GOAL)
        else:
            episodes = episode_seeds(seed, Stream.SELECTION, EPISODES)
        core, started = self._free_cores.get(), time.monotonic()
        command = ["taskset", "-c", str(core), python, str(Path(__file__).with_name("contestants.py")), library, name]
        with subprocess.Popen([*command, *map(str, (seed, *episodes))], stdout=subprocess.PIPE, text=True) as process:
            for result in map(json.loads, process.stdout or ()):
                started += result["evaluating"]
                finish = Finish(time.monotonic() - started, result["score"], goal is None or result["score"] >= goal)
        self._free_cores.put(core)
        # A crash must not pass for a slow run.
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        print(library, name, seed, finish, result, file=sys.stderr, flush=True)
        return finish


def median_finish(finishes: list[Finish]) -> Finish:
    """A run that ended short of the goal comes behind all that reached it."""
    return sorted(finishes, key=lambda each: (not each.is_good, each.seconds))[len(finishes) // 2]


def race(track: Track, names: list[str], libraries: list[str], seeds: list[int]) -> None:
    finishes = track.run_all(names, libraries, seeds)
    print(f"| Race | {' | '.join(libraries)} | Times sooner than each |\n|{'---|' * (len(libraries) + 2)}")
    for name in names:
        first, *others = (median_finish(finishes[name, library]) for library in libraries)
        sooner = [f"{each.seconds / first.seconds:.1f}" if each.is_good else "it missed" for each in others]
        cells = " | ".join(", ".join(map(str, finishes[name, library])) for library in libraries)
        print(f"| {name} | {cells} | {', '.join(sooner) if first.is_good else 'missed'} |")


def defaults(track: Track, names: list[str], libraries: list[str], seeds: list[int]) -> None:
    finishes = track.run_all(names, libraries, seeds)
    print(f"| Case | {' | '.join(f'{each} | Seconds' for each in libraries)} |\n|---|{'---|--:|' * len(libraries)}")
    for name in names:
        runs = [finishes[name, library] for library in libraries]
        cells = [f"{', '.join(f'{one.score:.4g}' for one in each)} | {median_finish(each)}" for each in runs]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="some of the races")
    parser.add_argument("--peers", required=True, help="the Python of the peers' virtual environment")
    parser.add_argument("--defaults", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--libraries", nargs="+", choices=_LIBRARIES)
    parser.add_argument("--keep", type=Path, help="a folder of finishes. Those that it holds are not run again")
    arguments = parser.parse_args()
    track, names, libraries = Track(arguments.peers, arguments.keep), arguments.names, arguments.libraries
    if arguments.defaults:
        defaults(track, names or list(DEFAULTS), libraries or list(_LIBRARIES[:2]), arguments.seeds)
    else:
        race(track, names or list(RACES), libraries or list(_LIBRARIES), arguments.seeds)


if __name__ == "__main__":
    main()
