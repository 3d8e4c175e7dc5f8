"""Waiting for jobs: their progress, their warnings, and a signal that stops them."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from types import FrameType

from tfq.experiments.pools.jobs import Ended, Job, Messages
from tfq.training.progress import ProgressDisplay
from tfq.utils.errors import Interrupted

log = logging.getLogger(__name__)


def watch_jobs(messages: Messages, after_stop: str, progress: bool) -> Iterator[tuple[Job, str | None]]:
    """Yields each job that ends, with its failure."""
    warned = set()
    try:
        with ExitStack() as stack:
            # Left alone, SIGTERM would kill the workers before they have saved.
            if threading.current_thread() is threading.main_thread() and not signal.getsignal(signal.SIGTERM):
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
            display = stack.enter_context(ProgressDisplay()) if progress else None
            for job, message in stack.enter_context(closing(messages)):
                if isinstance(message, Ended):
                    if display:
                        display.remove(job.name)
                    yield job, message.failure
                elif not isinstance(message, str):
                    if display:
                        display.show(message, job.name)
                elif message not in warned:
                    warned.add(message)
                    log.warning(f"{job.name}: {message}")
    except KeyboardInterrupt as stop:
        number = stop.exit_code - 128 if isinstance(stop, Interrupted) else signal.SIGINT
        raise Interrupted(f"Stopped. {after_stop}", number) from None


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Interrupted("Stopped.", number)
