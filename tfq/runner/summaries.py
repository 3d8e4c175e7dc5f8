"""TensorBoard event files that a resumed run continues without repeats."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfq.backend import hparams_summary
from tfq.config.settings import Settings
from tfq.files import writing


class Summaries:
    def __init__(self, folder: Path, sizes: Mapping[str, int], settings: Settings) -> None:
        """Cuts the files back to `sizes`, their lengths at the checkpoint, and goes on in a new file."""
        self._sizes = dict(sizes)
        with writing(folder):
            folder.mkdir(exist_ok=True)
            for path in folder.glob("events.out.tfevents.*.tfq"):
                if path.name in sizes:
                    os.truncate(path, min(sizes[path.name], path.stat().st_size))
                else:
                    path.unlink()
            # TensorBoard reads files in the order of their names, whatever the clock of a new machine says.
            self._path = folder / f"events.out.tfevents.{len(sizes):05d}.{time.time_ns()}.tfq"
            self._file = self._path.open("wb", buffering=0)
        self._records = RecordWriter(self._file)
        self._write(Event(file_version="brain.Event:2"))
        if not sizes:
            values = {
                key: value if isinstance(value, bool | int | float | str) else str(value) for key, value in settings
            }
            summary = hparams_summary(values, trial_id=folder.resolve().parent.name + f" ({time.strftime('%F %T')})")
            self._write(Event(summary=Summary.FromString(summary.SerializeToString())))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with writing(self._path):
            self._records.write(event.SerializeToString())

    def sync(self) -> dict[str, int]:
        with writing(self._path):
            os.fsync(self._file.fileno())
        return self._sizes | {self._path.name: self._file.tell()}

    def close(self) -> None:
        self._file.close()
