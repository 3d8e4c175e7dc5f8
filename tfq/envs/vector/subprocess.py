"""One spawned process for each environment. Forking could hang once TensorFlow has started its threads."""

import logging
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from numbers import Number
from typing import Any

import cloudpickle
import numpy as np

from tfq.envs.checked_env import Outcome
from tfq.envs.factory import EnvRecipe
from tfq.envs.isolation.main_script import Script, adopt, from_script
from tfq.envs.turns import open_copy
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, TfqError, portable
from tfq.utils.watchdog import allow_forced_end, die_with_parent, force_end

log = logging.getLogger(__name__)

_SECONDS_TO_CLOSE = 2.0


class Workers:
    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        context, sent = multiprocessing.get_context("spawn"), cloudpickle.dumps(recipe)
        script = from_script(recipe.references, [recipe])
        self._pipes: list[Connection] = []
        self._processes: list[BaseProcess] = []
        self._failure: Exception | None = None
        self._awaited: set[int] = set()
        # Workers are no daemons, which could not start processes of their own. So the exit would wait for them.
        parts = self._pipes, self._processes, self._awaited
        self.close = multiprocessing.util.Finalize(self, _close, parts, exitpriority=0)
        is_main_thread = threading.current_thread() is threading.main_thread()
        try:
            for index in range(count):
                ours, theirs = context.Pipe()
                self._pipes.append(ours)
                with theirs:
                    process = context.Process(target=_serve, args=(theirs, script, sent, not index, is_main_thread))
                    process.start()
                self._processes.append(process)
            self.made: list[tuple[EnvSpec, list[str]] | TfqError] = [self._reply(index) for index in range(count)]
        except BaseException:
            self.close()
            raise

    def call(self, calls: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Runs `(method, *arguments)` on each named worker's `CheckedEnv`, all at once. A failure is final."""
        if self._failure:
            raise self._failure
        try:
            for index, call in calls.items():
                # A dead worker is reported by the read that follows.
                with suppress(OSError):
                    self._pipes[index].send(call)
            return [self._result(index) for index in calls]
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else None
            self.close()
            raise

    def _result(self, index: int) -> Any:
        if isinstance(reply := self._reply(index), TfqError):
            raise reply
        return reply

    def _reply(self, index: int) -> Any:
        self._awaited.add(index)
        try:
            while isinstance(reply := self._pipes[index].recv(), str):
                log.warning(reply)
        except (EOFError, OSError):
            self._processes[index].join(_SECONDS_TO_CLOSE)
            guard = "" if hasattr(self, "made") else '. A script needs the guard if __name__ == "__main__":'
            return RunError(f"worker {index} died with exit code {self._processes[index].exitcode}{guard}")
        self._awaited.remove(index)
        return reply


class SubprocessEnv:
    def __init__(self, workers: Workers, index: int, spec: EnvSpec) -> None:
        self._workers, self._index, self.spec = workers, index, spec

    def reset(self, seed: int) -> Outcome:
        return self._workers.call({self._index: ("reset", seed)})[0]

    def step(self, action: Any) -> Outcome:
        return self._workers.call({self._index: ("step", action)})[0]


def _close(pipes: list[Connection], processes: list[BaseProcess], awaited: set[int]) -> None:
    for pipe in pipes:
        pipe.close()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for process in processes:
        process.join(max(0.0, deadline - time.monotonic()))
    for index, process in enumerate(processes):
        # One that owes a reply shows where it is stuck. Others are only slow to exit.
        if index in awaited and process.is_alive() and process.pid:
            force_end(process.pid)
            process.join(0.2)
        process.kill()
        process.join()


class _Forwarding(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(record.getMessage())


def _serve(pipe: Connection, script: Script, recipe: bytes, watches: bool, from_main_thread: bool) -> None:
    # A signal to the whole group must leave the workers up while the parent saves. They end when the pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _end_with_parent(from_main_thread)
    allow_forced_end()
    logging.getLogger("tfq").addHandler(_Forwarding(pipe))
    env = None
    try:
        adopt(script)
        env = open_copy(cloudpickle.loads(recipe), watches)
        pipe.send((env.spec, env.hazards))
        while (call := _next_call(pipe)) is not None:
            method, *arguments = call
            reply = getattr(env, method)(*arguments)
            if method != "replay":
                # An info may hold anything, and only its numbers are ever used.
                reply = (*reply[:4], {key: value for key, value in reply[4].items() if _is_number(value)})
            pipe.send(reply)
    except Exception as error:
        with suppress(OSError):
            pipe.send(portable(error, "a worker"))
    finally:
        if env:
            env.close()


def _end_with_parent(from_main_thread: bool) -> None:
    """A worker whose step hangs never sees its pipe close."""
    parent = multiprocessing.parent_process()
    assert parent

    def wait() -> None:
        parent.join()
        time.sleep(_SECONDS_TO_CLOSE)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    if from_main_thread:
        die_with_parent()


def _next_call(pipe: Connection) -> tuple[Any, ...] | None:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return None


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | np.bool_) or (isinstance(value, np.ndarray) and value.size == 1)
