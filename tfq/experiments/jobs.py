"""One training run as a job: what is sent to a worker, and what comes back."""

import logging
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol, Self

import cloudpickle

from tfq.config.settings import Settings
from tfq.core.errors import UsageError, portable
from tfq.envs.recipe import EnvSource
from tfq.envs.transforms import Transform
from tfq.storage.folder import RunFolder
from tfq.training.launch import begin, reopen
from tfq.training.report import Report


@dataclass(frozen=True)
class Unstored:
    """What a Python caller gives that `config.yaml` cannot hold, on its way to the workers."""

    pickled: bytes = b""  # opened only where the job runs, so that a failure there is the job's

    @classmethod
    def of(cls, env: EnvSource | None, transforms: Sequence[Transform] = ()) -> Self:
        try:
            return cls(cloudpickle.dumps((env, tuple(transforms))))
        except Exception as error:
            raise UsageError(
                f"Each run has a process of its own, and env or transforms cannot be sent there ({error}), so give a "
                "function that opens what it needs when it is called."
            ) from error

    def opened(self) -> tuple[EnvSource | None, Sequence[Transform]]:
        return cloudpickle.loads(self.pickled) if self.pickled else (None, ())


NOTHING = Unstored()


@dataclass(frozen=True)
class Job:
    """Starts the run in `folder`, or continues it to at least `settings.steps`."""

    name: str
    settings: Settings
    folder: Path
    exports: bool = True  # a trial is wanted for its evaluations alone
    actors_at: str | None = None  # the address of a cluster
    unstored: Unstored = NOTHING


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
        env, transforms = job.unstored.opened()
        if (folder := RunFolder(job.folder)).record.exists():
            steps = max(job.settings.steps, folder.settings().steps)
            training = reopen(job.folder, steps, env, transforms, job.actors_at)
        else:
            training = begin(job.settings, job.folder, env, transforms, job.actors_at)
        if training:
            with training:
                yield from training
                if job.exports:
                    training.finish()
    except Exception as error:
        yield Ended(str(portable(error, "The run")))
    else:
        yield Ended(None)
