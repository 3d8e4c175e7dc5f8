"""`monitor.csv`: one row for each episode, in Stable-Baselines3's Monitor format."""

import json
import logging
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfq.core.files import atomic_file
from tfq.core.rollout import Episode
from tfq.storage.log_files import LogFile, set_aside
from tfq.storage.monitor_reader import Episodes, read_monitor, salvage_monitor

__all__ = ["Episodes", "Monitor", "read_monitor"]

log = logging.getLogger(__name__)

_TIME_DECIMALS = 3


class Monitor(LogFile):
    def __init__(self, path: Path, env_id: str, episodes: int, seconds: float) -> None:
        """Keeps the rows up to a checkpoint that was made after `episodes` and `seconds`. The rest are played again."""
        super().__init__(path, lambda: _cut_back(path, env_id, episodes, seconds))

    def add(self, episodes: Sequence[Episode], seconds: float) -> None:
        self.write(_lines((each.total_reward, each.length, seconds) for each in episodes))


def _head(header: dict[str, Any]) -> bytes:
    return f"#{json.dumps(header)}\nr,l,t\n".encode()


def _lines(rows: Iterable[Sequence[float]]) -> bytes:
    return "".join(
        f"{round(float(reward), 6)},{int(length)},{seconds:.{_TIME_DECIMALS}f}\n" for reward, length, seconds in rows
    ).encode()


def _cut_back(path: Path, env_id: str, episodes: int, seconds: float) -> None:
    found, fault = salvage_monitor(path)
    rows = _until_checkpoint(found.rows, episodes, seconds)
    header = {"t_start": time.time() - seconds, "env_id": env_id, "format": 1} | (found.header if len(rows) else {})
    # The run may have moved to another environment.
    header["env_id"] = env_id
    held = f"holds {len(rows):,} of the run's {episodes:,} episodes so far"
    if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
        if episodes:
            log.warning(f"{path} was missing or empty. The new one {held}.")
    elif fault or not path.read_bytes().startswith(_head(found.header) + _lines(found.rows.tolist())):
        # It may hold more than was understood, such as a column of notes.
        cause = f"cannot be read whole: {fault}" if fault else "was saved by another program"
        log.warning(f"{path} {cause}. It is kept as {set_aside(path).name}, and the new one {held}.")
    with atomic_file(path) as file:
        file.write(_head(header) + _lines(rows.tolist()))


def _until_checkpoint(rows: np.ndarray, episodes: int, seconds: float) -> np.ndarray:
    """By time, since rows may have been sorted or removed. Where rounded times cannot tell, the count decides."""
    rows = rows[rows[:, 2].argsort(kind="stable")]
    times = rows[:, 2]
    decimals = next((count for count in range(_TIME_DECIMALS) if (times.round(count) == times).all()), _TIME_DECIMALS)
    surely, at_most = times.searchsorted([seconds - 10.0**-decimals, seconds + 10.0**-decimals])
    return rows[: np.clip(episodes, surely, at_most)]
