"""Keeps TensorFlow's threads off the core on which Python plays, where there are only two.

A block that ends wakes Python and starts the next block at the same moment. With no idle core at that moment, Linux
often queues the block behind Python, and leaves it there while the other core falls idle.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter

import numpy as np

from tfq.nn.runtime.backend import tf

# After a shorter wait than this, in seconds, releasing the threads for the next would cost more than it can gain.
_SHORTEST_WAIT = 2e-4
_tensorflows_threads: set[int] = set()


def _threads() -> set[int]:
    with suppress(OSError):
        return set(map(int, os.listdir("/proc/self/task")))
    return set()


@contextmanager
def noting_threads() -> Iterator[None]:
    """The threads that start inside are TensorFlow's. Most have no name, and an environment may have its own."""
    before = _threads()
    yield
    _tensorflows_threads.update(_threads() - before)


class SecondCore:
    """Binds TensorFlow to the core that Python leaves. It lets go while Python waits, for the sake of other runs."""

    def __init__(self, is_wanted: bool) -> None:
        self._allowed = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        # An operation with several threads needs both cores.
        is_of_use = len(self._allowed) == 2 and tf.config.threading.get_intra_op_parallelism_threads() == 1
        self._threads = _tensorflows_threads & _threads() if is_wanted and is_of_use else set()
        self._libc = ctypes.CDLL(None) if self._threads else None
        self._waits_long = False

    def wait_for(self, result: tf.Tensor) -> np.ndarray:
        """Returns a view of a tensor once the background has computed it, and binds the threads anew."""
        if self._waits_long:
            self.release()
        started = perf_counter()
        array = np.asarray(result)
        self._waits_long = perf_counter() - started > _SHORTEST_WAIT
        if self._libc:
            self._allow(os.sched_getaffinity(0) - {self._libc.sched_getcpu()})
        return array

    def release(self) -> None:
        """Gives them the cores that Python has now, which the user may have changed during the run."""
        if self._threads:
            self._allow(os.sched_getaffinity(0))

    def _allow(self, cores: set[int]) -> None:
        if cores == self._allowed:
            return
        self._allowed = cores
        for thread in self._threads:
            # A thread may have ended, or no core be left for it. That costs speed and nothing else.
            with suppress(OSError):
                os.sched_setaffinity(thread, cores)
