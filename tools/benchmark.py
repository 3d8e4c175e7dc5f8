"""Steady environment steps per second, beside Stable-Baselines3 and SBX. Run nothing else meanwhile.

python -m venv .venv-peers
.venv-peers/bin/pip install torch==2.13.0
.venv-peers/bin/pip install stable-baselines3 sbx-rl "gymnasium[box2d]"
python tools/benchmark.py --peers .venv-peers/bin/python
python tools/benchmark.py --replay
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from workloads import REPLAY_VARIANTS, WORKLOADS

Speeds = dict[tuple[str, str, int], list[float]]


def measure(pythons: dict[str, str], names: list[str], threads: list[int], repeats: int, seconds: float) -> Speeds:
    """The libraries take turns, so that a slow minute of the machine falls on all of them."""
    speeds: Speeds = defaultdict(list)
    for _ in range(repeats):
        for count in threads:
            for library, python in pythons.items():
                script = str(Path(__file__).with_name("workloads.py"))
                command = [python, script, library, *names, f"--threads={count}", f"--seconds={seconds}"]
                output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
                for result in map(json.loads, output.splitlines()):
                    if result["speed"]:
                        speeds[result["name"], library, count].append(result["speed"])
                        print(f"{library} {count} {result['name']} {result['speed']:.0f}", file=sys.stderr, flush=True)
    return speeds


def best(speeds: Speeds, name: str, library: str) -> tuple[float, int]:
    """The median at the library's best thread count, and that count."""
    medians = [(statistics.median(runs), key[2]) for key, runs in speeds.items() if key[:2] == (name, library)]
    return max(medians, default=(0.0, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="some of the workloads, or of the replay variants")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peers", help="the Python of the peers' virtual environment")
    mode.add_argument("--replay", action="store_true", help="what priorities and a large buffer cost on dqn-steady")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0)
    arguments = parser.parse_args()
    names = arguments.names or list(REPLAY_VARIANTS if arguments.replay else WORKLOADS)
    if arguments.replay:
        speeds = measure({"tfq": sys.executable}, names, [1], arguments.repeats, arguments.seconds)
        print("| Replay | Steps/s |\n|---|--:|")
        for name in names:
            print(f"| {name} | {best(speeds, name, 'tfq')[0]:,.0f} |")
        return
    pythons = {"tfq": sys.executable, "sb3": arguments.peers, "sbx": arguments.peers}
    speeds = measure(pythons, names, [1, 2], arguments.repeats, arguments.seconds)
    print("| Workload | tfq | Stable-Baselines3 | SBX | Ratio to the faster |\n|---|--:|--:|--:|--:|")
    for name in names:
        results = [best(speeds, name, library) for library in pythons]
        cells = " | ".join(f"{speed:,.0f} ({threads})" if speed else "none" for speed, threads in results)
        print(f"| {name} | {cells} | {results[0][0] / max(results[1:])[0]:.2f} |")


if __name__ == "__main__":
    main()
