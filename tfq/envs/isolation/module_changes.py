"""What a script or a notebook has changed in the modules of an environment, such as `shop.PRICE = 5`.

A worker imports those modules anew, and would train on another environment without it. A change is whatever differs
from a fresh import, but for what belongs to one process: the module's own state, and values that differ between two
fresh imports, such as a temporary folder or a free port.
"""

import functools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium as gym

from tfq.envs.imports import import_module
from tfq.envs.isolation.module_contents import (
    Contents,
    file_of,
    fingerprint,
    freshly_imported,
    imported_in,
    is_users,
    parsed,
    state_in,
    values_in,
)
from tfq.utils.errors import UsageError
from tfq.utils.references import reduction

# On a worker, what it was sent. It passes that on to workers of its own.
_received: bytes | None = None


def assignments_for(references: Iterable[str], objects: Iterable[Any]) -> bytes:
    """Collects the changes to the modules behind these names and objects. What cannot reach a worker is refused."""
    if _received is not None:
        return _received
    if _is_the_command():
        return b""
    modules = _modules_behind(references, objects)
    changes = [change for change in _changes(modules) if _is_sendable(*change)] if modules else []
    # In one pickle, so that two names of one object stay that.
    return cloudpickle.dumps([(module, path, value) for module, path, value, _ in changes]) if changes else b""


def repeat_assignments(sent: bytes) -> None:
    global _received
    _received = sent
    for module, path, value in cloudpickle.loads(sent) if sent else ():
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, import_module(module))
        setattr(getattr(owner, "__func__", owner), name, value)


def _is_the_command() -> bool:
    """Then no script has run, and looking would only cost time."""
    return getattr(getattr(sys.modules["__main__"], "main", None), "__module__", "").startswith("tfq.cli")


class _ModuleFinder(cloudpickle.Pickler):
    """Notes the modules from which a pickle's reader would import."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=lambda _: None))
        self.found: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
            if is_users(module) or (isinstance(value, type) and issubclass(value, gym.Env)):
                self.found.add(module)
        reduced = reduction(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def _modules_behind(references: Iterable[str], objects: Iterable[Any]) -> tuple[str, ...]:
    """An installed module counts only if it is named, or if it defines the environment."""
    finder = _ModuleFinder()
    objects = list(objects)
    for reference in references:
        module, _, name = reference.rpartition(":")
        if name in gym.registry:
            entry_point = gym.spec(name).entry_point
            objects.append(entry_point)
            finder.found.add(entry_point.partition(":")[0] if isinstance(entry_point, str) else "")
        elif not module:
            module, _, name = reference.rpartition(".")
        finder.found.add(module)
        objects.append(getattr(sys.modules.get(module), name, None))
    for each in objects:
        # Whatever sends the object says why that fails.
        with suppress(Exception):
            finder.dump(each)
    waiting = [
        name for name in finder.found if name in sys.modules and name.partition(".")[0] not in ("__main__", "tfq")
    ]
    found = set(waiting)
    while waiting:
        name = waiting.pop()
        imported = set(filter(is_users, imported_in(parsed(file_of(name)), sys.modules[name].__package__))) - found
        found |= imported
        waiting += imported
    return tuple(sorted(found))


@functools.lru_cache(maxsize=32)
def _fresh(modules: tuple[str, ...], stamps: tuple[Any, ...], attempt: int) -> Contents:
    """The last two arguments only keep answers apart."""
    return freshly_imported(modules)


def _stamp(module: str) -> tuple[str, int, int] | None:
    with suppress(OSError):
        status = os.stat(file := file_of(module) or "")
        return file, status.st_mtime_ns, status.st_size
    return None


def _changes(modules: tuple[str, ...]) -> Iterator[tuple[str, str, Any, str | None]]:
    """Each with its module, its path, its value here, and the name of its type after a fresh import."""
    fresh = functools.partial(_fresh, modules, tuple(map(_stamp, modules)))
    for module, theirs in fresh(0).items():
        if module not in sys.modules:
            continue
        ours = dict(values_in(sys.modules[module], module))
        _require_same_code(module, ours, fresh(0))
        state = state_in(parsed(file_of(module)))
        for path, value in ours.items():
            # An array or a frame is no handle. The module may have loaded it, or a script may have put it in its place.
            is_state = path.rpartition(".")[2] in state and not hasattr(type(value), "__array__")
            if is_state or isinstance(value, CodeType | ModuleType):
                continue
            here, there = fingerprint(value), theirs.get(path)
            if here == there:
                continue
            if there is None or here.kind != there.kind or there == fresh(1).get(module, {}).get(path):
                yield module, path, value, there and there.kind


def _require_same_code(module: str, ours: dict[str, Any], fresh: Contents) -> None:
    # Another loader, such as pytest's, may have rewritten it.
    if type(sys.modules[module].__loader__) is not SourceFileLoader:
        return
    code = {path: value for path, value in ours.items() if isinstance(value, CodeType)}
    theirs = fresh[module]
    edited = [path for path, value in code.items() if fingerprint(value) != theirs.get(path)]
    # A class that was replaced here goes along whole, so the file's methods do not matter.
    edited += [
        path
        for path, each in theirs.items()
        if each.kind == "code" and path not in ours and _is_the_files(module, path.rpartition(".")[0], ours)
    ]
    if edited:
        raise UsageError(
            f"{module}.{edited[0]} is not what {file_of(module)} holds, so workers would train with other code. "
            f"If the file has changed since it was imported, call importlib.reload({module}), or start Python anew."
        )


def _is_the_files(module: str, owner: str, ours: dict[str, Any]) -> bool:
    return not owner or getattr(ours.get(owner), "__module__", None) == module


def _is_sendable(module: str, path: str, value: Any, fresh_kind: str | None) -> bool:
    try:
        # A proxy that forwards every attribute may be written, and then fail to be read.
        cloudpickle.loads(cloudpickle.dumps(value))
    # Pickling runs the code of whatever the value holds.
    except Exception as error:
        if type(value).__name__ == fresh_kind and not isinstance(value, dict | list | tuple | set):
            # The module's own object, which has opened something since, as a client does on first use.
            return False
        raise UsageError(
            f"{module}.{path} was changed after its import. The work is done in other processes, and its value cannot "
            f"be sent there ({error}). Set it in the module itself."
        ) from None
    return True
