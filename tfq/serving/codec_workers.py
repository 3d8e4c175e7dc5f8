"""Processes that read and write big messages. That work holds the interpreter lock, so a thread would stall the rest.

This module, and whatever runs in a worker, must not import TensorFlow.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any, Self, TypeVar

from tfq.serving import proto_codec as proto_tensors  # noqa: F401  (a worker imports it before its first message)
from tfq.serving.errors import Overloaded
from tfq.serving.limits import LARGE_BYTES, MAX_WAITING, SMALL_BYTES

T = TypeVar("T")


class CodecPool:
    """One for large messages and one for those of middle size, so that an image does not queue behind megabytes."""

    def __init__(self) -> None:
        self._middle, self._large = _Worker(), _Worker()

    async def __aenter__(self) -> Self:
        await asyncio.gather(self._middle.run(os.getpid), self._large.run(os.getpid))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._middle.close()
        self._large.close()

    async def run(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        if size <= SMALL_BYTES:
            return function(*arguments)
        return await (self._large if size > LARGE_BYTES else self._middle).run(function, *arguments)


class _Worker:
    def __init__(self) -> None:
        self._pool, self._waiting = self._new_pool(), 0

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._waiting >= MAX_WAITING:
            raise Overloaded("The queue of large messages is full.")
        self._waiting += 1
        try:
            try:
                outcome = self._pool.submit(function, *arguments)
            except BrokenProcessPool:
                self._pool = self._new_pool()
                outcome = self._pool.submit(function, *arguments)
            return await asyncio.wrap_future(outcome)
        except BrokenProcessPool:
            raise Overloaded("The process that reads large messages was killed. Try again.") from None
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    # A terminal or a service manager signals the whole group, and the server needs its workers to finish.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_server, daemon=True).start()
    # At its default, the collector scans a body's million lists again and again while they are made.
    gc.set_threshold(1_000_000)


def _exit_with_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(0)


def stop_signals() -> list[signal.Signals]:
    """Ctrl-Break exists only on Windows."""
    return [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGBREAK")]
