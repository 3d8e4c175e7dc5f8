"""Scores tfq on small operations problems. 0 is the better of random play and the best constant action, 1 the optimum.

python tools/suite.py                                  # the automatic choice on every task, with three seeds
python tools/suite.py --algo ppo --tasks tuning --seeds 1 --set n_epochs=4
python tools/suite.py --algo ppo --peer --time 2m      # the defaults of Stable-Baselines3, which must be installed
"""

import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from operations.problems import TASKS
from operations.task import Rule, State

import tfq
from tfq.cli.options import assignments
from tfq.runs.folder import RunFolder
from tfq.training.allowance import seconds_in

_MOST_CONSTANTS = 100


@functools.cache
def references(name: str) -> tuple[float, float]:
    """Returns the returns that stand for the scores 0 and 1."""
    task = TASKS[name]()
    options = task.options[:: max(1, len(task.options) // _MOST_CONSTANTS)]
    best = max(options, key=lambda action: task.returns(task.constant(action), task.episodes // 5).mean())
    lowest = max(task.returns(rule).mean() for rule in (task.constant(best), task.at_random()))
    return lowest, task.returns(task.optimum).mean()


def score(name: str, rule: Rule) -> float:
    lowest, optimum = references(name)
    return float((TASKS[name]().returns(rule).mean() - lowest) / (optimum - lowest))


def with_tfq(name: str, algo: str, seed: int, limit: str | None, settings: dict[str, Any]) -> tuple[float, str]:
    """Returns the export's score, and what made it."""
    task = TASKS[name]()
    with tempfile.TemporaryDirectory() as folder:
        env = f"operations.problems:{name}"
        run = tfq.train(algo, env, out=folder, seed=seed, time=limit, progress=False, seeds=None, **settings)
        made_by = RunFolder(Path(folder)).settings()
        with tfq.load(run.export_dir) as policy:
            frames: list[np.ndarray] = []

            def rule(step: int, state: State, observations: np.ndarray) -> np.ndarray:
                frames[:] = [*frames[1:], observations] if step else [observations] * made_by.frame_stack
                seen = np.stack(frames, 1) if len(frames) > 1 else observations
                return np.asarray(policy.act_batch(seen, action_mask=task.legal(state) if task.legal else None))

            return score(name, rule), made_by.algo


def with_peer(name: str, algo: str, seed: int, limit: str) -> tuple[float, str]:
    """Stable-Baselines3 has no masks, so a forbidden action becomes the nearest legal one."""
    import gymnasium as gym
    import stable_baselines3

    task = TASKS[name]()

    class Legal(gym.ActionWrapper):
        def action(self, action: Any) -> Any:
            return np.where(task.action_masks(), np.abs(task.options - action), np.inf).argmin()

    model = getattr(stable_baselines3, algo.upper())("MlpPolicy", Legal(task) if task.legal else task, seed=seed)
    deadline = time.monotonic() + seconds_in(limit)
    model.learn(10**9, callback=lambda *_: time.monotonic() < deadline)

    def rule(step: int, state: State, observations: np.ndarray) -> np.ndarray:
        actions = model.predict(observations, deterministic=True)[0]
        if task.legal:
            return np.where(task.legal(state), np.abs(task.options - actions[:, None]), np.inf).argmin(1)
        return actions

    return score(name, rule), algo


def tasks_named(which: str, algo: str) -> list[str]:
    groups = {"all": (True, False), "tuning": (False,), "held-out": (True,)}
    names = [name for name, task in TASKS.items() if task.is_held_out in groups[which]] if which in groups else None
    is_discrete = {name: not task.action_space.shape for name, task in TASKS.items()}
    return [name for name in names or which.split(",") if algo != ("sac" if is_discrete[name] else "dqn")]


@click.command()
@click.option("--algo", default="auto")
@click.option("--tasks", default="all", help="all, tuning, held-out, or names with commas.")
@click.option("--seeds", default=3)
@click.option("--time", "limit")
@click.option("--set", "changes", multiple=True)
@click.option("--peer", is_flag=True)
def main(algo: str, tasks: str, seeds: int, limit: str | None, changes: tuple[str, ...], peer: bool) -> None:
    click.echo("| Task | Held out | Score of each seed | Seconds |\n|---|---|---|--:|")
    scores = []
    for name in tasks_named(tasks, algo):
        references(name)
        began = time.monotonic()
        results = [
            with_peer(name, algo, seed, limit or "2m")
            if peer
            else with_tfq(name, algo, seed, limit, assignments(changes, "--set"))
            for seed in range(seeds)
        ]
        scores += [value for value, _ in results]
        cells = ", ".join(f"{value:.2f}" + f" ({by})" * (algo == "auto") for value, by in results)
        held_out = "yes" * TASKS[name].is_held_out
        click.echo(f"| {name} | {held_out} | {cells} | {(time.monotonic() - began) / seeds:.0f} |")
    click.echo(f"\nMean {np.mean(scores):.3f}, lowest {min(scores):.2f}")


if __name__ == "__main__":
    main()
