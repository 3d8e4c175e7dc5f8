"""What runs in a process of `LocalPool`."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from types import FrameType
from typing import Any, NamedTuple

from tfq.algorithms.registry import start_backend
from tfq.envs.isolation.main_script import Script, adopt
from tfq.experiments.pools.jobs import Ended, Job, run_job
from tfq.utils.errors import Stuck, portable
from tfq.utils.machine import hide_gpus, share_machine
from tfq.utils.watchdog import die_with_parent

CANCEL, STOP = "cancel", "stop"


class Setup(NamedTuple):
    jobs_on_machine: int
    has_gpu: bool
    script: Script


def serve(orders: Connection, messages: Connection, setup: Setup) -> None:
    share_machine(setup.jobs_on_machine)
    if not setup.has_gpu:
        hide_gpus()
    die_with_parent()
    # Ctrl-C reaches the whole group. The parent answers it with STOP, so that each run is told once.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    jobs: SimpleQueue[tuple[Job, threading.Event] | None] = SimpleQueue()
    try:
        threading.Thread(target=_listen, args=(orders, jobs), daemon=True).start()
        with suppress(OSError):
            while taken := jobs.get():
                messages.send(_run(*taken, messages, setup.script))
    except Stuck as stuck:
        sys.exit(str(stuck))
    except KeyboardInterrupt:
        return
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _run(job: Job, cancelled: threading.Event, messages: Connection, script: Script) -> Ended:
    try:
        if job.brings_keras:
            start_backend()
        adopt(script)
    except Exception as error:
        return Ended(str(portable(error, "The run")))
    with closing(run_job(job)) as each:
        for message in each:
            if isinstance(message, Ended):
                return message
            messages.send(message)
            if cancelled.is_set():
                break
    return Ended(None)


def _listen(orders: Connection, jobs: SimpleQueue[Any]) -> None:
    cancelled = threading.Event()
    with suppress(EOFError, OSError):
        while (order := orders.recv()) != STOP:
            if order == CANCEL:
                cancelled.set()
            else:
                # Each job has its own, since a cancellation may arrive just after its job has ended.
                cancelled = threading.Event()
                jobs.put((order, cancelled))
        _raise_sigterm()
        jobs.put(None)
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
    # A run that outlived a killed command would keep its folder locked.
    os._exit(1)


def _raise_sigterm() -> None:
    """Signals from within, because on Windows one from another process kills without running a handler."""
    if hasattr(signal, "pthread_kill"):
        # This also wakes the main thread from a system call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


def _stop(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
