"""A 64-bit hash for each row of some arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MOST_HASHED_COLUMNS = 256

_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Hashes the first `MOST_HASHED_COLUMNS` numbers of each array's rows. Stored exports depend on the result."""
    hashes: Any = np.zeros(1, np.uint64)
    for array in arrays:
        for column in array.reshape(len(array), -1).T[:MOST_HASHED_COLUMNS]:
            bits = column.astype(np.float64).view(np.uint64) if column.dtype.kind == "f" else column.astype(np.uint64)
            hashes = (hashes ^ bits) * _ODD + np.uint64(1)
            hashes ^= hashes >> np.uint64(32)
    return hashes
