"""Finding an algorithm: a built-in one by its folder's name, and the user's own as `module:Class`."""

import functools
import importlib
import pkgutil
from pathlib import Path

from tfq.algorithms.base import Algorithm, LogAlgorithm
from tfq.algorithms.custom import checked
from tfq.config.zoo.entries import unknown_algo
from tfq.envs.imports import import_callable
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.references import is_users_code


@functools.cache
def built_in() -> dict[str, Algorithm]:
    """Each folder here holds the class of its name, in capitals. Importing one does not load TensorFlow."""
    names = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.ispkg]
    names.remove("common")
    found = {name: getattr(importlib.import_module(f"{__package__}.{name}"), name.upper())() for name in names}
    return dict(sorted(found.items(), key=lambda item: item[1].rank))


def start_backend() -> None:
    """Ahead of the user's own import of TensorFlow, so that it starts as it does for a built-in algorithm."""
    importlib.import_module("tfq.nn.runtime.backend")


def find(name: str) -> Algorithm:
    if not is_users_code(name):
        if name not in built_in():
            raise unknown_algo(name, built_in())
        return built_in()[name]
    start_backend()
    return checked(name, import_callable(name))()


def fitting(spec: EnvSpec, from_logs: bool = False) -> list[str]:
    kin = {name: each for name, each in built_in().items() if isinstance(each, LogAlgorithm) == from_logs}
    return [name for name, algorithm in kin.items() if not algorithm.refuses(spec)]


def require_fit(name: str, spec: EnvSpec) -> None:
    if not (lack := find(name).refuses(spec)):
        return
    cause = f"this environment: {lack.rstrip('.')}" if is_users_code(name) else _kind_of(spec)
    others = fitting(spec, isinstance(find(name), LogAlgorithm))
    raise UsageError(f"{name} does not fit {cause}. These do: {', '.join(others)}.")


def _kind_of(spec: EnvSpec) -> str:
    actions = spec.actions
    if spec.observations.chosen:
        return "choose_from"
    unbounded = "unbounded " * (not actions.discrete and not actions.is_bounded)
    leaves = " with discrete leaves" if actions.parts and actions.discrete else ""
    return f"{unbounded}{actions.space} actions{leaves}" + " and Boxes" * actions.is_mixed
