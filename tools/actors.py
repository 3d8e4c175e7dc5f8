"""How remote actors scale, and what each costs the learner, on a Ray cluster that this script starts on loopback.

python tools/actors.py
"""

import argparse
import statistics
import tempfile
import time
from typing import Any

import ray
from local_ray import local_cluster
from tasks import SLOW_STEP_SECONDS

import tfq
from tfq.runs.resolve import resolve
from tfq.training.launch import begin

_SLOW = "tasks:slow_cartpole"


def speed(address: str, actors: int, steps: int) -> float:
    """Steps per second once learning is under way."""
    settings: dict[str, Any] = {"actors": actors, "learning_starts": 100, "eval_freq": 0}
    with tempfile.TemporaryDirectory() as folder, tfq.start("dqn", _SLOW, out=folder, ray=address, **settings) as run:
        first = next(report for report in run if "train/loss" in report.scalars)
        last = next(report for report in run if report.step >= first.step + steps * actors)
    return (last.step - first.step) / (last.seconds - first.seconds)


def costs(address: str, actors: int, algo: str, env: str, **settings: Any) -> tuple[float, float, float, int]:
    """The learner's milliseconds for one actor's order, for its segment, and for the updates that the segment earns.

    Last, the steps in a segment. The actors finish before each measurement, so that none of it is waiting.
    """
    settings |= {"actors": actors, "eval_freq": 0, "threads": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        begin(resolve({"algo": algo, "env": env, **settings}), folder, ray=address) as run,
    ):
        next(report for report in run if "train/learning_rate" in report.scalars)
        loop = run.loop
        remote: Any = loop.source
        rows = []
        for _ in range(15):
            marks = [time.perf_counter()]
            remote.send_orders(loop.memory.segment(loop.step))
            marks.append(time.perf_counter())
            replies = [reply for pending in remote.pending for reply in pending.replies]
            ray.wait(replies, num_returns=len(replies))
            marks.append(time.perf_counter())
            rollout = remote.join(remote.receive(0))
            marks.append(time.perf_counter())
            loop.learn_from(rollout, rollout)
            rows.append([marks[1] - marks[0], marks[3] - marks[2], time.perf_counter() - marks[3]])
    order, segment, learning = (1000 * statistics.median(column) / actors for column in zip(*rows, strict=True))
    return order, segment, learning, rollout.real.size // actors


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with local_cluster(cpus=4) as address:
        one, four = speed(address, 1, 800), speed(address, 4, 800)
        print(f"Steps of {1000 * SLOW_STEP_SECONDS:g} ms: {one:.0f} per second on 1 actor, and {four:.0f} on 4")
        print(
            "\n| Run | Steps in a segment | Weights out, ms | Segment in, ms | Its updates, ms |\n|---|--:|--:|--:|--:|"
        )
        for algo, env in (("dqn", "CartPole-v1"), ("ppo", "LunarLander-v3"), ("dqn", "PongNoFrameskip-v4")):
            order, segment, learning, steps = costs(
                address, 2, algo, env, **{"learning_starts": 100} if algo == "dqn" else {}
            )
            print(f"| {algo} on {env} | {steps:,} | {order:.2f} | {segment:.2f} | {learning:.1f} |", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            changes: dict[str, Any] = {"steps": 50_000, "layer_norm": True, "eval_env": "CartPole-v1", "seed": 1}
            run = tfq.train("dqn", _SLOW, out=folder, ray=address, actors=4, **changes)
            score = tfq.evaluate(run.path, "CartPole-v1", episodes=100).mean_return
            print(f"\nAfter {run.steps:,} slow steps on 4 actors, the export scores {score}")


if __name__ == "__main__":
    main()
