"""What the logs of a run share: one that cannot be written costs a warning, and never the run."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tfq.core.errors import RunError
from tfq.core.files import sync_descriptor, writing

log = logging.getLogger(__name__)


@contextmanager
def dispensable(path: Path) -> Iterator[None]:
    """For writing a table or a picture. On Windows, that fails for as long as a spreadsheet has it open."""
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
        """The size that is now safe on disk."""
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
