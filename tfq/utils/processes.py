"""Starting workers, and what a forked one must not share with its parent: random numbers, connections and files."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")

_FIRST_PROCESS = os.getpid()
# How many forks each ancestor had made, this one included, and last how many this process has made.
_forks = [0]


def _count_fork() -> None:
    _forks[-1] += 1


if sys.platform != "win32":
    os.register_at_fork(before=_count_fork, after_in_child=lambda: _forks.append(0))


def is_forked() -> bool:
    return os.getpid() != _FIRST_PROCESS


def own_generator(seed: int | None = None) -> np.random.Generator:
    """With a seed, each worker's numbers repeat from run to run, and differ from those of the others."""
    # A server that forks from C may not run Python's hooks.
    lineage = (_forks[:-1] or [os.getpid()]) if is_forked() else []
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=lineage))


class PerProcess(Generic[T]):
    """A value that each process makes at its first use. A parent's is kept, since freeing it might close it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        if (process := os.getpid()) not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]


@contextmanager
def main_script_hidden() -> Iterator[None]:
    """A process that is spawned meanwhile does not run the main script again, and so knows none of its objects.

    `multiprocessing` finds the script by these two names.
    """
    main = vars(sys.modules["__main__"])
    hidden: dict[str, object] = {name: main[name] for name in ("__spec__", "__file__") if name in main}
    main.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        main.update(hidden)
