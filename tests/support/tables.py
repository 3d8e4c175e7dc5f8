"""A small table of a shop's offers, whose best policy is known."""

import csv
import datetime
import io
from pathlib import Path

import numpy as np

from tfq.config.columns import columns_of
from tfq.datasets.read import read_dataset

HEADER = ["Customer", "Date", "Balance", "Plan", "Offer", "Margin", "Churned", "Chance"]
COLUMNS = {
    "episode": "Customer",
    "order": "Date",
    "observation": {"Balance": "number", "Plan": "category"},
    "action": {"Offer": "category"},
    "reward": "Margin",
    "terminated": "Churned",
    "probability": "Chance",
}
BEST = {"basic": "none", "plus": "month", "prö": "year"}


def orders(customers=12, noise=1.0):
    """With a balance above 1,000, the offer that suits the plan pays 10. Below it, `none` does."""
    random, rows = np.random.default_rng(0), []
    for customer in range(customers):
        plan = list(BEST)[customer % 3]
        for visit in range(5):
            balance, offer = round(random.uniform(0, 2000), 2), str(random.choice(list(BEST.values())))
            margin = round(10 * (offer == (BEST[plan] if balance > 1000 else "none")) + noise * random.normal(), 2)
            day, churned = datetime.date(2025, 11, 3) + datetime.timedelta(17 * visit + customer % 9), visit == 4
            rows.append([f"C{customer}", day, balance, plan, offer, margin, churned, 0.25])
    return rows


def as_csv(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def saved(content, name="orders.csv"):
    content = as_csv(content) if isinstance(content, list) else content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def log_of(data, env=None, **changes):
    columns = {key: value for key, value in (COLUMNS | changes).items() if value is not None}
    return read_dataset(data, columns_of(columns), env)


def changed(rows, column, change):
    index = HEADER.index(column)
    return [[*row[:index], change(row[index]), *row[index + 1 :]] for row in rows]


def with_cell(rows, row, **cells):
    """`row` counts as a spreadsheet does."""
    rows = [list(each) for each in rows]
    for column, value in cells.items():
        rows[row - 2][HEADER.index(column)] = value
    return rows
