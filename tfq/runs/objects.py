"""Settings that were Python objects. No run stores one, so what had no importable name has to be given again."""

import importlib
import logging
import pickle
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfq.config.settings import Settings
from tfq.config.types import named_data, named_encoder, named_source, schedule_of, wrapper_list
from tfq.envs.factory import parts_of
from tfq.envs.imports import import_callable
from tfq.envs.instances import named_env
from tfq.runs.resolve import read_stored, stored_values
from tfq.utils.errors import UsageError
from tfq.utils.references import Named, Sealed, is_placeholder, is_users_code, named, target_of

log = logging.getLogger(__name__)

FOR_THE_POLICY = ("algo", "encoder")
"""All that an export needs."""
_ENVS = ("env", "eval_env")


def _texts(settings: Settings, key: str) -> list[Any]:
    return [parts_of(entry)[0] for entry in settings.wrappers] if key == "wrappers" else [getattr(settings, key)]


def unnamed_keys(settings: Settings) -> list[str]:
    """Names the settings that another process could not make from `config.yaml`."""
    return [key for key, _ in settings if any(map(is_placeholder, _texts(settings, key)))]


def missing_keys(settings: Settings) -> list[str]:
    """Names those of `unnamed_keys` whose objects this process does not have either."""
    return [key for key, _ in settings if any(map(_is_missing, _texts(settings, key)))]


def objects_in(settings: Settings) -> dict[str, Any]:
    """Returns what `config.yaml` loses of them, as `restored` takes it."""
    return {key: getattr(settings, key) for key in unnamed_keys(settings) if key not in missing_keys(settings)}


def objects_held_by(run: Any) -> Mapping[str, Any]:
    """What `train` returned still has its objects. A path has none."""
    return getattr(run, "objects", {})


def _is_missing(text: Any) -> bool:
    return is_placeholder(text) and not isinstance(text, Named)


def require_objects(settings: Settings, function: str, keys: Collection[str] | None = None) -> None:
    """`function` is the one that takes them, such as `tfq.resume`. `init` is only needed up to the first step."""
    if missing := [key for key in missing_keys(settings) if (key != "init" if keys is None else key in keys)]:
        raise _not_given({key: _texts(settings, key) for key in missing}, function)


def _not_given(missing: Mapping[str, list[str]], function: str) -> UsageError:
    had = " and ".join(f"{key} ({', '.join(texts)})" for key, texts in missing.items())
    by_name = ", or name it with --env module:factory" if list(missing) == ["env"] and function != "tfq.train" else ""
    return UsageError(
        f"This run's {had} came from Python, with no importable name. Pass the same again to {function}, as "
        f"{', '.join(f'{key}=' for key in missing)}{by_name}."
    )


def why_unsendable(value: Any) -> str | None:
    if "keras" in sys.modules:
        # It teaches a snapshot to copy a layer.
        importlib.import_module("tfq.nn.runtime.layer_copies")
    try:
        pickle.dumps(Sealed(value))
    # Pickling runs the code of whatever the object holds.
    except Exception as error:
        return str(error)
    return None


def require_sendable(objects: Mapping[str, Any]) -> None:
    for key, value in objects.items():
        if cause := why_unsendable(value):
            raise UsageError(
                f"The work is done in other processes, and {key} cannot be sent there ({cause}). Define it in a "
                "module, or give a function that opens what it needs when it is called."
            )


def restored(config: Path, function: str, given: Mapping[str, Any], at_hand: Mapping[str, Any]) -> Settings:
    """Reads stored settings, with the objects that `function` was `given`. Those `at_hand` fill what is left."""
    algo = given.get("algo") or at_hand.get("algo")
    if algo is None and is_placeholder(stored := stored_values(config).get("algo")):
        raise _not_given({"algo": [str(stored)]}, function)
    settings = read_stored(config, algo and named(algo))
    settings = with_objects(settings, **given)
    return with_objects(settings, **{key: at_hand[key] for key in missing_keys(settings) if key in at_hand})


def with_objects(settings: Settings, **objects: Any) -> Settings:
    """Gives stored settings their objects back. The text stays, so the run's checkpoints still agree with it."""
    keys = [*FOR_THE_POLICY, *_ENVS, "wrappers", "data", "outcomes", "init", "against", *settings.schedules()]
    changes: dict[str, Any] = {}
    for key, value in objects.items():
        if key not in keys:
            raise UsageError(f"{key} cannot be given again. Only these can: {', '.join(keys)}.")
        if value is not None:
            try:
                changes[key] = _again(key, getattr(settings, key), value)
            except UsageError:
                raise
            except ValueError as error:
                raise UsageError(f"{key} {error}.") from None
    return settings.model_copy(update=changes)


def _again(key: str, stored: Any, value: Any) -> Any:
    if key in ("data", "outcomes", "init", "against") and stored is None:
        raise ValueError("was not set for this run")
    if key in ("data", "outcomes"):
        # Its fingerprint tells whether it is the same.
        return named_data(value)
    if key in ("init", "against"):
        given = named_source(value)
        return Named(stored, target_of(given)) if is_placeholder(stored) else _in_place_of(key, stored, given)
    if key != "wrappers":
        naming = {"algo": named, "encoder": named_encoder} | dict.fromkeys(_ENVS, named_env)
        return _in_place_of(key, stored, naming.get(key, schedule_of)(value))
    old, new = ([parts_of(entry) for entry in entries] for entries in (stored, wrapper_list(value)))
    if [arguments for _, arguments in old] != [arguments for _, arguments in new]:
        raise ValueError(f"must be the run's own, in their order and with their arguments: {stored}")
    names = [_in_place_of(key, one, other) for (one, _), (other, _) in zip(old, new, strict=True)]
    return [
        name if isinstance(entry, str) else {name: parts_of(entry)[1]}
        for name, entry in zip(names, stored, strict=True)
    ]


def _in_place_of(key: str, stored: Any, given: Any) -> Any:
    if given == stored:
        return given
    if not is_placeholder(stored) or not (key in _ENVS or is_users_code(str(given))):
        raise ValueError(f"is {stored} in this run, so it cannot be {given}")
    if is_placeholder(given):
        log.warning(f"This run was started with {stored} in {key}, and goes on with {given}.")
    return Named(stored, target_of(given) if key in _ENVS else import_callable(given))
