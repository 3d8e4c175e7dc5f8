"""A table with every kind of column, in which each decides a part of the best action."""

import datetime

import numpy as np
import pandas as pd

STORES = 150
MONDAY = datetime.date(2024, 1, 1)
OBSERVED = {"Balance": "number", "Plan": "category", "Region": "category", "New": "category"}
OBSERVED |= {"Store": "category", "Signup": "date", "Age": "number", "Tier": "category"}
COLUMNS = {
    "observation": OBSERVED,
    "unknown": ["Plan", "Store", "Region"],
    "action": {"Offer": "category"},
    "reward": "Margin",
    "probability": "uniform",
}
ROW = {"Balance": 50, "Plan": "plus", "Region": 10, "New": False, "Store": 7, "Signup": MONDAY, "Age": 30, "Tier": "a"}


def customers(rows=600, seed=0, more_columns=0, plans=("basic", "plus", None), offers=("call", "mail", "none")):
    random = np.random.default_rng(seed)

    def drawn(*values):
        return np.array(values, object)[random.integers(len(values), size=rows)]

    def with_gaps(values):
        return np.where(random.random(rows) < 0.3, None, values)

    days = [MONDAY + datetime.timedelta(int(day)) for day in random.integers(400, size=rows)]
    columns = {"Balance": with_gaps(random.normal(50, 10, rows)), "Plan": drawn(*plans), "Region": drawn(10, 20, None)}
    columns |= {"New": drawn(True, False, None), "Store": np.arange(rows) % STORES, "Signup": with_gaps(days)}
    columns |= {"Age": random.integers(18, 80, rows), "Tier": drawn("a", "b"), "Offer": drawn(*offers)}
    columns |= {"Price": random.uniform(5, 50, rows), "Gift": drawn(0, 5), "Margin": random.normal(size=rows)}
    return pd.DataFrame(columns | {f"x{index}": random.normal(size=rows) for index in range(more_columns)})


def columns_with(more_columns=0, **changes):
    return COLUMNS | {"observation": OBSERVED | {f"x{index}": "number" for index in range(more_columns)}} | changes
