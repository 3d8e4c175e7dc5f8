"""`monitor.csv`: one row for each episode, in Stable-Baselines3's Monitor format."""

import csv
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfq.envs.rollout import Episode
from tfq.errors import RunError
from tfq.files import writing


class Monitor:
    def __init__(self, path: Path, env_id: str, size: int) -> None:
        """Keeps the first `size` bytes, which is where the checkpoint was made. Later episodes will be played again."""
        self._path = path
        with writing(path):
            self._file = path.open("ab", buffering=0)
            self._file.truncate(min(size, path.stat().st_size))
        if not path.stat().st_size:
            self._write(f"#{json.dumps({'t_start': time.time(), 'env_id': env_id, 'format': 1})}\nr,l,t\n")

    def add(self, episodes: Sequence[Episode], seconds: float) -> None:
        self._write("".join(f"{round(each.total_reward, 6)},{each.length},{seconds:.3f}\n" for each in episodes))

    def _write(self, text: str) -> None:
        with writing(self._path):
            self._file.write(text.encode())

    def sync(self) -> int:
        with writing(self._path):
            os.fsync(self._file.fileno())
            return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()


class Episodes(NamedTuple):
    header: dict[str, Any]
    rows: np.ndarray  # return, length and time, as [episodes, 3]


def read_monitor(path: Path) -> Episodes:
    """Ours or Stable-Baselines3's, which may have more columns. A running run's last line may be cut off."""
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        header = json.loads(lines.pop(0)[1:]) if lines and lines[0].startswith("#") else {}
        reader = csv.DictReader(lines)
        if not {"r", "l", "t"} <= set(reader.fieldnames or ()) or not isinstance(header, dict):
            raise ValueError("it has no header line r,l,t")
        rows = [(row["r"], row["l"], row["t"]) for row in reader]
        if rows and not all(rows[-1]):
            rows.pop()
        numbers = np.array(rows, float).reshape(-1, 3)
        if not np.isfinite(numbers).all():
            raise ValueError("a row lacks a number")
    except (OSError, ValueError, csv.Error) as error:
        raise RunError(f"{path} cannot be read as a monitor file: {error}.") from error
    return Episodes(header, numbers)
