"""What the user's modules hold, in a form that two processes can compare.

As a program, it imports the modules that it is asked for and writes down what they hold when nothing else has run.
"""

import ast
import hashlib
import json
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from os import environ
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from tfq.envs.imports import import_module
from tfq.utils.errors import UsageError

_IS_FRESH = "TFQ_FRESH_IMPORT"
_LIBRARIES = tuple(
    Path(root).resolve()
    for root in (
        *map(sysconfig.get_path, ("stdlib", "platstdlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)

_CHANGING_METHODS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}


class Fingerprint(NamedTuple):
    kind: str  # the name of the value's type
    digest: str  # empty if the value cannot be pickled


Contents = dict[str, dict[str, Fingerprint]]
"""By module, and then by a path such as `PRICE` or `Shop.price`."""


def is_installed(place: Path) -> bool:
    return "site-packages" in place.parts or any(place.is_relative_to(root) for root in _LIBRARIES)


def file_of(module: str) -> str | None:
    # Not getattr, which would wake a lazy module.
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def is_users(module: str) -> bool:
    if module.startswith("__") or module.partition(".")[0] == "tfq" or not (file := file_of(module)):
        return False
    return not is_installed(Path(file).resolve())


def values_in(owner: ModuleType | type, module: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Its names, with those inside the classes that it defines. A function that it defines counts as its code."""
    for name, value in list(vars(owner).items()):
        path = prefix + name
        function = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if type(function) is FunctionType and (function.__module__, function.__qualname__) == (module, path):
            yield path, function.__code__
            yield f"{path}.__defaults__", function.__defaults__
            yield f"{path}.__kwdefaults__", function.__kwdefaults__
        elif type(function) is FunctionType or not (name.startswith("__") or value is gym.registry):
            yield path, value
            if issubclass(type(value), type) and (value.__module__, value.__qualname__) == (module, path):
                yield from values_in(value, module, f"{path}.")


class _Describer(cloudpickle.Pickler):
    """Writes equal values alike in any process. Nothing ever reads what it writes."""

    def persistent_id(self, value: Any) -> Any:
        if issubclass(type(value), type):
            return f"{value.__module__}:{value.__qualname__}"
        if type(value) in (set, frozenset):
            return sorted(fingerprint(each).digest for each in value)
        if type(value) is CodeType:
            return [value.co_code, value.co_consts, value.co_names]
        if type(value) is FunctionType:
            # Only its line tells one lambda from another.
            line = value.__code__.co_firstlineno if value.__name__ == "<lambda>" else 0
            return [value.__module__, value.__qualname__, line, value.__closure__]
        return None


def fingerprint(value: Any) -> Fingerprint:
    # Without the memo, equal parts are written alike whether or not they are one object. Only a cycle needs it.
    for is_fast in (True, False):
        digest = hashlib.sha256()
        describer = _Describer(SimpleNamespace(write=digest.update), protocol=4)
        describer.fast = is_fast
        # Pickling runs the code of whatever the value holds.
        with suppress(Exception):
            describer.dump(value)
            return Fingerprint(type(value).__name__, digest.hexdigest())
    return Fingerprint(type(value).__name__, "")


def freshly_imported(modules: Sequence[str]) -> Contents:
    """Imports these in a new process, with the user's modules that they need. A worker reports one that fails."""
    if _IS_FRESH in environ:
        raise UsageError("A module that workers import starts workers as it is imported. Move that into a script.")
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "contents.json")
        program = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import answer; answer()"
        subprocess.run(
            [sys.executable, *["-O"] * sys.flags.optimize, "-c", program],
            input=json.dumps([str(answer), modules]).encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environ | {_IS_FRESH: "1"},
            check=False,
        )
        found = json.loads(answer.read_text()) if answer.exists() else {}
    return {module: {path: Fingerprint(*each) for path, each in paths.items()} for module, paths in found.items()}


def answer() -> None:
    file, modules = json.load(sys.stdin)
    for module in modules:
        with suppress(Exception):
            import_module(module)
    found = {
        name: {path: fingerprint(value) for path, value in values_in(module, name)}
        for name, module in list(sys.modules.items())
        if name in modules or is_users(name)
    }
    Path(file).write_text(json.dumps(found))


def parsed(file: str | None) -> ast.Module:
    """Empty for a compiled module."""
    with suppress(OSError, SyntaxError, ValueError):
        return ast.parse(Path(file or "").read_bytes())
    return ast.Module([], [])


def imported_in(tree: ast.Module, package: str | None) -> Iterator[str]:
    """All that may be a module, also where a function imports it only when it is called."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{each.name}" for each in node.names))


def state_in(tree: ast.Module) -> set[str]:
    """The names that its own code changes as it runs, such as a cache, or a flag that a simulator has been started.

    What only an outside caller can change, as through a `set_price` that no function here calls, is no such state.
    """
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    used = {name for function in functions for node in ast.walk(function) for name in _last_name(node)}
    return {
        name
        for function in functions
        if function.name in used or _takes_self(function)
        for node in ast.walk(function)
        for name in _changed_by(node, function)
    }


def _takes_self(function: ast.FunctionDef) -> bool:
    return bool(function.args.args) and function.args.args[0].arg == "self"


def _changed_by(node: ast.AST, function: ast.FunctionDef) -> list[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()):
            declared = [each.names for each in ast.walk(function) if isinstance(each, ast.Global)]
            return [name] if any(name in names for names in declared) else []
        case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
            return []
        case ast.Attribute(value=owner, attr=name, ctx=ast.Store()):
            return [name, *_last_name(owner)]
        case ast.Subscript(value=owner, ctx=ast.Store()):
            return _last_name(owner)
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _CHANGING_METHODS:
            return _last_name(owner)
    return []


def _last_name(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return [name]
    return []
