"""Holding SIGINT and SIGTERM back until the run can be saved."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from tfq.errors import Interrupted


class HeldSignals:
    """The first signal is only noted. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._noted_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # `timeout` and some schedulers deliver one SIGTERM twice, so only a second Ctrl-C counts as impatience.
        if self.received and number == signal.SIGINT and time.monotonic() - self._noted_at > 0.2:
            raise Interrupted("Stopped without saving. The last checkpoint is intact.", number)
        if not self.received:
            self.received, self._noted_at = number, time.monotonic()
