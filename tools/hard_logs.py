"""One-step logs that mislead a learner or are large, each given to `tfq.train` with nothing but its columns.

python tools/hard_logs.py hillstrom shuffled --hillstrom FILE [--seeds 0 1 2 3 4]
python tools/hard_logs.py rare wide category long

FILE is Kevin Hillstrom's MineThatData e-mail test of 2008. Each seed trains on four fifths of its rows.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import tfq

MAILS, COST = ("Mens E-Mail", "Womens E-Mail"), 0.06


class Case(NamedTuple):
    table: pd.DataFrame
    columns: dict[str, Any]
    asked: pd.DataFrame
    judge: Callable[[np.ndarray], dict[str, float]]


def hillstrom(random: np.random.Generator, path: Path, is_shuffled: bool) -> Case:
    table = pd.read_csv(path).sample(frac=1, random_state=random, ignore_index=True)
    if is_shuffled:
        table["visit"] = random.permutation(table.visit)
    asked = table[len(table) * 4 // 5 :]
    observed = dict.fromkeys(["recency", "history", "mens", "womens", "newbie"], "number")
    observed |= dict.fromkeys(["history_segment", "zip_code", "channel"], "category")
    columns = {"observation": observed, "action": {"segment": "category"}, "reward": "visit", "probability": "uniform"}

    def judge(actions: np.ndarray) -> dict[str, float]:
        rewards = asked.visit - COST * asked.segment.isin(MAILS)
        value, constant = (rewards[asked.segment == each].mean() for each in (actions, MAILS[0]))
        return {"value": value, "always_mens": constant, "mailed": np.isin(actions, MAILS).mean()}

    return Case(table.drop(asked.index), columns | {"cost": dict.fromkeys(MAILS, COST)}, asked, judge)


def rare(random: np.random.Generator) -> Case:
    """One action pays 1 and is taken nine times in ten. Of 19 others with 180 rows each, one pays 2."""
    actions = np.append(np.arange(1, 20).repeat(180), np.zeros(19 * 180 * 9, int))
    table = pd.DataFrame({"x": random.normal(size=len(actions)), "action": actions})
    table["reward"] = (actions == 0) + 2.0 * (actions == 7) + random.normal(0, 0.1, len(actions))
    columns = {"observation": {"x": "number"}, "action": {"action": "category"}, "reward": "reward"}
    return Case(table, columns, table[-1000:], lambda chosen: {"right": np.mean(chosen == 7)})


def two_actions(random: np.random.Generator, inputs: pd.DataFrame, best: np.ndarray, kinds: dict[str, str]) -> Case:
    """The better of two actions pays 1 more, under noise of deviation 1. The last 5,000 rows are asked."""
    actions = random.integers(2, size=len(inputs))
    table = inputs.assign(action=actions, reward=(actions == best) + random.normal(size=len(inputs)))
    observed = dict.fromkeys(inputs.columns, "number") | kinds
    columns = {"observation": observed, "action": {"action": "category"}, "reward": "reward", "probability": 0.5}
    return Case(table[:-5000], columns, inputs[-5000:], lambda chosen: {"right": np.mean(chosen == best[-5000:])})


def numbers(random: np.random.Generator, rows: int, width: int) -> Case:
    inputs = pd.DataFrame(random.standard_normal((rows + 5000, width), np.float32)).add_prefix("x")
    return two_actions(random, inputs, np.asarray(inputs.x0 + inputs.x1 > 0), {})


def category(random: np.random.Generator) -> Case:
    codes = np.arange(505_000) % 50_000
    inputs = pd.DataFrame({"x": random.normal(size=len(codes)), "shop": np.char.add("s", codes.astype(str))})
    return two_actions(random, inputs, random.integers(2, size=50_000)[codes], {"shop": "category"})


def main() -> None:
    cases: dict[str, Callable[[np.random.Generator], Case]] = {
        "hillstrom": lambda random: hillstrom(random, arguments.hillstrom, False),
        "shuffled": lambda random: hillstrom(random, arguments.hillstrom, True),
        "rare": rare,
        "wide": lambda random: numbers(random, 20_000, 1_500),
        "category": category,
        "long": lambda random: numbers(random, 10_000_000, 5),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=list(cases))
    parser.add_argument("--hillstrom", type=Path)
    parser.add_argument("--algo")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    for name in arguments.cases:
        for seed in arguments.seeds:
            case = cases[name](np.random.default_rng(seed))
            with tempfile.TemporaryDirectory() as out:
                case.table.to_parquet(path := Path(out, "log.parquet"))
                started = sum(os.times()[:4])
                run = tfq.train(arguments.algo, data=path, columns=case.columns, out=Path(out, "run"))
                seconds = round(sum(os.times()[:4]) - started)
                with tfq.load(run) as policy:
                    scores = case.judge(policy.act_batch(case.asked[list(case.columns["observation"])]))
            scores = {key: round(float(value), 4) for key, value in scores.items()}
            print(json.dumps({"case": name, "seed": seed, **scores, "cpu_seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
