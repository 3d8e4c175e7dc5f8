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


class BatchedInfos(Sequence[Mapping[str, Any]]):
    """Some rows of a vector environment's `info`, which has an array for each key, and under `_key` who gave it."""

    def __init__(self, info: Mapping[str, Any], n_envs: int, rows: np.ndarray) -> None:
        self.info, self.n_envs, self.rows = info, n_envs, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        row = self.rows[index]
        columns = {key: _column(self.info, key, self.n_envs) for key in _keys(self.info)}
        return {key: values[row] for key, (values, is_given) in columns.items() if is_given[row]}

    def column(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's value, and whether it has one."""
        values, is_given = _column(self.info, key, self.n_envs)
        return values[self.rows], is_given[self.rows]


def _keys(info: Mapping[str, Any]) -> list[str]:
    flags = {f"_{key}" for key in info}
    return [key for key in info if key not in flags]


def _column(info: Mapping[str, Any], key: str, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
    """A value without a row for each copy stands for all of them."""
    if key not in info:
        return np.zeros(n_envs), np.zeros(n_envs, bool)
    value = info[key]
    if isinstance(value, list) and len(value) == n_envs:
        values = np.fromiter(value, object)
    elif not (hasattr(value, "__array__") and (values := np.asarray(value)).shape[:1] == (n_envs,)):
        values = np.fromiter([value], object).repeat(n_envs)
    return values, np.asarray(info[f"_{key}"], bool) if f"_{key}" in info else np.ones(n_envs, bool)


def overlaid_info(info: Mapping[str, Any], other: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """Returns a vector environment's `info`, with the flagged rows of `other`."""
    joined: dict[str, Any] = {}
    for key in dict.fromkeys([*_keys(info), *_keys(other)]):
        if isinstance(info.get(key), Mapping) and isinstance(other.get(key), Mapping):
            joined[key] = overlaid_info(info[key], other[key], rows)
            continue
        (ours, we_have), (theirs, they_have) = _column(info, key, len(rows)), _column(other, key, len(rows))
        if key in info and key in other and ours.shape == theirs.shape:
            joined[key] = np.where(rows, theirs.T, ours.T).T
        else:
            joined[key] = info[key] if key in info else other[key]
        joined[f"_{key}"] = np.where(rows, they_have, we_have)
    return joined


def info_numbers(infos: Infos, key: str) -> np.ndarray:
    """Returns NaN for a row without such a number."""
    if not isinstance(infos, BatchedInfos):
        return np.array([info_number(info, key) if key in info else math.nan for info in infos])
    values, is_given = infos.column(key)
    try:
        return np.where(is_given, values.astype(float).reshape(len(infos)), math.nan)
    except (TypeError, ValueError):
        return np.full(len(infos), math.nan)


def has_any(infos: Infos, keys: Sequence[str]) -> bool:
    return any(key in info for info in ([infos.info] if isinstance(infos, BatchedInfos) else infos) for key in keys)


def keys_in(infos: Infos) -> set[str]:
    return set(map(str, _keys(infos.info) if isinstance(infos, BatchedInfos) else set().union(*infos)))


def values_in(infos: Infos, key: str) -> Sequence[Any]:
    """Returns what the rows that have the key hold under it."""
    if not isinstance(infos, BatchedInfos):
        return [info[key] for info in infos if key in info]
    values, is_given = infos.column(key)
    return list(values[is_given].tolist())


def some_infos(infos: Infos, rows: np.ndarray) -> Infos:
    if isinstance(infos, BatchedInfos):
        return BatchedInfos(infos.info, infos.n_envs, infos.rows[rows])
    return [infos[row] for row in rows.tolist()]


def successes_in(infos: Infos) -> np.ndarray:
    """Returns NaN for a row that does not say."""
    first, second = (info_numbers(infos, key) for key in SUCCESS_KEYS)
    return np.where(np.isnan(first), second, first)
