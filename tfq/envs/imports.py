"""Finding the user's own code by name."""

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tfq.envs.isolation.surroundings import Surroundings
from tfq.utils.errors import UsageError, suggestion
from tfq.utils.references import Named, is_placeholder

_moved_to: dict[str, str] = {}


def without_module(env: str) -> str:
    """`shop:Shop-v0` is `Shop-v0`, since ids are global. A factory's name means nothing without its module."""
    name = env.rpartition(":")[2]
    return name if re.search(r"-v\d+$", name) else env


def import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise UsageError(f"{name!r} is not a module name. For the file envs/shop.py, write envs.shop")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    surroundings = Surroundings()
    try:
        with surroundings:
            module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        # An import that fails inside the user's module keeps its traceback.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module {name!r} in the current directory or on the import path.") from None
    if surroundings.folder:
        _moved_to[name] = surroundings.folder
    return module


def folder_after_import(name: str) -> str | None:
    """The working folder that a module has changed to. Its environments expect to find themselves there."""
    import_module(name)
    return _moved_to.get(name)


def import_callable(reference: str) -> Callable[..., Any]:
    """Resolves `module:name`, or `module.name` as RL Baselines3 Zoo writes it, or takes the object it carries."""
    if isinstance(reference, Named):
        return reference.target
    if is_placeholder(reference):
        raise UsageError(f"{reference} came from Python, with no importable name. Pass the same object again.")
    module_name, _, name = reference.rpartition(":" if ":" in reference else ".")
    if not module_name:
        raise UsageError(f"{reference!r} must have the form module:name.")
    module = import_module(module_name)
    try:
        found: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"Module {module_name} has no {name!r}.{suggestion(name, dir(module))}") from None
    if not callable(found):
        raise UsageError(f"{reference} is a {type(found).__name__}, not a class or a function.")
    return found
