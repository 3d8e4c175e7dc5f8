"""Whom to mail, from Kevin Hillstrom's MineThatData e-mail test of 2008, beside the best single action.

python tools/hillstrom.py hillstrom.csv.gz [--shuffled]

A visit pays 1, and an e-mail costs 0.06. Each split learns from 70% of the customers, and weights the others' outcomes.
"""

import argparse
import tempfile

import numpy as np
import pandas as pd

import tfq

OBSERVED = dict.fromkeys(["recency", "history", "mens", "womens", "newbie"], "number")
OBSERVED |= dict.fromkeys(["zip_code", "channel"], "category")
COSTS = {"Mens E-Mail": 0.06, "Womens E-Mail": 0.06}
COLUMNS = {"observation": OBSERVED, "action": {"segment": "category"}, "reward": "visit", "cost": COSTS}


def value(rows: pd.DataFrame, actions: np.ndarray | str) -> float:
    return float((rows.visit - rows.segment.map(COSTS).fillna(0))[rows.segment == actions].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--shuffled", action="store_true", help="shuffle the visits, so that no e-mail pays")
    arguments = parser.parse_args()
    for seed in range(5):
        table, random = pd.read_csv(arguments.file), np.random.default_rng(seed)
        if arguments.shuffled:
            table["visit"] = random.permutation(table.visit)
        is_learned = random.random(len(table)) < 0.7
        learned, judged = table[is_learned], table[~is_learned]
        with tempfile.TemporaryDirectory() as out:
            run = tfq.train(data=learned, columns=COLUMNS | {"probability": "uniform"}, out=out)
            with tfq.load(run) as policy:
                actions = policy.act_batch(judged[list(OBSERVED)])
        single = max(value(judged, each) for each in table.segment.unique())
        mailed = np.isin(actions, list(COSTS)).mean()
        print(f"tfq {value(judged, actions):.4f}, the best single action {single:.4f}, mailed {mailed:.1%}", flush=True)


if __name__ == "__main__":
    main()
