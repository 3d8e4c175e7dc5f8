"""Ending a process whose environment hangs. A thread of its own could not: native code can hold that up.

The watchdog runs this file as a script, on the standard library alone. Its input is the signal wake-up descriptor.
"""

import ctypes
import faulthandler
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

PATIENCE = 8.0
"""Seconds from a signal until it is sent again, and raises in whatever code is running."""
_LAST_PATIENCE = 5.0
_CALM = 0
# Hardly any program has a use for it, and by default it ends the process.
_FORCE = getattr(signal, "SIGVTALRM", None)
# From Linux's prctl.h.
_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Works on Linux, even while native code hangs. The end of the parent's thread that started it counts too."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def allow_forced_end() -> None:
    """Makes `force_end` show where each thread stands first, whoever holds the interpreter."""
    if _FORCE:
        faulthandler.register(_FORCE, 2, chain=True)


def force_end(pid: int) -> None:
    if _FORCE:
        with suppress(ProcessLookupError):
            os.kill(pid, _FORCE)


class Watchdog:
    def __init__(self) -> None:
        allow_forced_end()
        command = [sys.executable, "-I", "-S", __file__, str(os.getpid())]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        assert self._process.stdin
        self.descriptor = self._process.stdin.fileno()
        os.set_blocking(self.descriptor, False)

    def calm(self) -> None:
        """The signal is being dealt with, however long that takes."""
        with suppress(OSError):
            os.write(self.descriptor, bytes([_CALM]))

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def _next_byte(seconds: float | None) -> int | None:
    if not select.select([0], [], [], seconds)[0]:
        return None
    return (os.read(0, 1) or sys.exit())[0]


def _is_calmed(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (byte := _next_byte(max(0.0, deadline - time.monotonic()))) is not None:
        if byte == _CALM:
            return True
    return False


def _watch(pid: int) -> None:
    while True:
        number = _next_byte(None)
        if number not in (signal.SIGINT, signal.SIGTERM) or _is_calmed(PATIENCE):
            continue
        os.kill(pid, number)
        # Ctrl-C must not end a notebook's kernel, and SIGTERM would have ended it anyway.
        if number == signal.SIGTERM and not _is_calmed(_LAST_PATIENCE):
            print("Ended without saving. The last checkpoint is intact. The environment is stuck at:", file=sys.stderr)
            force_end(pid)


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
