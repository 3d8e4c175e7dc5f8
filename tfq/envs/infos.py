"""Numbers from the `info` of one environment, or of many at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Infos = Sequence[Mapping[str, Any]]
"""An `info` for each row."""

SUCCESS = "is_success"
SUCCESS_KEYS = (SUCCESS, "success")


def info_number(info: Mapping[str, Any], key: str) -> float:
    try:
        return float(np.asarray(info.get(key, math.nan)).item())
    except (TypeError, ValueError):
        return math.nan


def info_numbers(infos: Infos, key: str) -> np.ndarray:
    """Returns NaN for a row without such a number."""
    return np.array([info_number(info, key) if key in info else math.nan for info in infos])


def has_any(infos: Infos, keys: Sequence[str]) -> bool:
    return any(key in info for info in infos for key in keys)


def values_in(infos: Infos, key: str) -> Sequence[Any]:
    """Returns what the rows that have the key hold under it."""
    return [info[key] for info in infos if key in info]


def some_infos(infos: Infos, rows: np.ndarray) -> Infos:
    return [infos[row] for row in rows.tolist()]


def successes_in(infos: Infos) -> np.ndarray:
    """Returns NaN for a row that does not say."""
    first, second = (info_numbers(infos, key) for key in SUCCESS_KEYS)
    return np.where(np.isnan(first), second, first)
