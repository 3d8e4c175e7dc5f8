"""Trains on the ideal reactor of docs/examples, and plays on its plant beside the PI controller.

PYTHONPATH=docs/examples python tools/plant.py ideal robust limited [--seeds 1 2 3] [--set KEY=VALUE]
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import tfq
from tfq.config.yaml import parse_assignment

ROBUST = {"config": Path(__file__).parent.parent / "docs/examples/reactor.yaml"}
# The PI controller moves its coolant by 29 K in an episode.
TRAVEL = {"cost_key": "travel", "cost_limit": 30}
CASES: dict[str, dict[str, Any]] = {
    "ideal": {},
    "robust": ROBUST,
    "limited": ROBUST | TRAVEL,
    "ideal-limited": TRAVEL,
}


def on_the_plant(source: Any) -> dict[str, float]:
    result = tfq.evaluate(source, "reactor:Plant", episodes=200, info=["travel:sum"])
    trips = result.endings.count("terminated") / len(result.endings)
    return {"return": round(result.mean_return, 1), "trips": trips, "travel": round(result.info["travel:sum"] or 0, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    given: dict[str, Any] = {"algo": "ppo", "steps": 700_000} | dict(
        parse_assignment(each, "--set") for each in arguments.set
    )
    print(json.dumps({"case": "pi"} | on_the_plant("reactor:pi")), flush=True)
    for case, seed in itertools.product(arguments.cases, arguments.seeds):
        started = time.process_time()
        with tempfile.TemporaryDirectory() as out:
            try:
                run = tfq.train(env="reactor:Reactor", out=out, seed=seed, **CASES[case] | given)
                seconds = round(time.process_time() - started)
                outcome: dict[str, Any] = {"cpu_seconds": seconds, **on_the_plant(run)}
            except tfq.RunError as error:
                outcome = {"failed": str(error)}
        print(json.dumps({"case": case, "seed": seed} | outcome), flush=True)


if __name__ == "__main__":
    main()
