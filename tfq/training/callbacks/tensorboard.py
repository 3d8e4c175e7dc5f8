"""TensorBoard event files that a resumed run continues without repeats."""

import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from tfq.config.settings import Settings
from tfq.nn.runtime.backend import hparams, tf
from tfq.nn.runtime.internals import as_record
from tfq.runs.monitor import LogFile, set_aside

log = logging.getLogger(__name__)

Event, SessionLog, Summary = tf.compat.v1.Event, tf.compat.v1.SessionLog, tf.compat.v1.Summary
_NAME = re.compile(r"events\.out\.tfevents\.(\d+)\.\d+\.tfq")


class TensorBoardWriter:
    def __init__(self, folder: Path, sizes: Mapping[str, int], settings: Settings, step: int) -> None:
        """Cuts the files back to `sizes`, their lengths at the checkpoint of `step`, and goes on in a new file."""
        self._folder, self._sizes = folder, dict(sizes)
        names = [*sizes, *(path.name for path in folder.glob("*"))]
        # TensorBoard reads files in the order of their names, whatever the clock of a new machine says. An open one
        # never goes back, so the new name must also follow those of the files that are about to be removed.
        number = max((int(found[1]) + 1 for found in map(_NAME.fullmatch, names) if found), default=0)
        self._name = f"events.out.tfevents.{number:05d}.{time.time_ns()}.tfq"
        self._file = LogFile(folder / self._name, self._cut_back)
        self._write(Event(file_version="brain.Event:2"))
        # On START, an open TensorBoard forgets the points from that step on. It overlooks the first that it meets.
        for _ in range(2):
            self._write(Event(step=step + 1 if sizes else 0, session_log=SessionLog(status=SessionLog.START)))
        if not self._sizes:
            values = {
                key: value if isinstance(value, bool | int | float | str) else str(value) for key, value in settings
            }
            summary = hparams.hparams_pb(values, trial_id=folder.resolve().parent.name + f" ({time.strftime('%F %T')})")
            self._write(Event(summary=Summary.FromString(summary.SerializeToString())))

    def _cut_back(self) -> None:
        folder, sizes = self._folder, self._sizes
        if os.path.lexists(folder) and not folder.is_dir():
            log.warning(f"{folder} is not a folder. It is kept as {set_aside(folder).name}.")
        folder.mkdir(exist_ok=True)
        found = {path.name: path.stat().st_size for path in folder.glob("*") if _is_ours(path)}
        if lost := [name for name, size in sizes.items() if found.get(name, 0) < size]:
            log.warning(f"TensorBoard will lack earlier points: {folder / lost[0]} is missing or cut short.")
        self._sizes = {name: min(size, found[name]) for name, size in sizes.items() if found.get(name)}
        for name, size in found.items():
            try:
                if name not in self._sizes:
                    (folder / name).unlink()
                elif size > sizes[name]:
                    os.truncate(folder / name, sizes[name])
            except OSError as error:
                log.warning(f"Cannot cut {folder / name} back to the checkpoint: {error.strerror}.")

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: tf.compat.v1.Event) -> None:
        event.wall_time = time.time()
        self._file.write(as_record(event.SerializeToString()))

    def sync(self) -> dict[str, int]:
        return self._sizes | {self._name: self._file.sync()}

    def close(self) -> None:
        self._file.close()


def _is_ours(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name)) and path.is_file()
