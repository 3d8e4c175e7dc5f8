"""How right `evaluate --data` is, on logs whose true values are known.

python tools/estimates.py sepsis FOLDER    # the folder of `tools/logs.py make`
python tools/estimates.py coverage [--logs 100]
python tools/estimates.py bandit FILE...   # samples of the Open Bandit Dataset, for the uniform policy
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from logs import LIVING_STATES, SEPSIS_COLUMNS, sepsis_matrices, survival

import tfq

WALK_COLUMNS = {
    "episode": "episode",
    "observation": {"place": "category"},
    "action": {"move": "category"},
    "reward": "reward",
    "terminated": "end",
    "probability": "chance",
}


class Walk:
    """Five places and three moves, at random. Each step may end the episode, which is cut off after `horizon`."""

    def __init__(self, horizon: int = 3, seed: int = 0) -> None:
        random, self.horizon, self.ending = np.random.default_rng(seed), horizon, 0.15
        self.moves, self.rewards = random.dirichlet(np.full(5, 0.5), (5, 3)), random.normal(size=(5, 3))

    def value(self, chances: np.ndarray, gamma: float = 1.0) -> float:
        """Of the policy with these `[place, move]` chances, from a uniform start."""
        values = np.zeros(5)
        for _ in range(self.horizon):
            values = (chances * (self.rewards + gamma * (1 - self.ending) * self.moves @ values)).sum(1)
        return float(values.mean())

    def log(self, chances: np.ndarray, episodes: int, seed: int) -> pa.Table:
        random, parts = np.random.default_rng(seed), []
        episode, place = np.arange(episodes), random.integers(5, size=episodes)
        for _ in range(self.horizon):
            move = (chances[place].cumsum(1)[:, :-1] < random.random((len(place), 1))).sum(1)
            reward, end = random.normal(self.rewards[place, move]), random.random(len(place)) < self.ending
            row = {"episode": episode, "place": place, "move": move, "reward": reward, "end": end}
            parts.append(pa.table(row | {"chance": chances[place, move]}))
            following = (self.moves[place, move].cumsum(1)[:, :-1] < random.random((len(place), 1))).sum(1)
            episode, place = episode[~end], following[~end]
        return pa.concat_tables(parts)


def rule_of(actions: np.ndarray, column: str) -> Callable[[dict[str, Any]], int]:
    return lambda row: int(actions[row[column]])


def coverage(logs: int) -> None:
    walk = Walk()
    best, habit = walk.rewards.argmax(1), np.eye(3)[[0, 1, 2, 0, 1]] * 0.4 + 0.2
    truth = walk.value(np.eye(3)[best])
    print("| Episodes | Trusted | Of those, holding the truth | fqe | wis | dr |\n|--:|--:|--:|--:|--:|--:|")
    for episodes in (500, 2000, 5000):
        found = [
            tfq.evaluate(rule_of(best, "place"), data=walk.log(habit, episodes, seed), columns=WALK_COLUMNS)
            for seed in range(logs)
        ]
        trusted = [each.ci95 for each in found if each.trusted]
        singly = ([each.estimators[name]["ci95"] for each in found] for name in ("fqe", "wis", "dr"))
        counts = [sum(low <= truth <= high for low, high in intervals) for intervals in (trusted, *singly)]
        print(f"| {episodes:,} | {len(trusted)} | {' | '.join(map(str, counts))} |")


def sepsis(folder: Path) -> None:
    """The ten policies take the optimal dose, or the worst that clinicians give, in a growing share of the states."""
    matrices, random = sepsis_matrices(), np.random.default_rng(0)
    moves, rewards = matrices["tx_mat"][:LIVING_STATES], matrices["r_mat"][:LIVING_STATES]
    habit, gains, values = matrices["expert_policy"][:LIVING_STATES], (moves * rewards).sum(2), np.zeros(LIVING_STATES)
    for _ in range(300):
        values = (q_values := gains + moves[..., :LIVING_STATES] @ values).max(1)
    best, worst = q_values.argmax(1), np.where(habit > 0, q_values, np.inf).argmin(1)
    table = pyarrow.parquet.read_table(folder / "sepsis/log.parquet")
    table = table.append_column("chance", [habit[table["state"].to_numpy(), table["dose"].to_numpy()]])
    pairs = []
    for share in np.linspace(0, 1, 10):
        doses, started = np.where(random.random(LIVING_STATES) < share, best, worst), time.monotonic()
        found = tfq.evaluate(rule_of(doses, "state"), data=table, columns=SEPSIS_COLUMNS | {"probability": "chance"})
        pairs.append((survival(doses), found.estimate))
        print(f"true {pairs[-1][0]:.4f}, in {time.monotonic() - started:.0f} s:", found.to_dict(), flush=True)
    correlation = statistics.correlation(*np.array(pairs).argsort(0).argsort(0).T.tolist())
    print(f"Rank correlation {correlation:.3f}, mean error {np.abs(np.diff(pairs)).mean():.4f}")


def bandit(path: Path) -> None:
    observation = {f"user_feature_{index}": "category" for index in range(4)} | {"position": "category"}
    columns = {"observation": observation, "action": {"item_id": "category"}, "reward": "click"}
    print(path, tfq.evaluate("random", data=path, columns=columns | {"probability": "propensity_score"}), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["sepsis", "coverage", "bandit"])
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--logs", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.command == "coverage":
        coverage(arguments.logs)
    for path in arguments.paths:
        (sepsis if arguments.command == "sepsis" else bandit)(path)


if __name__ == "__main__":
    main()
