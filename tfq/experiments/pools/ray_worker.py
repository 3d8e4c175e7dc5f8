"""What runs on a Ray worker for seeds and trials.

The run has a process of its own, as with `--jobs`. So the host stays free to send its checkpoints home and to stop it,
whatever its environment does.
"""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path

from tfq.experiments.pools.folder_sync import FolderSender, Manifest
from tfq.experiments.pools.jobs import Ended, Job, Message
from tfq.experiments.pools.local import LocalPool
from tfq.experiments.pools.local_worker import Setup
from tfq.training.ray.file_transfer import FileChunk, UserCode, append, install
from tfq.utils.errors import TfqError
from tfq.utils.machine import allowed_cores

Item = Message | FileChunk | Manifest | None
"""None says only that the host is alive."""

_SECONDS_TO_ANSWER = 0.2


class JobHost:
    """Each call but `cancel` and `close` returns the job's next item."""

    def __init__(self, code: UserCode, cpus: float, has_gpu: bool, most_jobs: int) -> None:
        self._code, self._is_installed = code, False
        # As many as Ray may put on this node.
        jobs = min(most_jobs, int(allowed_cores() / cpus))
        self._pool = LocalPool(1, Setup(jobs, has_gpu, code.script))
        self._scratch = Path(tempfile.mkdtemp(prefix="tfq-run-"))
        self._items: Iterator[Item] = iter(())

    def start(self, job: Job, stored: list[FileChunk]) -> Item:
        self._job, job.folder = job, self._scratch / "runs" / job.folder.name
        shutil.rmtree(self._job.folder.parent, ignore_errors=True)
        try:
            if not self._is_installed:
                install(self._code, self._scratch / "tfq-code-sent")
                self._is_installed = True
            while stored:
                append(stored.pop(0), self._job.folder)
        except TfqError as error:
            return Ended(str(error))
        self._sender = FolderSender(self._job.folder)
        self._pool.submit(self._job)
        self._items = self._while_running()
        return None

    def next(self) -> Item:
        return next(self._items)

    def cancel(self) -> None:
        self._pool.cancel(self._job)

    def stop(self) -> Item:
        """Lets the run save. What was under way is sent again from its start."""
        log, warnings = logging.getLogger("tfq"), BufferingHandler(100)
        log.addHandler(warnings)
        self._pool.close()
        log.removeHandler(warnings)
        self._items = self._last([*(record.getMessage() for record in warnings.buffer), Ended(None)])
        return None

    def close(self) -> None:
        self._pool.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _while_running(self) -> Iterator[Item]:
        while True:
            _, message = self._pool.poll(_SECONDS_TO_ANSWER) or (None, None)
            if isinstance(message, Ended):
                break
            yield message
            if self._job.exports and self._sender.has_new_checkpoint:
                yield from self._sender.changes()
        yield from self._last([message])

    def _last(self, messages: list[Message]) -> Iterator[Item]:
        if self._job.exports:
            yield from self._sender.changes()
        yield from messages
