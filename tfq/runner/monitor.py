"""`monitor.csv`: one row for each episode, in Stable-Baselines3's Monitor format."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfq.envs.rollout import Episode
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


def read_monitor(path: Path) -> np.ndarray:
    """Return, length and time, as `[episodes, 3]`."""
    with path.open() as file:
        rows = (line.split(",")[:3] for line in file if line[:1] not in "#r" and line.count(",") >= 2)
        return np.fromiter((tuple(map(float, row)) for row in rows), np.dtype((float, 3)))
