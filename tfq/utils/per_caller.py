"""State that each caller of a shared policy has for itself. A caller is a thread or an asyncio task, in one process."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def _caller() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:
        return threading.current_thread()


class _Slot(Generic[T]):
    def __init__(self, value: T, owner: object) -> None:
        self.value = value
        self.owner = weakref.ref(owner)
        self.process = os.getpid()
        self.is_of_task = isinstance(owner, asyncio.Task)

    def admits(self, caller: object) -> bool:
        """A task starts with a copy of its parent's context, so finding a slot there does not make it one's own."""
        if self.process != os.getpid():
            return False
        if (owner := self.owner()) is caller or not self.is_of_task:
            return owner is caller
        # `asyncio.to_thread` works on behalf of its task.
        if not isinstance(caller, asyncio.Task):
            return True
        # One task may take over from a parent that has ended, as a notebook's cell does from the last.
        if not isinstance(owner, asyncio.Task) or owner.done():
            self.owner = weakref.ref(caller)
        return self.owner() is caller


# A context never lets go of a variable, so all policies share this one. Its mapping is replaced, and never changed.
_slots: ContextVar[Mapping["PerCaller[Any]", _Slot[Any]] | None] = ContextVar("tfq_callers", default=None)


class PerCaller(Generic[T]):
    """A value is freed when its caller ends, or when this is."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make

    def get(self) -> T:
        slot = self._slot(caller := _caller()) or self._bind(caller, self._make)
        return slot.value

    def renew(self, make: Callable[[], T] | None = None) -> T:
        """A thread that works for a task renews the task's value too, and then has its own, as its siblings do."""
        make = make or self._make
        if slot := self._slot(caller := _caller()):
            slot.value = make()
        return (slot if slot and slot.owner() is caller else self._bind(caller, make)).value

    def _slot(self, caller: object) -> _Slot[T] | None:
        slot = (_slots.get() or {}).get(self)
        return slot if slot and slot.admits(caller) else None

    def _bind(self, caller: object, make: Callable[[], T]) -> _Slot[T]:
        slots = weakref.WeakKeyDictionary(_slots.get() or {})
        slots[self] = slot = _Slot(make(), caller)
        _slots.set(slots)
        return slot
