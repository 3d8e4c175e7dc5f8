"""Observed numbers as a table has them, which a rule is asked with. A network gets them in float32."""

import re

import numpy as np

from tfq.data.logs.numbers import LARGEST_WHOLE
from tfq.data.logs.table import Table


def own_column(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    """From float64. A column of whole numbers is given as integers, of any size."""
    if (values != np.floor(values)).any():
        return values
    if np.abs(values).max() < LARGEST_WHOLE:
        return values.astype(np.int64)
    labels = table.labels_of(name)
    digits = [re.fullmatch(r"([-+]?\d+)(\.0*)?", text) for text in labels.values.to_pylist()]
    first_rows = np.unique(labels.codes, return_index=True)[1]
    wholes = [int(found[1] if found else values[row]) for found, row in zip(digits, first_rows, strict=True)]
    return np.array(wholes, np.int64 if max(map(abs, wholes)) < 2**63 else object)[labels.codes]
