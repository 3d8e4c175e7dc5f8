"""One training run as a job: what is sent to a worker, and what comes back."""

import logging
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from tfq.config.settings import Settings
from tfq.envs.transforms import Transform
from tfq.runs.folder import RunFolder
from tfq.runs.objects import objects_in, restored
from tfq.training.allowance import Allowance
from tfq.training.launch import begin, reopen
from tfq.training.results import Report
from tfq.utils.errors import portable
from tfq.utils.references import Sealed, is_placeholder, is_users_code, target_of


class Job:
    """Starts the run in `folder`, or continues it to at least `settings.steps`."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        folder: Path,
        exports: bool = True,  # a trial is wanted for its evaluations alone
        actors_at: str | None = None,  # the address of a cluster
        transforms: Sequence[Transform] = (),
        seconds: float | None = None,  # for a timed run, from when a worker takes the job
        is_judged: bool = True,
    ) -> None:
        self.seconds = seconds
        self.is_judged = is_judged
        self.name, self.folder, self.exports, self.actors_at = name, folder, exports, actors_at
        self.brings_keras = is_users_code(settings.algo) or is_placeholder(settings.encoder)
        # The class of the settings may be in a module of the user's, and a failure to open them is to be the job's.
        self.contents = Sealed((settings, tuple(transforms)))


class Ended(NamedTuple):
    failure: str | None
    has_died: bool = False  # its process is gone, so another attempt may succeed


Message = Report | str | Ended
"""A text is a warning."""
Messages = Generator[tuple[Job, Message], None, None]


class Pool(Protocol):
    capacity: int

    def submit(self, job: Job) -> None:
        """May be called only while fewer than `capacity` jobs are running."""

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
        allowance = Allowance(job.seconds)
        settings, transforms = job.contents.value
        if (folder := RunFolder(job.folder)).record.exists():
            objects = objects_in(settings)
            stored = restored(folder.config, "tfq.resume", {}, objects)
            steps = None if job.seconds else max(settings.steps, stored.steps)
            # A run that is given a name for its unnamed environment keeps that.
            env = target_of(objects.get("env"))
            trainer = reopen(job.folder, steps, env, transforms, job.actors_at, at_hand=objects, allowance=allowance)
        else:
            trainer = begin(settings, job.folder, transforms, job.actors_at, allowance)
        if trainer:
            trainer.is_judged = job.is_judged
            with trainer:
                yield from trainer
                if job.exports:
                    trainer.finish()
    except Exception as error:
        yield Ended(str(portable(error, "The run")))
    else:
        yield Ended(None)
