"""Holding SIGINT and SIGTERM back until the run can be saved, unless its environment hangs."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from tfq.utils.errors import Interrupted, Stuck
from tfq.utils.watchdog import PATIENCE, Watchdog


class SignalReceived(Exception):
    """Raised where the run can be saved."""


class HeldSignals:
    """The first signal is only noted. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._noted_at = 0.0
        self._previous: dict[int, Any] = {}
        self._watchdog: Watchdog | None = None
        self._is_in_environment = False

    def __enter__(self) -> Self:
        if _is_main_thread():
            self._watchdog = Watchdog() if os.name == "posix" else None
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self._watchdog:
            self._watchdog.close()

    def heed(self) -> None:
        if self.received:
            raise SignalReceived

    @contextmanager
    def in_environment(self) -> Iterator[None]:
        """Only here does patience run out. An update or a save takes as long as it takes."""
        watchdog = self._watchdog if _is_main_thread() else None
        previous = signal.set_wakeup_fd(watchdog.descriptor) if watchdog else -1
        self._is_in_environment, is_stuck = True, False
        try:
            self.heed()
            yield
        except Interrupted:
            # The watchdog stays armed, since closing such an environment may hang too.
            is_stuck = True
            raise
        finally:
            self._is_in_environment = False
            if watchdog:
                signal.set_wakeup_fd(previous)
                if self.received and not is_stuck:
                    watchdog.calm()

    def _note(self, number: int, frame: FrameType | None) -> None:
        waited = time.monotonic() - self._noted_at
        if not self.received:
            self.received, self._noted_at = number, time.monotonic()
        elif self._is_in_environment and waited > PATIENCE - 1:
            raise Stuck(
                f"Stopped without saving: the environment was stuck {_place(frame)}. The last checkpoint is intact.",
                number,
            )
        # `timeout` and some schedulers deliver one SIGTERM twice, so only a second Ctrl-C counts as impatience.
        elif number == signal.SIGINT and waited > 0.2:
            raise Interrupted("Stopped without saving. The last checkpoint is intact.", number)


@contextmanager
def watched_for_hanging() -> Iterator[None]:
    """Lets a signal end a short stretch of play that has nothing to save."""
    try:
        with HeldSignals() as signals, signals.in_environment():
            yield
            signals.heed()
    except SignalReceived:
        raise Interrupted("Stopped.", signals.received or 0) from None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _place(frame: FrameType | None) -> str:
    """The innermost `step` or `reset` that is the user's, and the line that it is waiting at."""
    for each, line in traceback.walk_stack(frame):
        is_ours = str(each.f_globals.get("__name__")).startswith("tfq.")
        if each.f_code.co_name in ("step", "reset") and not is_ours:
            return f"in {each.f_code.co_qualname}, at line {line} of {each.f_code.co_filename}"
    return "in a step or a reset"
