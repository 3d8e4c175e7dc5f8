"""A look at all that a rule can reach, which tells whether a call has changed it or has drawn random numbers."""

import inspect
import random
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

MOST_OBJECTS = 2000
MOST_ARRAY_BYTES = 2**20

_VALUES = (type(None), Number, str, bytes, range, slice, date, time, timedelta, Enum, PurePath, np.generic, np.dtype)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def shared_generators() -> list[Any]:
    """The states behind the functions of `random` and `np.random`."""
    return [random.getstate(), _numpy_state(np.random.get_state(legacy=False))]


def _numpy_state(state: Any) -> Any:
    if isinstance(state, dict):
        return [_numpy_state(each) for each in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _is_from_library(module: str | None) -> bool:
    if module in sys.builtin_module_names:
        return True
    return (getattr(sys.modules.get(module or ""), "__file__", None) or "").startswith(_LIBRARIES)


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [*code.co_names, *inner]


class RuleState:
    """It follows closures, named globals, attributes and containers. A library's own globals are not followed."""

    def __init__(self, rule: Any) -> None:
        self.values: list[Any] = []
        self.generators: list[Any] = []
        self.is_whole = True
        """False if something was too large to look at, or does not show its contents."""
        self._array_bytes = 0
        # By breadth, so that a large table cannot hide the generator beside it.
        # An object that is held here cannot pass its id on to another.
        seen: dict[int, Any] = {}
        waiting = deque([rule])
        for _ in range(MOST_OBJECTS):
            if not waiting:
                return
            if isinstance(each := waiting.popleft(), _VALUES):
                self.values.append((type(each), each))
            elif id(each) not in seen:
                seen[id(each)] = each
                parts = list(self._parts(each))
                self.values.append((type(each), len(parts)))
                waiting.extend(parts)
        self.is_whole = False

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, np.random.Generator | np.random.RandomState | random.Random):
            self._note_generator(thing)
            return []
        if isinstance(thing, np.ndarray):
            return self._of_array(thing)
        if isinstance(thing, dict | list | tuple | set | frozenset | deque):
            return self._of_container(thing)
        if isinstance(thing, FunctionType):
            return self._of_function(thing)
        if isinstance(thing, partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, property):
            return [thing.fget]
        if inspect.isroutine(thing):
            return [getattr(thing, name, None) for name in ("__self__", "__func__")]
        if isinstance(thing, type):
            own = [each for each in thing.__mro__ if not _is_from_library(each.__module__)]
            return [
                value for each in own for name, value in vars(each).items() if name == "__call__" or name[:2] != "__"
            ]
        if isinstance(thing, ModuleType | np.ufunc):
            return []
        # A class that is written in C makes its own objects, and keeps their state out of sight.
        if type(thing).__new__ is not object.__new__:
            self.is_whole = False
        members = [member for each in type(thing).__mro__ for member in vars(each).values()]
        slots = [getattr(thing, each.__name__, None) for each in members if inspect.ismemberdescriptor(each)]
        return [type(thing), *getattr(thing, "__dict__", {}).values(), *slots]

    def _note_generator(self, generator: np.random.Generator | np.random.RandomState | random.Random) -> None:
        if isinstance(generator, np.random.Generator):
            self.generators.append(_numpy_state(generator.bit_generator.state))
        elif isinstance(generator, np.random.RandomState):
            self.generators.append(_numpy_state(generator.get_state(legacy=False)))
        elif not isinstance(generator, random.SystemRandom):
            self.generators.append(generator.getstate())

    def _of_array(self, array: np.ndarray) -> list[int]:
        if array.dtype.hasobject or self._array_bytes + array.nbytes > MOST_ARRAY_BYTES:
            self.is_whole = False
            return []
        self._array_bytes += array.nbytes
        return [zlib.crc32(array.tobytes())]

    def _of_container(self, container: Any) -> list[Any]:
        if len(container) > MOST_OBJECTS // 4:
            self.is_whole = False
            return []
        # Each copy is one step, which another thread cannot come between.
        return [*container, *dict.values(container)] if isinstance(container, dict) else list(container)

    def _of_function(self, function: FunctionType) -> list[Any]:
        parts: list[Any] = [function.__defaults__, function.__kwdefaults__, vars(function)]
        for cell in function.__closure__ or ():
            # A cell is empty until its variable is assigned.
            with suppress(ValueError):
                parts.append(cell.cell_contents)
        if _is_from_library(function.__globals__.get("__name__")):
            return parts
        names = dict.fromkeys(_names_in(function.__code__))
        parts += [function.__globals__.get(name) for name in names]
        modules = [each for each in parts if isinstance(each, ModuleType) and not _is_from_library(each.__name__)]
        return parts + [vars(module).get(name) for module in modules for name in names]
