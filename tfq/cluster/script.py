"""What the settings name and a worker cannot import: ids that were registered here, and the main script's objects."""

import sys
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium as gym

from tfq.config.settings import Settings
from tfq.envs.atari import is_atari
from tfq.errors import UsageError

_MAIN = "__main__"

Script = dict[str, bytes | str]
"""By id or by `__main__:name`: its pickle, or why it has none."""


def from_script(settings: Settings) -> Script:
    wrappers = [entry if isinstance(entry, str) else next(iter(entry)) for entry in settings.wrappers]
    found: dict[str, Any] = {}
    for reference in (settings.env, settings.eval_env or "", settings.encoder, *wrappers):
        name = reference.removeprefix(f"{_MAIN}:").removeprefix(f"{_MAIN}.")
        if name in gym.registry and not is_atari(name):
            spec = gym.registry[name]
            entries: dict[str, Any] = {
                key: _loaded(getattr(spec, key)) for key in ("entry_point", "vector_entry_point")
            }
            found[name] = replace(spec, **entries)
        elif name != reference and hasattr(sys.modules[_MAIN], name := name.partition(".")[0]):
            found[f"{_MAIN}:{name}"] = getattr(sys.modules[_MAIN], name)
    return {name: _pickled(value) for name, value in found.items()}


def _loaded(entry_point: Any) -> Any:
    is_in_script = isinstance(entry_point, str) and entry_point.startswith(f"{_MAIN}:")
    return gym.envs.registration.load_env_creator(entry_point) if is_in_script else entry_point


def _pickled(value: Any) -> bytes | str:
    """A failure matters only to a worker that turns out to lack the value."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        return str(error)


def adopt(script: Script) -> None:
    """On a worker, once the user's modules can be imported."""
    for reference, content in script.items():
        module, _, name = reference.rpartition(":")
        known: dict[str, Any] = vars(sys.modules[_MAIN]) if module else gym.registry
        if name in known:
            continue
        try:
            if isinstance(content, str):
                raise ValueError(content)
            known[name] = cloudpickle.loads(content)
        except Exception as error:
            raise UsageError(
                f"{reference} cannot be sent to a worker: {error}. Move it into a module, and name it as module:{name}."
            ) from error
