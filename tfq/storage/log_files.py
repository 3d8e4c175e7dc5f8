"""What the logs of a run share: one that cannot be opened costs a warning, and never the run."""

import itertools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from tfq.core.errors import RunError
from tfq.core.files import writing

log = logging.getLogger(__name__)


class LogFile:
    def __init__(self, path: Path, prepare: Callable[[], None]) -> None:
        """Appends to what `prepare` leaves at `path`."""
        self._path = path
        self._file: BinaryIO | None = None
        try:
            with writing(path):
                prepare()
                self._file = path.open("ab", buffering=0)
        except RunError as error:
            log.warning(f"{error} The run goes on without this log.")

    def write(self, content: bytes) -> None:
        if self._file:
            with writing(self._path):
                self._file.write(content)

    def sync(self) -> int:
        """The size that is now safe on disk."""
        if not self._file:
            return 0
        with writing(self._path):
            os.fsync(self._file.fileno())
            return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        if self._file:
            self._file.close()


def set_aside(path: Path) -> Path:
    """Renames `monitor.csv` to the first free `monitor.old-N.csv`."""
    names = (path.with_name(f"{path.stem}.old-{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))
