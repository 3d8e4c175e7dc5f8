"""After a change of dynamics: the steps to a good policy from an old run, from its export, and from nothing.

python tools/fine_tuning.py FOLDER ppo dqn sac [--seeds 0 1 2]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import tfq


class Change(NamedTuple):
    env: str
    after: dict[str, Any]
    good: float
    steps: int


CHANGES = {
    "ppo": Change("LunarLander-v3", {"gravity": -3.0, "enable_wind": True}, 150, 500_000),
    "dqn": Change("LunarLander-v3", {"gravity": -3.0, "enable_wind": True}, 150, 150_000),
    "sac": Change("Pendulum-v1", {"g": 14.0}, -330, 15_000),
    "td3": Change("Pendulum-v1", {"g": 14.0}, -330, 15_000),
}


def adapt(algo: str, init: Path | None, seed: int) -> dict[str, Any]:
    """Stops at the first good evaluation. `lowest` is the worst evaluation after the start."""
    change, scores = CHANGES[algo], {}
    settings: dict[str, Any] = {"steps": change.steps, "target_return": change.good, "eval_freq": change.steps // 30}
    with (
        tempfile.TemporaryDirectory() as out,
        tfq.start(algo, change.env, env_kwargs=change.after, init=init, out=out, seed=seed, **settings) as training,
    ):
        for report in training:
            if "eval/mean_reward" in report.scalars:
                scores[report.step] = round(report.scalars["eval/mean_reward"])
    steps = max(scores) if scores[max(scores)] >= change.good else None
    return {"steps": steps, "start": scores.get(0), "lowest": min(scores.values()), "all": list(scores.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("algos", nargs="+", choices=CHANGES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()
    for algo in arguments.algos:
        if not (old := arguments.folder / algo).exists():
            tfq.train(algo, CHANGES[algo].env, out=old, steps=CHANGES[algo].steps)
        for seed in arguments.seeds:
            for name, init in (("nothing", None), ("run", old), ("export", old / "export")):
                print(json.dumps({"algo": algo, "from": name, "seed": seed} | adapt(algo, init, seed)), flush=True)


if __name__ == "__main__":
    main()
