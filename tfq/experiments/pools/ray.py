"""Jobs on Ray workers. A run folder travels there and back as messages, so no file system has to be shared."""

import logging
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from tfq.experiments.pools.folder_sync import FolderReceiver, Manifest
from tfq.experiments.pools.jobs import Ended, Job, Message, sigterm_ignored
from tfq.experiments.pools.ray_worker import Item, JobHost
from tfq.training.ray.cluster import Cluster
from tfq.training.ray.file_transfer import FileChunk, files_in, pieces_of

log = logging.getLogger(__name__)

_MOST_ATTEMPTS = 3
_SECONDS_TO_TIDY = 5


@dataclass
class _Task:
    job: Job
    host: Any
    receiver: FolderReceiver
    attempt: int
    # A future, since Ray's own waiting turns every signal into a plain Ctrl-C.
    reply: Future[Item]
    has_started: bool = False
    is_cancelled: bool = False


class RayPool:
    def __init__(self, cluster: Cluster, capacity: int, cpus_each: float, has_gpu: bool) -> None:
        self.capacity, self._ray = capacity, cluster.ray
        self._arguments = cluster.ray.put(cluster.code), cpus_each, has_gpu, capacity
        self._hosts = cluster.ray.remote(num_cpus=cpus_each, num_gpus=int(has_gpu))(JobHost)
        self._tasks: list[_Task] = []
        self._idle: list[Any] = []

    def submit(self, job: Job, attempt: int = 1) -> None:
        receiver = FolderReceiver(job.folder)
        stored = list(pieces_of(files_in(job.folder), job.folder))
        host = self._idle.pop() if self._idle else self._hosts.remote(*self._arguments)
        self._tasks.append(_Task(job, host, receiver, attempt, host.start.remote(job, stored).future()))

    def receive(self) -> tuple[Job, Message]:
        # No job was waiting for these, and one that is pending may need their CPUs.
        self._dismiss_idle()
        while True:
            task, message = self._next()
            if isinstance(message, Ended) and message.has_died:
                if task.is_cancelled:
                    return task.job, Ended(None)
                if task.attempt < _MOST_ATTEMPTS:
                    self.submit(task.job, task.attempt + 1)
                    return task.job, "Its worker died, so another takes it up from its last checkpoint."
            if message is not None:
                return task.job, message

    def _next(self) -> tuple[_Task, Message | None]:
        done = wait([task.reply for task in self._tasks], return_when=FIRST_COMPLETED).done
        task = next(task for task in self._tasks if task.reply in done)
        # In turn, so that one large folder holds up no other job.
        self._tasks.sort(key=lambda each: each is task)
        try:
            item = task.reply.result()
        except self._ray.exceptions.RayError as error:
            self._drop(task)
            has_died = not isinstance(error, self._ray.exceptions.RayTaskError)
            return task, Ended(f"Its Ray worker failed: {error}", has_died)
        task.has_started = True
        if isinstance(item, Ended):
            self._tasks.remove(task)
            self._idle.append(task.host)
            return task, item
        if isinstance(item, FileChunk | Manifest):
            task.receiver.take(item)
            item = None
        task.reply = task.host.next.remote().future()
        return task, item

    def cancel(self, job: Job) -> None:
        for task in self._tasks:
            if task.job is job:
                task.is_cancelled = True
                task.host.cancel.remote()

    def close(self) -> None:
        """Each run saves itself and comes home. A second Ctrl-C ends the wait for that."""
        try:
            with sigterm_ignored():
                for task in list(self._tasks):
                    if task.has_started:
                        task.receiver.drop_pieces()
                        task.reply = task.host.stop.remote().future()
                    else:
                        self._drop(task)
                while self._tasks:
                    task, message = self._next()
                    if isinstance(message, str):
                        log.warning(message)
                    elif isinstance(message, Ended) and message.failure:
                        log.warning(f"{task.job.name} stays on the last checkpoint that it sent. {message.failure}")
        finally:
            for task in list(self._tasks):
                self._drop(task)
            self._dismiss_idle()

    def _drop(self, task: _Task) -> None:
        self._tasks.remove(task)
        self._ray.kill(task.host)
        task.receiver.drop_pieces()

    def _dismiss_idle(self) -> None:
        hosts, self._idle = self._idle, []
        wait([host.close.remote().future() for host in hosts], _SECONDS_TO_TIDY)
        for host in hosts:
            self._ray.kill(host)
