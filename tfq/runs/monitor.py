"""`monitor.csv`: one row for each episode, in Stable-Baselines3's Monitor format."""

import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfq.runs.monitor_reader import Episodes, read_monitor, salvage_monitor
from tfq.spaces.rollout import Episode
from tfq.utils.errors import RunError
from tfq.utils.files import atomic_file, sync_descriptor, writing

log = logging.getLogger(__name__)


__all__ = ["Episodes", "Monitor", "read_monitor"]

_TIME_DECIMALS = 3


@contextmanager
def warn_if_unwritable(path: Path) -> Iterator[None]:
    """Lets a run go on without a table or a picture. On Windows, none can be written while a program has it open."""
    try:
        with writing(path):
            yield
    except RunError as error:
        log.warning(f"{error} Training goes on without updating it.")


class LogFile:
    def __init__(self, path: Path, prepare: Callable[[], None]) -> None:
        """Appends to what `prepare` leaves at `path`."""
        self._path = path
        self._file: BinaryIO | None = None
        self._synced = 0
        with self._given_up_on_error():
            prepare()
            self._file = path.open("ab", buffering=0)

    @contextmanager
    def _given_up_on_error(self) -> Iterator[None]:
        """A failed write may have left half a record, which would spoil the next."""
        try:
            with writing(self._path):
                yield
        except RunError as error:
            log.warning(f"{error} The run goes on without this log.")
            self.close()

    def write(self, content: bytes) -> None:
        if self._file:
            with self._given_up_on_error():
                self._file.write(content)

    def sync(self) -> int:
        """Returns the size that is now safe on disk."""
        if self._file:
            with self._given_up_on_error():
                sync_descriptor(self._file.fileno())
                self._synced = os.fstat(self._file.fileno()).st_size
        return self._synced

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()


def set_aside(path: Path) -> Path:
    """Renames `monitor.csv` to the first free `monitor.old-N.csv`."""
    names = (path.with_name(f"{path.stem}.old-{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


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
    """Cuts by time, since rows may have been sorted or removed. Where rounded times cannot tell, the count decides."""
    rows = rows[rows[:, 2].argsort(kind="stable")]
    times = rows[:, 2]
    decimals = next((count for count in range(_TIME_DECIMALS) if (times.round(count) == times).all()), _TIME_DECIMALS)
    surely, at_most = times.searchsorted([seconds - 10.0**-decimals, seconds + 10.0**-decimals])
    return rows[: np.clip(episodes, surely, at_most)]
