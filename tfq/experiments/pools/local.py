"""Jobs in spawned processes on this machine. A process takes one job after another, to load TensorFlow only once."""

import logging
import multiprocessing
import os
import time
from contextlib import suppress
from multiprocessing.connection import wait

import psutil

from tfq.experiments.pools.jobs import Ended, Job, Message, sigterm_ignored
from tfq.experiments.pools.local_worker import CANCEL, STOP, Setup, serve
from tfq.utils.processes import main_script_hidden

log = logging.getLogger(__name__)

# For a long update and a large buffer. A run whose environment hangs ends itself much sooner.
_SECONDS_TO_SAVE = 600.0
_SECONDS_TO_HEAR = 0.5


class _Worker:
    def __init__(self, setup: Setup) -> None:
        context = multiprocessing.get_context("spawn")
        # A pipe each way, since Windows cannot write to one while another thread waits to read from it.
        (their_orders, self._orders), (self.messages, their_messages) = context.Pipe(False), context.Pipe(False)
        self.process = context.Process(target=serve, args=(their_orders, their_messages, setup))
        # What it needs of the script comes with its setup and its jobs.
        with main_script_hidden():
            self.process.start()
        their_orders.close()
        their_messages.close()
        self.job: Job | None = None
        self._directory = os.getcwd()

    def take(self, job: Job) -> None:
        self.job = job
        self.send(job)

    def send(self, order: Job | str) -> None:
        # A dead worker is reported by the read that follows.
        with suppress(OSError):
            self._orders.send(order)

    @property
    def is_reusable(self) -> bool:
        """It is not after a change of directory. Changing back would break a module that moves as it is imported."""
        with suppress(psutil.Error, OSError):
            return self.process.is_alive() and os.path.samefile(psutil.Process(self.process.pid).cwd(), self._directory)
        return False

    def kill(self) -> None:
        """Kills it with the processes of its environments."""
        with suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children(recursive=True) if self.process.is_alive() else ():
                with suppress(psutil.Error):
                    child.kill()
        self.process.kill()
        self.process.join()
        self._orders.close()
        self.messages.close()


class LocalPool:
    def __init__(self, capacity: int, setup: Setup) -> None:
        self.capacity, self._setup = capacity, setup
        self._workers: list[_Worker] = []

    def submit(self, job: Job) -> None:
        self._dismiss([worker for worker in self._workers if not worker.job and not worker.is_reusable])
        if all(worker.job for worker in self._workers):
            self._workers.append(_Worker(self._setup))
        next(worker for worker in self._workers if not worker.job).take(job)

    def receive(self) -> tuple[Job, Message]:
        while not (received := self.poll(1.0)):
            pass
        return received

    def poll(self, seconds: float) -> tuple[Job, Message] | None:
        busy = [worker for worker in self._workers if worker.job]
        ready = wait([worker.messages for worker in busy], seconds)
        # A dead worker's pipe stays open if a process that its environment forked lives on.
        worker = next((each for each in busy if each.messages in ready or not each.process.is_alive()), None)
        if not worker:
            return None
        job, message = worker.job, None
        assert job
        with suppress(EOFError, OSError):
            message = worker.messages.recv() if worker.messages.poll() else None
        if message is None:
            worker.job = None
            self._dismiss([worker])
            return job, Ended(f"Its process ended with exit code {worker.process.exitcode}.", has_died=True)
        if isinstance(message, Ended):
            worker.job = None
        return job, message

    def cancel(self, job: Job) -> None:
        for worker in self._workers:
            if worker.job is job:
                worker.send(CANCEL)

    def close(self) -> None:
        self._dismiss(list(self._workers))

    def _dismiss(self, workers: list[_Worker]) -> None:
        """Each run saves itself. A second Ctrl-C ends the wait."""
        try:
            with sigterm_ignored():
                for worker in workers:
                    worker.send(STOP)
                    # Nobody reads it any more, and a full pipe would hold the run up.
                    worker.messages.close()
                _join(workers, _SECONDS_TO_HEAR)
                # Native code can hold up the thread that reads orders. On Windows, this would kill without a save.
                for worker in workers if os.name == "posix" else ():
                    worker.process.terminate()
                _join(workers, _SECONDS_TO_SAVE)
                for job in (worker.job for worker in workers if worker.process.exitcode != 0):
                    if job:
                        log.warning(f"{job.name} did not save itself, so it stays on its last checkpoint.")
        finally:
            for worker in workers:
                worker.kill()
                self._workers.remove(worker)


def _join(workers: list[_Worker], seconds: float) -> None:
    """Waits by polling, since a process that an environment has forked can keep a worker's sentinel open."""
    deadline = time.monotonic() + seconds
    while any(worker.process.is_alive() for worker in workers) and time.monotonic() < deadline:
        time.sleep(0.05)
