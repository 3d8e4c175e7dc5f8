"""After a change of dynamics: the evaluations of a run from an old one, from its export, and from nothing.

PYTHONPATH=docs/examples python tools/fine_tuning.py FOLDER reactor dqn pendulum [--seeds 1 2 3] [--set KEY=VALUE]
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import tfq
from tfq.config.yaml import parse_assignment
from tfq.runs.folder import RunFolder
from tfq.training.results import MEAN_REWARD


class Change(NamedTuple):
    algo: str
    env: str
    after: dict[str, Any]
    good: float
    steps: int


WINDY_MOON = {"gravity": -3.0, "enable_wind": True}
CHANGES = {
    "ppo": Change("ppo", "LunarLander-v3", WINDY_MOON, 150, 500_000),
    "dqn": Change("dqn", "LunarLander-v3", WINDY_MOON, 150, 150_000),
    "reactor": Change("ppo", "reactor:Reactor", {"heat_transfer": 0.7, "feed_temperature": 352.0}, -20, 150_000),
    "pendulum": Change("sac", "Pendulum-v1", {"g": 14.0}, -330, 15_000),
}


def adapt(change: Change, init: Path | None, given: dict[str, Any]) -> dict[str, Any]:
    """`steps` are those to the first good evaluation. `returns` are all of them."""
    settings: dict[str, Any] = {"steps": change.steps, "eval_freq": change.steps // 10}
    with (
        tempfile.TemporaryDirectory() as out,
        tfq.start(change.algo, change.env, env_kwargs=change.after, init=init, out=out, **settings | given) as training,
    ):
        scores = {each.step: round(each.scalars[MEAN_REWARD]) for each in training if MEAN_REWARD in each.scalars}
        is_kept = bool(RunFolder(Path(out)).settings().init)
    good = [step for step, score in scores.items() if score >= change.good]
    return {"kept": is_kept, "steps": min(good, default=None), "returns": list(scores.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("changes", nargs="+", choices=CHANGES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--starts", nargs="+", default=["nothing", "run", "export"], choices=["nothing", "run", "export"]
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = dict(parse_assignment(each, "--set") for each in arguments.set)
    for name in arguments.changes:
        change, old = CHANGES[name], arguments.folder / name
        if not old.exists():
            tfq.train(change.algo, change.env, out=old, steps=change.steps)
        for seed, start in itertools.product(arguments.seeds, arguments.starts):
            given, init = settings | {"seed": seed}, {"nothing": None, "run": old, "export": old / "export"}[start]
            print(json.dumps({"change": name, "from": start} | given | adapt(change, init, given)), flush=True)


if __name__ == "__main__":
    main()
