"""What a worker cannot get by importing: the ids registered here, and what the main script has defined or changed."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from tfq.envs.imports import import_module
from tfq.envs.isolation.module_changes import assignments_for, repeat_assignments
from tfq.utils.errors import UsageError

_MAIN = "__main__"


class Script(NamedTuple):
    references: tuple[str, ...] = ()
    pickles: tuple[tuple[str, bytes], ...] = ()  # by id, or by `__main__:name`
    assignments: bytes = b""


def from_script(references: Iterable[str], objects: Iterable[Any]) -> Script:
    """Every id goes along, since a factory may make any. ALE registers its own wherever they are needed.

    `objects` are those that travel by themselves. They show which modules matter.
    """
    references = tuple(references)
    found: dict[str, Any] = {
        name: spec for name, spec in gym.registry.items() if not str(spec.entry_point).startswith("ale_py.")
    }
    for reference in references:
        name = reference.removeprefix(f"{_MAIN}:").removeprefix(f"{_MAIN}.")
        if name != reference and hasattr(sys.modules[_MAIN], name := name.partition(".")[0]):
            found[f"{_MAIN}:{name}"] = getattr(sys.modules[_MAIN], name)
    pickles = []
    for name, value in found.items():
        # What cannot be sent matters only to a worker that turns out to lack it.
        with suppress(Exception):
            pickles.append((name, cloudpickle.dumps(value if ":" in name else _self_contained(value))))
    return Script(references, tuple(pickles), assignments_for(references, objects))


def _self_contained(spec: Any) -> Any:
    entries = {key: getattr(spec, key) for key in ("entry_point", "vector_entry_point")}
    return replace(
        spec, **{key: load_env_creator(entry) for key, entry in entries.items() if str(entry).startswith(f"{_MAIN}:")}
    )


def adopt(script: Script) -> None:
    """On a worker. The named modules come first, so that what the script registered over their ids prevails."""
    for module, _, _ in (reference.rpartition(":") for reference in script.references):
        if module not in ("", _MAIN):
            import_module(module)
    repeat_assignments(script.assignments)
    for reference, content in script.pickles:
        module, _, name = reference.rpartition(":")
        known: dict[str, Any] = vars(sys.modules[_MAIN]) if module else gym.registry
        with suppress(Exception):
            known[name] = cloudpickle.loads(content)
    for reference in script.references:
        module, _, name = reference.rpartition(":")
        if module == _MAIN and name not in gym.registry and not hasattr(sys.modules[_MAIN], name.partition(".")[0]):
            raise UsageError(f"{reference} cannot be sent to a worker. Move it into a module, and name that.")
