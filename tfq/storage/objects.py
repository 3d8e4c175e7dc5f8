"""Settings that were Python objects. No run stores one, so what had no importable name has to be given again."""

import logging
from collections.abc import Collection
from typing import Any

from tfq.config.settings import Settings
from tfq.config.values import named_encoder, schedule_of, wrapper_list
from tfq.core.errors import UsageError
from tfq.core.naming import Named, is_placeholder, is_users_code, named, target_of
from tfq.envs.imports import import_callable
from tfq.envs.instances import named_env
from tfq.envs.recipe import parts_of

log = logging.getLogger(__name__)

FOR_THE_POLICY = ("algo", "encoder")
"""All that an export needs."""
_ENVS = ("env", "eval_env")


def _texts(settings: Settings, key: str) -> list[Any]:
    return [parts_of(entry)[0] for entry in settings.wrappers] if key == "wrappers" else [getattr(settings, key)]


def unnamed_keys(settings: Settings) -> list[str]:
    """The settings that another process could not make from `config.yaml`."""
    return [key for key, _ in settings if any(map(is_placeholder, _texts(settings, key)))]


def missing_keys(settings: Settings) -> list[str]:
    """Those of `unnamed_keys` whose objects this process does not have either."""
    return [key for key, _ in settings if any(map(_is_missing, _texts(settings, key)))]


def _is_missing(text: Any) -> bool:
    return is_placeholder(text) and not isinstance(text, Named)


def require_objects(settings: Settings, function: str, keys: Collection[str] | None = None) -> None:
    """`function` is the one that takes them, such as `tfq.resume`."""
    if missing := [key for key in missing_keys(settings) if keys is None or key in keys]:
        had = " and ".join(f"{key} ({', '.join(_texts(settings, key))})" for key in missing)
        by_name = ", or name it with --env module:factory" if missing == ["env"] else ""
        raise UsageError(
            f"This run's {had} came from Python, with no importable name. Pass the same again to {function}, as "
            f"{', '.join(f'{key}=' for key in missing)}{by_name}."
        )


def with_objects(settings: Settings, **objects: Any) -> Settings:
    """Stored settings with their objects back. The text stays, so the run's checkpoints still agree with it."""
    keys = [*FOR_THE_POLICY, *_ENVS, "wrappers", *settings.schedules()]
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
