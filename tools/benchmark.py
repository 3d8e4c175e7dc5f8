"""Steady environment steps per second, beside Stable-Baselines3, SBX and RLtools. Run nothing else meanwhile.

python -m venv .venv-peers
.venv-peers/bin/pip install torch==2.13.0
.venv-peers/bin/pip install stable-baselines3 sbx-rl "gymnasium[box2d,mujoco]" imageio ale-py opencv-python-headless
.venv-peers/bin/pip install "rltools[mkl]"    # needs g++
python tools/benchmark.py --peers .venv-peers/bin/python
python tools/benchmark.py --replay
python tools/benchmark.py --pair dqn-burst ppo
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import limits
from workloads import REPLAY_VARIANTS, WORKLOADS

Result = dict[str, Any]
Results = dict[tuple[str, str, int], list[Result]]

_PARTS = ("environment", "acting", "memory", "pipeline", "update", "bookkeeping")


def launch(python: str, library: str, names: list[str], threads: int, seconds: float) -> subprocess.Popen[str]:
    script = str(Path(__file__).with_name("workloads.py"))
    command = [python, script, library, *names, f"--threads={threads}", f"--seconds={seconds}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def results_of(process: subprocess.Popen[str]) -> list[Result]:
    output = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return [result for result in map(json.loads, output.splitlines()) if result["speed"]]


def measure(pythons: dict[str, str], names: list[str], threads: list[int], repeats: int, seconds: float) -> Results:
    """The libraries take turns, so that a slow minute of the machine falls on all of them.

    The first turn tries each number of threads, and the later ones only the better.
    """
    results: Results = defaultdict(list)
    for turn in range(repeats):
        for count, (library, python) in itertools.product(threads, pythons.items()):
            due = [name for name in names if not turn or (name, library, count) in results]
            for result in results_of(launch(python, library, due, count, seconds)) if due else ():
                results[result["name"], library, count].append(result)
                print(f"{library} {count} {result['name']} {result['speed']:.0f}", file=sys.stderr, flush=True)
        for slower in [key for key in results if key[2] != best(results, *key[:2])["threads"]]:
            del results[slower]
    return results


def best(results: Results, name: str, library: str) -> Result:
    """The median run at the library's best thread count."""
    medians = [
        sorted(runs, key=lambda run: run["speed"])[len(runs) // 2] | {"threads": key[2]}
        for key, runs in results.items()
        if key[:2] == (name, library)
    ]
    return max(medians, key=lambda run: run["speed"], default={"speed": 0})


def beside_peers(peers: str, names: list[str], repeats: int, seconds: float) -> None:
    pythons = dict.fromkeys(("tfq", "tfq-bfloat16"), sys.executable) | dict.fromkeys(("sb3", "sbx", "rltools"), peers)
    results = measure(pythons, names, [1, 2], repeats, seconds)
    print("| Workload | tfq | In bfloat16 | Stable-Baselines3 | SBX | RLtools | Ratio | In bfloat16 |")
    print(f"|---|{'--:|' * 7}")
    for name in names:
        runs = [best(results, name, library) for library in pythons]
        cells = " | ".join(f"{run['speed']:,.0f} ({run['threads']})" if run["speed"] else "none" for run in runs)
        fastest = max(run["speed"] for run in runs[2:])
        ratios = " | ".join(f"{run['speed'] / fastest:.2f}" if run["speed"] else "none" for run in runs[:2])
        print(f"| {name} | {cells} | {ratios} |")
    rate = limits.multiplications_per_second()
    print(f"\nMicroseconds for each step. One core reaches {2 * rate / 1e9:.0f} GFLOP/s.\n")
    print(f"| Workload | {' | '.join(_PARTS)} | Limit | Share of the limit |\n|---|{'--:|' * (len(_PARTS) + 2)}")
    for name in names:
        run = best(results, name, "tfq")
        stepping, multiplying = limits.environment_seconds(name), limits.multiplications(name) / rate
        limit = max(stepping, (stepping + multiplying) / 2)
        cells = " | ".join(f"{run['parts'][part]:,.1f}" for part in _PARTS)
        print(f"| {name} | {cells} | {1e6 * limit:,.1f} | {limit * run['speed']:.0%} |")


def replay_costs(names: list[str], repeats: int, seconds: float) -> None:
    results = measure({"tfq": sys.executable}, names, [1], repeats, seconds)
    print("| Replay | Steps/s |\n|---|--:|")
    for name in names:
        print(f"| {name} | {best(results, name, 'tfq')['speed']:,.0f} |")


def two_at_once(names: list[str], repeats: int, seconds: float) -> None:
    def total_speed(name: str, copies: int) -> float:
        processes = [launch(sys.executable, "tfq-serial", [name], 1, seconds) for _ in range(copies)]
        return sum(results_of(process)[0]["speed"] for process in processes)

    for name in names:
        ratio = statistics.median(total_speed(name, 2) / total_speed(name, 1) for _ in range(repeats))
        print(f"{name}: two runs do {ratio:.2f} times the work of one", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="some of the workloads, or of the replay variants")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peers", help="the Python of the peers' virtual environment")
    mode.add_argument("--replay", action="store_true", help="what priorities and a large buffer cost on dqn-steady")
    mode.add_argument("--pair", action="store_true", help="two runs at once against one, on a core each")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0)
    arguments = parser.parse_args()
    plan = (
        arguments.names or list(REPLAY_VARIANTS if arguments.replay else WORKLOADS),
        arguments.repeats,
        arguments.seconds,
    )
    if arguments.peers:
        beside_peers(arguments.peers, *plan)
    else:
        (replay_costs if arguments.replay else two_at_once)(*plan)


if __name__ == "__main__":
    main()
