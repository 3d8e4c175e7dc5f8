"""What a module's source says that importing it does not show."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path

_CHANGING_METHODS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}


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
