"""One spawned process for each environment. Forking could hang once TensorFlow has started its threads."""

import multiprocessing
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from numbers import Number
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from tfq.envs.player import EnvSpec, Player
from tfq.envs.recipe import EnvRecipe
from tfq.errors import RunError, TfqError, portable

_SECONDS_TO_CLOSE = 2.0


class Workers:
    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipes: list[Connection] = []
        self._processes = []
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, CloudpickleWrapper(lambda: recipe)))
                process.daemon = True
                process.start()
                theirs.close()
                self._pipes.append(ours)
                self._processes.append(process)
            specs: list[EnvSpec] = [self._receive(index) for index in range(count)]
        except BaseException:
            self.close()
            raise
        self.spec = specs[0]

    def call(self, calls: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Runs `(method, *arguments)` on each named worker's `Player`, all at once."""
        try:
            for index, call in calls.items():
                # A dead worker is reported by the read that follows.
                with suppress(OSError):
                    self._pipes[index].send(call)
            return [self._receive(index) for index in calls]
        except BaseException:
            self.close()
            raise

    def _receive(self, index: int) -> Any:
        try:
            reply = self._pipes[index].recv()
        except (EOFError, OSError):
            self._processes[index].join(_SECONDS_TO_CLOSE)
            raise RunError(f"worker {index} died with exit code {self._processes[index].exitcode}") from None
        if isinstance(reply, TfqError):
            raise reply
        return reply

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for process in self._processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.join()


def _serve(pipe: Connection, get_recipe: CloudpickleWrapper) -> None:
    # A signal to the whole group must leave the workers up while the parent saves. They end when the pipe closes,
    # which also happens when the parent is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    player = None
    try:
        player = Player(get_recipe.fn())  # type: ignore[arg-type]
        pipe.send(player.spec)
        while (call := _next_call(pipe)) is not None:
            method, *arguments = call
            reply = getattr(player, method)(*arguments)
            if method != "replay":
                # An info may hold anything, and only its numbers are ever used.
                reply = (*reply[:4], {key: value for key, value in reply[4].items() if _is_number(value)})
            pipe.send(reply)
    except Exception as error:
        with suppress(OSError):
            pipe.send(portable(error, "a worker"))
    finally:
        if player:
            player.close()


def _next_call(pipe: Connection) -> tuple[Any, ...] | None:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return None


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | np.bool_) or (isinstance(value, np.ndarray) and value.size == 1)
