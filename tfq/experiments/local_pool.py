"""Jobs in spawned processes on this machine. A process takes one job after another, to load TensorFlow only once."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from types import FrameType

from tfq.cores import share_machine
from tfq.experiments.jobs import Ended, Job, Message, run_job

_CANCEL = "cancel"
_SECONDS_TO_SAVE = 120


class _Worker:
    def __init__(self, jobs: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, jobs))
        self.process.start()
        theirs.close()
        self.job: Job | None = None


class LocalPool:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._workers: list[_Worker] = []

    def submit(self, job: Job) -> None:
        if all(worker.job for worker in self._workers):
            self._workers.append(_Worker(self.capacity))
        worker = next(worker for worker in self._workers if not worker.job)
        worker.job = job
        # A dead worker is reported by the read that follows.
        with suppress(OSError):
            worker.pipe.send(job)

    def receive(self) -> tuple[Job, Message]:
        busy = {worker.pipe: worker for worker in self._workers if worker.job}
        worker = busy[wait(busy)[0]]  # type: ignore[index]
        job = worker.job
        assert job
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join()
            worker.pipe.close()
            self._workers.remove(worker)
            message = Ended(f"Its process ended with exit code {worker.process.exitcode}.")
        if isinstance(message, Ended):
            worker.job = None
        return job, message

    def cancel(self, job: Job) -> None:
        for worker in self._workers:
            if worker.job is job:
                with suppress(OSError):
                    worker.pipe.send(_CANCEL)

    def close(self) -> None:
        """A run saves itself on SIGTERM. A second Ctrl-C ends the wait for that."""
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        try:
            for worker in self._workers:
                worker.process.terminate()
                worker.pipe.close()
            for worker in self._workers:
                worker.process.join(max(0.0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                worker.process.kill()
                worker.process.join()


def _serve(pipe: Connection, jobs: int) -> None:
    share_machine(jobs)
    # Ctrl-C reaches the whole group. The parent answers it with SIGTERM, so that each run is told once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            # A cancellation may arrive just after its job has ended.
            if (job := pipe.recv()) != _CANCEL:
                pipe.send(_run(job, pipe))


def _run(job: Job, pipe: Connection) -> Ended:
    with closing(run_job(job)) as messages:
        for message in messages:
            if isinstance(message, Ended):
                return message
            pipe.send(message)
            if pipe.poll() and pipe.recv() == _CANCEL:
                break
    return Ended(None)


def _stop(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def _end_with_parent() -> None:
    """A run that outlived a killed command would keep its folder locked."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
