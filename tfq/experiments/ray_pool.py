"""Jobs as Ray tasks. A run folder travels to the worker and back as messages, so no file system has to be shared."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfq.cluster.connection import Cluster
from tfq.cluster.parcels import Parcel, Piece, append, files_in, install, pieces_of
from tfq.cores import machine_cores, share_machine
from tfq.errors import TfqError
from tfq.experiments.jobs import Ended, Job, Message, run_job
from tfq.files import writing

_MOST_ATTEMPTS = 3


@dataclass
class _Task:
    job: Job
    stream: Any
    attempt: int
    is_cancelled: bool = False


class RayPool:
    def __init__(self, cluster: Cluster, capacity: int, cpus_each: float) -> None:
        self.capacity, self._cpus, self._ray = capacity, cpus_each, cluster.ray
        self._code = cluster.ray.put(cluster.code)
        # Ray's own retry skips as many messages as the first attempt sent, though a second need not send the same.
        self._function = cluster.ray.remote(num_cpus=cpus_each, max_retries=0)(_work)
        self._tasks: list[_Task] = []

    def submit(self, job: Job, attempt: int = 1) -> None:
        if _replaced(job).exists() and not job.folder.exists():
            # A kill fell between the two renames of `_adopt`.
            _replaced(job).rename(job.folder)
        shutil.rmtree(_incoming(job), ignore_errors=True)
        stored = list(pieces_of(files_in(job.folder), job.folder))
        self._tasks.append(_Task(job, self._function.remote(self._code, job, stored, self._cpus), attempt))

    def receive(self) -> tuple[Job, Message]:
        while True:
            (stream,), _ = self._ray.wait([task.stream for task in self._tasks])
            task = next(task for task in self._tasks if task.stream is stream)
            try:
                message = self._ray.get(next(stream))
            except (self._ray.exceptions.RayError, StopIteration) as error:
                return task.job, self._lost(task, error)
            if isinstance(message, Piece):
                append(message, _incoming(task.job))
                continue
            if isinstance(message, Ended):
                self._tasks.remove(task)
                _adopt(task.job)
            return task.job, message

    def _lost(self, task: _Task, error: Exception) -> Message:
        self._tasks.remove(task)
        if task.is_cancelled:
            return Ended(None)
        if task.attempt == _MOST_ATTEMPTS or isinstance(error, self._ray.exceptions.RayTaskError):
            shutil.rmtree(_incoming(task.job), ignore_errors=True)
            return Ended(f"Its Ray task failed: {error}")
        self.submit(task.job, task.attempt + 1)
        return "Its worker died, so it starts again on another."

    def cancel(self, job: Job) -> None:
        for task in self._tasks:
            if task.job is job:
                task.is_cancelled = True
                self._ray.cancel(task.stream)

    def close(self) -> None:
        for task in self._tasks:
            self._ray.cancel(task.stream)
            shutil.rmtree(_incoming(task.job), ignore_errors=True)


def _incoming(job: Job) -> Path:
    return job.folder.with_name(f".{job.folder.name}.incoming")


def _replaced(job: Job) -> Path:
    return job.folder.with_name(f".{job.folder.name}.replaced")


def _adopt(job: Job) -> None:
    """Puts a folder that has arrived whole in the place of the one that was sent."""
    if not _incoming(job).exists():
        return
    sent = _replaced(job)
    with writing(job.folder):
        shutil.rmtree(sent, ignore_errors=True)
        if job.folder.exists():
            job.folder.rename(sent)
        _incoming(job).rename(job.folder)
    shutil.rmtree(sent, ignore_errors=True)


def _work(code: Parcel, job: Job, stored: list[Piece], cpus: float) -> Iterator[Message | Piece]:
    try:
        install(code)
    except TfqError as error:
        yield Ended(str(error))
        return
    share_machine(int(machine_cores() / cpus))
    with tempfile.TemporaryDirectory(prefix="tfq-run-") as scratch:
        folder = Path(scratch, job.folder.name)
        while stored:
            append(stored.pop(0), folder)
        for message in run_job(replace(job, folder=folder)):
            if isinstance(message, Ended) and job.exports:
                yield from pieces_of(files_in(folder), folder)
            yield message
