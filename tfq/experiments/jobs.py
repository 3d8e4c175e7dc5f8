"""One training run as a job: what is sent to a worker, and what comes back."""

import logging
import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from tfq.config.settings import Settings
from tfq.core.errors import portable
from tfq.storage.folder import RunFolder
from tfq.training.launch import begin, reopen
from tfq.training.report import Report


@dataclass(frozen=True)
class Job:
    """Starts the run in `folder`, or continues it to at least `settings.steps`."""

    name: str
    settings: Settings
    folder: Path
    exports: bool = True  # a trial is wanted for its evaluations alone
    actors_at: str | None = None  # the address of a cluster


class Ended(NamedTuple):
    failure: str | None
    has_died: bool = False  # its process is gone, so another attempt may succeed


Message = Report | str | Ended
"""A text is a warning."""
Messages = Generator[tuple[Job, Message], None, None]


class Pool(Protocol):
    capacity: int

    def submit(self, job: Job) -> None:
        """Only while fewer than `capacity` jobs are running."""

    def receive(self) -> tuple[Job, Message]:
        """Waits for the next message. `Ended` is each job's last."""

    def cancel(self, job: Job) -> None:
        """The job still sends its `Ended`."""

    def close(self) -> None:
        """Stops what is still running, which saves itself first."""


@contextmanager
def sigterm_ignored() -> Iterator[None]:
    """While runs are saving: `timeout` and some schedulers deliver one SIGTERM twice."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def run_job(job: Job) -> Generator[Message, None, None]:
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    log, handler = logging.getLogger("tfq"), QueueHandler(records)
    log.addHandler(handler)
    try:
        for message in _train(job):
            while not records.empty():
                yield records.get().getMessage()
            yield message
    finally:
        log.removeHandler(handler)


def _train(job: Job) -> Iterator[Report | Ended]:
    try:
        if (folder := RunFolder(job.folder)).record.exists():
            training = reopen(job.folder, max(job.settings.steps, folder.settings().steps), ray=job.actors_at)
        else:
            training = begin(job.settings, job.folder, ray=job.actors_at)
        if training:
            with training:
                yield from training
                if job.exports:
                    training.finish()
    except Exception as error:
        yield Ended(str(portable(error, "The run")))
    else:
        yield Ended(None)
